use std::path::{Path, PathBuf};

use clap::Args;
use eoj_agent::State;
use eoj_protocol::types::Printable;
use eoj_sender::ErrorKind;
use serde_json::json;

use crate::failure::Failure;
use crate::output::{Output, with_path};

/// Put back the files that were claimed for a collector that is gone, or under a state folder which is lost
///
/// They are then sent like new ones, though some may have been delivered. Files in this state's queues stay as they are.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  eoj unclaim /data/out")]
pub struct Unclaim {
    /// A mailbox, a watched folder, or its signal folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Unclaim {
    pub fn run(self, state: &State, output: &Output) -> Result<(), Failure> {
        let mut has_found = false;
        let mut report = |claimed: &Path, path: &Path| {
            has_found = true;
            output.result(
                || format!("put back {}", Printable::path(path)),
                || with_path(with_path(json!({"event": "unclaimed"}), "source", claimed), "path", path),
            );
        };
        let is_mailbox = self.folder.is_dir() && eoj_sender::unclaim_mailbox(state, &self.folder, &mut report)?;
        match eoj_sender::unclaim(state, &self.folder, &mut report) {
            // It need not be a watched folder too.
            Err(error) if is_mailbox && error.kind() == ErrorKind::Config => {}
            unclaimed => unclaimed?,
        }
        if !has_found {
            output.note(format!("{} has no claimed file that is not in a queue", Printable::path(&self.folder)));
        }
        Ok(())
    }
}
