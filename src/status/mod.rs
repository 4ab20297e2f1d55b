//! Answers for an operator, from the ledger and from the snapshots of the processes that run.

mod expectation;
mod file_history;
mod files;
mod health;
mod history;
mod overview;
mod pattern;

pub use expectation::Expectation;
pub use file_history::{FileHistory, FileOutcome, JobAttempt, resolve};
pub use files::{FileRecord, all_files, search_files};
pub use health::{Health, Problem, ProblemKind, Stage, USUAL_ALERT_AFTER};
pub use history::{Entry, Past, entries, history, last_notes};
pub use overview::{JobState, JobStatus, Overview};
pub use pattern::Pattern;
