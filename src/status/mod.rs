//! Answers for an operator, from the ledger and from the snapshots of the processes that run.

mod history;
mod overview;
mod pattern;
mod story;

pub use history::{Entry, Past, entries, history};
pub use overview::{JobState, Overview, Scope, Standing};
pub use pattern::Pattern;
pub use story::{Chapter, Fate, Story};
