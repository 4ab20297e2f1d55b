//! What a job is about to do. The types here are kept in the ledger as a record.

use std::path::PathBuf;

use eoj_disk::source::Version;
use eoj_protocol::types::{Hash, RelativePath, native_name};
use serde::{Deserialize, Serialize};

use super::settings::Event;

#[derive(Debug, Serialize, Deserialize)]
pub struct Intent {
    /// The side file if there is one, and then the list.
    pub list_files: Vec<Known>,
    /// `None` for one that there is nothing more to do about.
    pub chunks: Vec<Option<Known>>,
    pub next: Next,
}

/// A file as it was read. Another that has its name by now is a later job's, and is left alone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Known {
    pub path: RelativePath,
    pub version: Version,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Next {
    Publish(Joined),
    Rename {
        ending: String,
    },
    /// In this folder under the done folder, if they are kept.
    PutAway(RelativePath),
}

impl Intent {
    pub fn files(&self) -> impl DoubleEndedIterator<Item = &Known> {
        self.chunks.iter().flatten().chain(&self.list_files)
    }
}

/// A file in the staging folder. It is part of a record in the ledger.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Joined {
    #[serde(with = "eoj_disk::path_bytes")]
    pub into: PathBuf,
    pub name: RelativePath,
    pub size: u64,
    pub hash: Hash,
    pub replace: bool,
    /// The same content has that name already.
    pub unchanged: bool,
}

impl Joined {
    pub fn path(&self) -> PathBuf {
        self.into.join(native_name(self.name.as_bytes()))
    }

    pub fn event(&self, list: String, chunks: usize) -> Event {
        Event::Assembled {
            list,
            path: self.path(),
            size: self.size,
            hash: self.hash,
            chunks,
            unchanged: self.unchanged,
        }
    }
}
