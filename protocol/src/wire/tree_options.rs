//! How a tree is walked, compared and mirrored. A get carries these to the host that does it.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TreeOptions {
    /// Whether every file is read, whatever its times or a cache say.
    pub checksum: bool,
    pub one_file_system: bool,
    pub follows_links: bool,
    /// For `eoj check`, which is a dry run that needs no right to delete.
    pub is_check: bool,
    pub archive: Option<ArchiveOptions>,
    pub delete: Option<DeleteOptions>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArchiveOptions {
    pub numeric_ids: bool,
    pub is_privileged: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeleteOptions {
    /// If there is more to delete, nothing is.
    pub most: Option<u64>,
    /// Whether to delete even if a source is empty, or is no longer mounted.
    pub force: bool,
}

/// What a sync does to a name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Add,
    Update,
    Delete,
}
