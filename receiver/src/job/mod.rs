//! One attempt at a job, from its offer to its receipt.
//!
//! An attempt lasts as long as its control stream. What it leaves in the staging folder is taken
//! over by the next, on whichever connection that comes.

mod abandoned;
mod active_jobs;
mod admission;
mod channel;
mod driver;
pub mod machine;
mod preparer;
mod recheck;
mod stop;

pub use active_jobs::ActiveJobs;
pub use admission::{Admission, Purpose};
pub use channel::JobChannel;
pub use driver::JobDriver;
pub use preparer::Preparer;
pub use stop::Stop;
