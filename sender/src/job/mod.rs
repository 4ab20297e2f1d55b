//! One job, from its offer to its receipt. It outlives any connection, and each try on one is an attempt.

mod check;
mod compress;
mod delta;
mod driver;
mod log;
mod machine;
mod outcome;
mod plan;
mod prepare;
mod progress;
mod pump;
mod read;
mod record;
mod requests;
mod schedule;
mod sealer;
#[cfg(test)]
mod simulation;
mod state;
mod transfer;

pub use compress::{Compressor, ZstdContexts};
pub use driver::{JobDriver, Standing};
pub use log::{History, SendLog};
pub use outcome::{Delivered, EndedJob, JobOutcome};
pub use plan::{Plan, Problem};
pub use prepare::prepare;
pub use read::ReadPool;
pub use record::FolderId;
pub use state::{Job, ListBytes};
