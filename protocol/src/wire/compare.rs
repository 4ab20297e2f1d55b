//! How a sync learns what it need not send. Each page of its walk takes one control stream, and no job.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::codec::{Extensible, PeerTooOld, Version, at_most, decode, encode};
use crate::offer::Entry;
use crate::types::{Invalid, RelativePath};

/// Asks which of some entries the receiver has.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compare {
    /// As in an offer.
    pub folder: RelativePath,
    /// The entries, as one zstd frame. Those of a walk are much alike, and take a few bytes each.
    pub packed: ByteBuf,
}

#[derive(Serialize, Deserialize)]
struct Page(#[serde(deserialize_with = "at_most::<_, _, { Compare::MOST_ENTRIES }>")] Vec<Entry>);

/// The answer to a [`Compare`], with one for each of its entries.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdicts(#[serde(deserialize_with = "at_most::<_, _, { Compare::MOST_ENTRIES }>")] pub Vec<Verdict>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// What has its name looks as if a job had just delivered it.
    Same,
    Absent,
    /// Also for one that the receiver will not look at. The job that offers it is told why.
    Different,
}

impl Compare {
    pub const MOST_ENTRIES: usize = 2048;
    /// Of the entries before they are packed.
    pub const MAX_BYTES: usize = 512 << 10;

    pub fn new(folder: RelativePath, entries: Vec<Entry>) -> Result<Self, Invalid> {
        let packed = zstd::bulk::compress(&encode(&Page(entries)), 1).map_err(|why| Invalid(why.to_string()))?;
        Ok(Self { folder, packed: packed.into() })
    }

    pub fn entries(&self) -> Result<Vec<Entry>, Invalid> {
        let bytes = zstd::bulk::decompress(&self.packed, Self::MAX_BYTES)
            .map_err(|_| Invalid::new("the entries to compare are malformed, or over their limit"))?;
        let Page(entries) = decode(&bytes)?;
        for entry in &entries {
            entry.path_under(&self.folder)?;
        }
        Ok(entries)
    }
}

impl Extensible for Compare {
    fn to_version(&self, version: Version) -> Result<Vec<u8>, PeerTooOld> {
        if version == Version::V1 { Err(PeerTooOld { feature: "`sync`" }) } else { Ok(self.to_latest()) }
    }
}

impl Extensible for Verdicts {}
