//! Answers for an operator, from the ledger and from the snapshots of the processes that run.

mod file_history;
mod history;
mod overview;
mod pattern;

pub use file_history::{FileHistory, FileOutcome, JobAttempt};
pub use history::{Entry, Past, entries, history};
pub use overview::{JobState, JobStatus, Overview, Scope};
pub use pattern::Pattern;
