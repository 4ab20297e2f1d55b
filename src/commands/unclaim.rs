use std::path::PathBuf;

use clap::Args;
use eoj_agent::State;
use eoj_protocol::types::Printable;
use serde_json::json;

use crate::failure::Failure;
use crate::output::{Output, with_path};

/// Put back the files in a watched folder that were claimed under a state folder which is lost
///
/// They are then sent like new ones, though some may have been delivered. Files in this state's queues stay as they are.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  eoj unclaim /data/out")]
pub struct Unclaim {
    /// The watched folder, or its signal folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Unclaim {
    pub fn run(self, state: &State, output: &Output) -> Result<(), Failure> {
        let mut has_found = false;
        eoj_sender::unclaim(state, &self.folder, |claimed, path| {
            has_found = true;
            output.result(
                || format!("put back {}", Printable::path(path)),
                || with_path(with_path(json!({"event": "unclaimed"}), "source", claimed), "path", path),
            );
        })?;
        if !has_found {
            output.note(format!("{} has no claimed file that is not in a queue", Printable::path(&self.folder)));
        }
        Ok(())
    }
}
