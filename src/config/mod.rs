//! Settings as people write them.

pub mod file;
pub mod layer;
pub mod location;
pub mod receiving;
pub mod sending;
pub mod units;
pub mod values;
pub mod watching;

use std::path::PathBuf;

use clap::{ArgAction, ArgMatches, Args};
use eoj_store::State;

use self::file::StateKey;
use self::layer::Layer;
use crate::failure::Failure;

/// The flags that every command takes.
#[derive(Debug, Args)]
#[command(next_help_heading = "For every command", next_display_order = 1000)]
pub struct Common {
    /// The folder with this host's key, partners and ledger [default: ~/.local/state/eoj]
    #[arg(long, global = true, env = "EOJ_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
    /// Print one JSON event a line
    #[arg(long, global = true)]
    pub json: bool,
    /// Be silent unless something fails
    #[arg(short, long, global = true)]
    pub quiet: bool,
    /// Show every file and step; twice, the transport's log too
    #[arg(short, long, global = true, action = ArgAction::Count, conflicts_with = "quiet")]
    pub verbose: u8,
}

impl Common {
    pub fn state_folder(&self) -> Result<PathBuf, Failure> {
        let default = || dirs::state_dir().map(|folder| folder.join("eoj"));
        self.state
            .clone()
            .or_else(default)
            .ok_or_else(|| Failure::usage("this user has no home folder; give --state DIR"))
    }

    /// For an agent: `--state`, else its file's key, else as for any command.
    pub fn state_for(&self, file: &Layer, matches: &ArgMatches) -> Result<PathBuf, Failure> {
        file.under(&Layer::typed::<StateKey>(matches))
            .parse::<StateKey>()?
            .state
            .map_or_else(|| self.state_folder(), Ok)
    }

    pub fn open_state(&self) -> Result<State, Failure> {
        Ok(State::open(&self.state_folder()?)?)
    }
}
