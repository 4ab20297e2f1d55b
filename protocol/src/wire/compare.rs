//! How a sync learns what it need not send. Each page of its walk takes one control stream, and no job.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::archive::Archived;
use crate::codec::{Extensible, PeerTooOld, Version, at_most, decode_weighed, encode};
use crate::offer::Entry;
use crate::types::{Hash, Invalid, RelativePath};

/// Asks which of some entries the receiver has.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compare {
    /// As in an offer.
    pub folder: RelativePath,
    /// Whether times and modes are to make no difference.
    pub is_content_only: bool,
    /// The entries, as one zstd frame. Those of a walk are much alike, and take a few bytes each.
    pub packed: ByteBuf,
}

/// An entry and, if its content is to be compared, its hash.
pub type Question = (Entry, Option<Hash>);

/// A question as it travels.
type Packed = (Entry, Option<Box<Archived>>, Option<Hash>);

/// The answer to a [`Compare`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdicts {
    /// One for each entry.
    #[serde(deserialize_with = "at_most::<_, _, { Compare::MOST_ENTRIES }>")]
    pub verdicts: Vec<Verdict>,
    /// Whether the receiver lacks the right to give one of them its owner or group, and overlooks that.
    pub drops_owners: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// What has its name looks as if a job had just delivered it.
    Same,
    Absent,
    /// Also for one that the receiver will not look at. The job that offers it is told why.
    Different,
    /// Something that no job replaces has its name, or that of a folder on its way.
    Blocked,
}

impl Compare {
    pub const MOST_ENTRIES: usize = 2048;
    /// Of the entries before they are packed.
    pub const MAX_BYTES: usize = 512 << 10;

    pub fn new(folder: RelativePath, is_content_only: bool, questions: Vec<Question>) -> Result<Self, Invalid> {
        let spread = |(mut entry, hash): Question| {
            let archive = entry.archive.take();
            (entry, archive, hash)
        };
        let page: Vec<Packed> = questions.into_iter().map(spread).collect();
        let packed = zstd::bulk::compress(&encode(&page), 1).map_err(|why| Invalid(why.to_string()))?;
        Ok(Self { folder, is_content_only, packed: packed.into() })
    }

    pub fn questions(&self) -> Result<Vec<Question>, Invalid> {
        let bytes = zstd::bulk::decompress(&self.packed, Self::MAX_BYTES)
            .map_err(|_| Invalid::new("the entries to compare are malformed, or over their limit"))?;
        let join = |(entry, archive, hash)| {
            let entry = Entry { archive, ..entry };
            entry.path_under(&self.folder).map(|_| (entry, hash))
        };
        let weigh = |(_, archive, _): &Packed| archive.as_deref().map_or(0, Archived::bytes);
        decode_weighed(&bytes, Self::MOST_ENTRIES, Self::MAX_BYTES, weigh)?.into_iter().map(join).collect()
    }
}

impl Extensible for Compare {
    fn to_version(&self, version: Version) -> Result<Vec<u8>, PeerTooOld> {
        if version == Version::V1 { Err(PeerTooOld { feature: "`sync`" }) } else { Ok(self.to_latest()) }
    }
}

impl Extensible for Verdicts {}
