//! Finds what to send, and keeps track of which version of it that was.

mod exported;
mod group;
mod item;
mod mailbox;
mod names;
pub mod readiness;
mod remove;
mod roots;
mod rules;
mod spool;

mod version;
mod walk;

pub use exported::{Exported, Start};
pub use group::{Group, Grouper};
pub use item::{Examiner, Item};
pub use mailbox::{Mailbox, keep_for_person, unclaim_mailbox, without_claim};
pub use names::{Names, is_own_name};
pub use remove::{Disposal, Disposer, name_aside, undo_dispose};
pub use roots::Roots;
pub use rules::WalkRules;
pub use spool::{Spool, StreamProgress};

pub use version::{Source, unreadable};
pub use walk::Walk;
