use std::ffi::OsString;

use clap::Args;

use super::get::Get;
use super::send::Send;
use crate::config::Common;
use crate::config::habits::Habits;
use crate::config::remote::{SshFlags, is_far, split_host};
use crate::config::sending::Speed;
use crate::config::transfer::{Choice, Files, Retry};
use crate::failure::Failure;
use crate::output::Output;

const AFTER_HELP: &str = "\
Examples:
  eoj sync photos/ me@hq:photos       over ssh: makes the folder there like this one
  eoj sync photos hq:backups          to a partner that has --allow-sync
  eoj sync hq:reports/ reports        from what a partner exports
  eoj sync -n photos/ me@hq:photos    lists what would be added and changed";

/// Bring a copy of a tree up to date, on another host or from one
///
/// It replaces what differs. A file with the same size, time and mode is taken to be the same, and is not read.
#[derive(Debug, Args)]
#[command(override_usage = "eoj sync [OPTIONS] <SOURCE>... <DEST>", after_help = AFTER_HELP)]
pub struct Sync {
    /// The sources, and last the folder for them. One side is written PARTNER:PATH or USER@HOST:PATH
    #[arg(required = true, value_name = "PATH")]
    arguments: Vec<OsString>,
    #[command(flatten)]
    choice: Choice,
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
        let Self { arguments, choice, habits, ssh, retry, speed } = self;
        let files = Files::for_sync(choice);
        match &arguments[..] {
            [first, .., last] if is_far(first) && !is_far(last) => {
                Get { arguments, files, habits, ssh, retry, speed }.run(common, output).await
            }
            [first, .., last] if !is_far(first) && split_host(last.as_encoded_bytes()).is_some() => {
                Send { arguments, files, habits, streams: Default::default(), ssh, retry, speed }
                    .run(common, output)
                    .await
            }
            _ => Err(Failure::usage(
                "name the sources and then the folder for them, with one side on another host, as in `eoj sync DIR/ hq:DIR`",
            )),
        }
    }
}
