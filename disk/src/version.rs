//! What tells a file from other files, and from its own earlier and later states.

use std::time::Duration;

use eoj_protocol::types::Timestamp;
use serde::{Deserialize, Serialize};

use crate::interface::Stat;

/// Any change to a file changes this. Unlike the other times, `changed` cannot be set back.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Version {
    pub inode: u64,
    pub size: u64,
    pub modified: Timestamp,
    pub changed: Timestamp,
}

impl From<Stat> for Version {
    fn from(Stat { inode, size, modified, changed, .. }: Stat) -> Self {
        Self { inode, size, modified, changed }
    }
}

impl Version {
    /// The same but for the time of change, which a rename, a `chmod` or a new hard link moves too.
    pub fn looks_like(self, other: impl Into<Self>) -> bool {
        self == Self { changed: self.changed, ..other.into() }
    }
}

/// Tells a file from any other that takes its name, and from itself once edited. A rename or `chmod` keeps it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileId {
    inode: u64,
    born: Option<Timestamp>,
    size: u64,
    modified: Timestamp,
}

impl FileId {
    /// The same but for its time of modification.
    pub fn is_of_same_file(self, other: Self) -> bool {
        self == Self { modified: self.modified, ..other }
    }
}

impl From<Stat> for FileId {
    fn from(Stat { inode, born, size, modified, .. }: Stat) -> Self {
        Self { inode, born, size, modified }
    }
}

/// A change within one tick of a file system's clock leaves no trace in a file's times.
pub fn clock_tick(changed: Timestamp) -> Duration {
    Duration::from_millis(if changed.nanos() == 0 { 2000 } else { 20 })
}
