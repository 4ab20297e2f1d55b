//! `eoj sync` and `eoj check`, each of which is a send or a get that compares first.

use std::ffi::OsString;
use std::time::Duration;

use clap::Args;
use eoj_protocol::wire::{ArchiveOptions, DeleteOptions};

use super::get::Get;
use super::send::Send;
use crate::config::habits::Habits;
use crate::config::remote::{SshFlags, is_far, split_host};
use crate::config::sending::Speed;
use crate::config::transfer::{Choice, Files, Retry, SyncChoice, Walking};
use crate::config::{Common, units};
use crate::failure::Failure;
use crate::output::Output;

const SYNC_EXAMPLES: &str = "\
Examples:
  eoj sync photos/ me@hq:photos                over ssh: brings the folder there up to date
  eoj sync photos hq:backups                   to a partner that has --allow-sync
  eoj sync hq:reports/ reports                 from what a partner exports
  eoj sync -n --delete photos/ me@hq:photos    lists what would be added, changed and deleted
  eoj sync --archive --delete /srv/ root@hq:/srv";

const CHECK_EXAMPLES: &str = "\
Examples:
  eoj check photos/ me@hq:photos
  eoj check --one-way photos hq:backups";

/// Bring a copy of a tree up to date, on another host or from one
///
/// It replaces what differs. A file with the same size, time and mode is taken to be the same, and is not read.
#[derive(Debug, Args)]
#[command(override_usage = "eoj sync [OPTIONS] <SOURCE>... <DEST>", after_help = SYNC_EXAMPLES)]
pub struct Sync {
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    deleting: Deleting,
    #[command(flatten)]
    shared: Shared,
}

/// Compare a tree with its copy by content, and change nothing
///
/// It reads every file at both ends, lists what differs, and then exits 1 if anything does.
#[derive(Debug, Args)]
#[command(override_usage = "eoj check [OPTIONS] <SOURCE>... <DEST>", after_help = CHECK_EXAMPLES)]
pub struct Check {
    #[command(flatten)]
    walking: Walking,
    /// What only DEST has is no difference
    #[arg(long, help_heading = "Files")]
    one_way: bool,
    #[command(flatten)]
    shared: Shared,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Deleting")]
struct Deleting {
    /// Delete what the source lacks, once all else has arrived. A partner's receiver needs --allow-delete
    #[arg(long, aliases = ["delete-after", "delete-delay"], conflicts_with = "files_from")]
    delete: bool,
    /// Delete nothing if more than this many files and folders are to go
    #[arg(long, value_name = "N", requires = "delete")]
    max_delete: Option<u64>,
    /// Delete even if a source is empty, or a volume that it had is not mounted
    #[arg(long, requires = "delete")]
    force: bool,
    /// Keep what is replaced or deleted for this long, in DEST/.eoj-replaced. A partner's receiver has its own setting
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    keep_replaced: Option<Duration>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Owners and attributes")]
struct Archiving {
    /// Also owners, hard links, extended attributes, ACLs and links to anywhere. A partner's receiver needs --allow-archive
    #[arg(long)]
    archive: bool,
    /// Go by the numbers of users and groups, and not by their names
    #[arg(long, requires = "archive")]
    numeric_ids: bool,
    /// Also setuid and setgid bits, and the attributes security.* and trusted.*. Over ssh, or for fetching
    #[arg(long, requires = "archive")]
    privileged: bool,
}

#[derive(Debug, Args)]
struct Shared {
    /// The sources, and last the folder for them. One side is written PARTNER:PATH or USER@HOST:PATH
    #[arg(required = true, value_name = "PATH", help_heading = None)]
    arguments: Vec<OsString>,
    #[command(flatten)]
    archiving: Archiving,
    #[command(flatten)]
    habits: Habits,
    #[command(flatten)]
    ssh: SshFlags,
    #[command(flatten)]
    retry: Retry,
    #[command(flatten)]
    speed: Speed,
}

impl Sync {
    pub async fn run(self, common: &Common, output: &Output) -> Result<(), Failure> {
        let Deleting { delete, max_delete, force, keep_replaced } = self.deleting;
        let delete = delete.then_some(DeleteOptions { most: max_delete, force });
        let sync = SyncChoice { is_check: false, archive: self.shared.archiving.options(), delete, keep_replaced };
        self.shared.run(Files::for_sync(self.choice, sync), common, output).await
    }
}

impl Check {
    pub async fn run(self, common: &Common, output: &Output) -> Result<(), Failure> {
        let delete = (!self.one_way).then_some(DeleteOptions { most: None, force: true });
        let sync = SyncChoice { is_check: true, archive: self.shared.archiving.options(), delete, keep_replaced: None };
        self.shared.run(Files::for_check(self.walking, sync), common, output).await
    }
}

impl Archiving {
    fn options(&self) -> Option<ArchiveOptions> {
        self.archive.then_some(ArchiveOptions { numeric_ids: self.numeric_ids, is_privileged: self.privileged })
    }
}

impl Shared {
    async fn run(self, files: Files, common: &Common, output: &Output) -> Result<(), Failure> {
        let Self { arguments, habits, ssh, retry, speed, .. } = self;
        let is_pull = match &arguments[..] {
            [first, .., last] if is_far(first) && !is_far(last) => true,
            [first, .., last] if !is_far(first) && split_host(last.as_encoded_bytes()).is_some() => false,
            _ => {
                return Err(Failure::usage(
                    "name the sources and then the folder for them, with one side on another host, as in `eoj sync DIR/ hq:DIR`",
                ));
            }
        };
        if is_pull {
            Get { arguments, files, habits, ssh, retry, speed }.run(common, output).await
        } else {
            Send { arguments, also: Vec::new(), files, habits, streams: Default::default(), ssh, retry, speed }
                .run(common, output)
                .await
        }
    }
}
