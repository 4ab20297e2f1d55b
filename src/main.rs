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
use eoj_disk::{service, system};

use crate::commands::Cli;
use crate::failure::{Exit, Failure};
use crate::output::Output;

fn main() -> ExitCode {
    system::run_main(start).into()
}

fn start() -> u8 {
    let (cli, matches) = parse();
    let Some(name) = cli.service_name() else { return execute(cli, &matches) };
    let serve = || {
        let (cli, matches) = parse();
        execute(cli, &matches)
    };
    match service::run(name, serve) {
        Ok(()) => 0,
        Err(why) => {
            Output::new(&cli.common, false).failure(&Failure::usage(format!("cannot run as a service: {why}")));
            Exit::Usage as u8
        }
    }
}

fn parse() -> (Cli, ArgMatches) {
    let matches = config::habits::parse(Cli::command(), std::env::args_os().collect());
    (Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()), matches)
}

/// It gives the exit code.
fn execute(cli: Cli, matches: &ArgMatches) -> u8 {
    let output = Output::new(&cli.common, cli.is_agent());
    system::raise_open_file_limit();
    system::release_large_blocks();
    let failure = run(cli, matches, &output).err();
    failure.iter().for_each(|failure| output.failure(failure));
    console::drain();
    failure.map_or(0, |failure| failure.exit as u8)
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
        .enable_all()
        .build();
    let runtime = runtime.map_err(|why| Failure::new(Exit::Temporary, format!("cannot start threads: {why}")))?;
    let result = runtime.block_on(commands::run(cli, matches, output));
    // A name lookup or a read from a dead mount may never return, and nothing depends on it now.
    runtime.shutdown_background();
    result
}
