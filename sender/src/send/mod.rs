//! `eoj send` and `eoj sync`: walks what a person has named, cuts it into jobs, and reports on each entry.

mod earlier;
mod feed;
mod finish;
mod jobs;
mod options;
mod rerun;
mod run;
mod sources;

pub use options::SendOptions;
pub use run::{SendRun, list};
pub use sources::Sources;
