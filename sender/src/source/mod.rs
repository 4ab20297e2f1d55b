//! Finds what to send, and keeps track of which version of it that was.

mod group;
mod item;
mod names;
mod remove;
mod roots;
mod spool;
mod version;
mod walk;

pub use group::{Group, Grouper};
pub use item::{Examiner, Item};
pub use remove::{Disposal, Disposer, name_aside, undo_dispose};
pub use roots::{Roots, WalkRules, means_contents};
pub use spool::{Spool, StreamProgress};
pub use version::{Source, unreadable};
pub use walk::Walk;
