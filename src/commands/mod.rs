//! A file for each command, with its flags.

mod demo;
mod invite;
mod join;
mod partners;
mod receive;
mod send;
mod signals;

use clap::{Parser, Subcommand};

use crate::config::Common;
use crate::failure::Failure;
use crate::output::Output;

const AFTER_HELP: &str = "\
A first transfer:
  hq$    eoj receive /srv/incoming      prints an `eoj join` line
  oslo$  eoj join eojinvite1...
  oslo$  eoj send backup.tar hq:

Exit codes: 0 everything has a receipt; 1 something was not delivered; 2 usage or config;
75 worth trying again; 77 not trusted; 130 interrupted.";

/// Moves large files between hosts: fast on long and lossy links, resumable, and with signed receipts.
#[derive(Debug, Parser)]
#[command(name = "eoj", version, after_help = AFTER_HELP, max_term_width = 120)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Debug, Subcommand)]
enum Command {
    Demo(demo::Demo),
    Receive(receive::Receive),
    Send(send::Send),
    Invite(invite::Invite),
    Join(join::Join),
    /// Print this host's public key
    #[command(after_help = "Example:\n  eoj trust oslo $(ssh oslo eoj id)")]
    Id,
    Trust(partners::Trust),
    Untrust(partners::Untrust),
    /// List the partners
    #[command(after_help = "Example:\n  eoj partners --json")]
    Partners,
}

pub async fn run(Cli { command, common }: Cli, output: &Output) -> Result<(), Failure> {
    match command {
        Command::Demo(demo) => demo.run(output).await,
        Command::Receive(receive) => receive.run(&common, output).await,
        Command::Send(send) => send.run(&common, output).await,
        Command::Invite(invite) => invite.run(&common.open_state()?, output),
        Command::Join(join) => join.run(&common, output).await,
        Command::Id => partners::id(&common.open_state()?, output),
        Command::Trust(trust) => trust.run(&common.open_state()?, output),
        Command::Untrust(untrust) => untrust.run(&common.open_state()?, output),
        Command::Partners => partners::list(&common.open_state()?, output),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_flags_are_consistent() {
        super::Cli::command().debug_assert();
    }
}
