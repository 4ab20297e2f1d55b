//! The `eoj` command line. Transfers are the work of the `eoj-sender` and `eoj-receiver` crates.

mod commands;
mod config;
mod failure;
mod http;
mod invites;
mod monitor;
mod new_folders;
mod output;
mod proof;
mod ssh;
mod status;

use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches};
use eoj_agent::console;
use eoj_disk::system;

use crate::commands::Cli;
use crate::failure::{Exit, Failure};
use crate::output::Output;

fn main() -> ExitCode {
    let matches = config::habits::parse(Cli::command(), std::env::args_os().collect());
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let output = Output::new(&cli.common, cli.is_agent());
    system::raise_open_file_limit();
    let code = match run(cli, &matches, &output) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            output.failure(&failure);
            ExitCode::from(failure.exit as u8)
        }
    };
    console::drain();
    code
}

fn run(mut cli: Cli, matches: &ArgMatches, output: &Output) -> Result<(), Failure> {
    cli.common.take_system(matches)?;
    if cli.is_agent() {
        output.detach()?;
    }
    // The other half of the cores is for hashing and the disk.
    let threads = (system::cores() / 2).clamp(1, 8);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_name("eoj-network")
        // Each watched folder keeps one, so a low limit would let routes hold each other up.
        .max_blocking_threads(8192)
        .enable_all()
        .build();
    let runtime = runtime.map_err(|why| Failure::new(Exit::Temporary, format!("cannot start threads: {why}")))?;
    let result = runtime.block_on(commands::run(cli, matches, output));
    // A name lookup or a read from a dead mount may never return, and nothing depends on it now.
    runtime.shutdown_background();
    result
}
