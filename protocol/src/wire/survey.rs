//! How a sync learns what the receiver has that the source has not. Each survey takes one control stream, and no job.

use serde::{Deserialize, Serialize};

use crate::codec::{Extensible, PeerTooOld, Version, at_most};
use crate::offer::VersionTag;
use crate::types::{RelativePath, Timestamp};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Survey {
    /// As in an offer.
    pub folder: RelativePath,
    /// A receiver that allows no deletions then says so before any file is sent.
    pub is_for_deletion: bool,
    #[serde(deserialize_with = "at_most::<_, _, { Survey::MOST_ITEMS }>")]
    pub queries: Vec<(RelativePath, Scope)>,
}

/// What is to be listed of a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    Itself,
    /// What is directly in it, unless its names have this digest.
    Names(NamesDigest),
    /// All that is under it, each folder before what is in it.
    Tree,
}

/// Stands for the names in a folder and their shapes, in any order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamesDigest([u8; 16]);

/// A job can replace only what has the shape of its entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    FileOrLink,
    Folder,
    /// A pipe, a socket or a device.
    Special,
}

/// The next part of the answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Findings {
    #[serde(deserialize_with = "at_most::<_, _, { Survey::MOST_ITEMS }>")]
    pub findings: Vec<Finding>,
    pub is_last: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Finding {
    Present(Present),
    /// This folder of a tree holds something that is not listed, and stays.
    Occupied(RelativePath),
    /// The receiver may not open this folder, or it is a volume of its own, or lies too deep in a tree.
    Unlisted(RelativePath),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Present {
    pub path: RelativePath,
    pub shape: Shape,
    /// For a file.
    pub size: Option<u64>,
    pub modified: Timestamp,
    pub version: VersionTag,
}

impl Survey {
    /// Queries in a survey, and findings in a message.
    pub const MOST_ITEMS: usize = 1024;
    /// Either is well within its frame if it ends once its paths come to this.
    pub const PATH_BYTES: usize = 128 << 10;
}

impl NamesDigest {
    pub fn add(&mut self, name: &[u8], shape: Shape) {
        let hash = xxhash_rust::xxh3::xxh3_128_with_seed(name, shape as u64);
        self.0 = u128::from_le_bytes(self.0).wrapping_add(hash).to_le_bytes();
    }
}

impl Finding {
    pub fn path(&self) -> &RelativePath {
        match self {
            Self::Present(Present { path, .. }) | Self::Occupied(path) | Self::Unlisted(path) => path,
        }
    }
}

impl Extensible for Survey {
    fn to_version(&self, version: Version) -> Result<Vec<u8>, PeerTooOld> {
        if version == Version::V1 { Err(PeerTooOld { feature: "`sync`" }) } else { Ok(self.to_latest()) }
    }
}

impl Extensible for Findings {}
