//! `eoj send`: walks what a person has named, cuts it into jobs, and reports on each entry.

mod earlier;
mod finish;
mod jobs;
mod rerun;
mod run;
mod terms;

pub use run::{SendRun, list};
pub use terms::Terms;
