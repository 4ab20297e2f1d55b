//! One attempt at a job, from its offer to its receipt.
//!
//! An attempt lasts as long as its control stream. What it leaves in the staging folder is taken
//! over by the next, on whichever connection that comes.

mod active_jobs;
mod admission;
mod adopt;
mod assembly;
mod budget;
mod checkpoint;
mod chunks;
mod copies;
mod destination;
mod exchange;
mod finish;
mod line;
mod open_files;
mod recheck;
mod reuse;
mod run;
mod speed_test;
mod survey;
mod target;

pub use active_jobs::ActiveJobs;
pub use admission::admit;
pub use assembly::Assembly;
pub use budget::Budget;
pub use destination::check_policy;
use eoj_protocol::types::Invalid;
pub use finish::Verified;

use crate::error::Failure;

/// Why an attempt ends with no receipt.
#[derive(Debug)]
pub enum Stop {
    Failed(Failure),
    Cancelled { keep_partials: bool },
    Gone(eoj_transport::Error),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<Invalid> for Stop {
    fn from(why: Invalid) -> Self {
        Self::Failed(why.into())
    }
}

impl From<eoj_transport::Error> for Stop {
    fn from(error: eoj_transport::Error) -> Self {
        match error {
            eoj_transport::Error::Protocol(why) => why.into(),
            error => Self::Gone(error),
        }
    }
}
