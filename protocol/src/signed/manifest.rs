use serde::{Deserialize, Serialize};

use super::Statement;
use crate::chunk::Layout;
use crate::codec::{Extensible, at_most};
use crate::limits::MAX_JOB_ENTRIES;
use crate::offer::{EntryKind, Offer, Sequence};
use crate::types::{Hash, Invalid, JobId, LinkTarget, Metadata, PublicKey, RelativePath};

/// The sender's word on what a job holds. It stands alone, so that it can be checked years later.
///
/// The chunk hashes travel beside it, and are bound to it by merging into each file's hash.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub job: JobId,
    pub sender: PublicKey,
    pub receiver: PublicKey,
    pub sequence: Option<Sequence>,
    pub folder: RelativePath,
    pub meta: Metadata,
    #[serde(deserialize_with = "at_most::<_, _, MAX_JOB_ENTRIES>")]
    pub entries: Vec<ManifestEntry>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManifestEntry {
    pub path: RelativePath,
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    File {
        size: u64,
        hash: Hash,
    },
    Folder,
    Link(LinkTarget),
    /// Offered, but no longer part of the job: it changed, could not be read, or was refused.
    Withdrawn,
    /// Another name for the file at that path.
    HardLink(RelativePath),
    /// Nothing has the name any more.
    Deleted,
}

impl Content {
    pub fn size(&self) -> u64 {
        if let Self::File { size, .. } = self { *size } else { 0 }
    }
}

impl Extensible for Manifest {}

impl Statement for Manifest {
    const LABEL: &'static str = "manifest";
}

impl Manifest {
    /// `contents` has one for each of the offer's entries.
    pub fn new(offer: &Offer, sender: PublicKey, receiver: PublicKey, contents: impl Iterator<Item = Content>) -> Self {
        let entries = offer.entries.iter().zip(contents);
        Self {
            job: offer.job,
            sender,
            receiver,
            sequence: offer.sequence,
            folder: offer.folder.clone(),
            meta: offer.meta.clone(),
            entries: entries.map(|(entry, content)| ManifestEntry { path: entry.path.clone(), content }).collect(),
        }
    }

    /// Checks that this closes `offer` between these two hosts, and gives the job's final layout.
    pub fn closes(&self, offer: &Offer, sender: PublicKey, receiver: PublicKey) -> Result<Layout, Invalid> {
        let same_job = (self.job, self.sequence, &self.folder) == (offer.job, offer.sequence, &offer.folder);
        if !same_job || self.meta != offer.meta || self.entries.len() != offer.entries.len() {
            return Err(Invalid::new("the manifest is not for the job that was offered"));
        }
        if (self.sender, self.receiver) != (sender, receiver) {
            return Err(Invalid::new("the manifest is for other hosts"));
        }
        let sizes = offer.entries.iter().zip(&self.entries).map(|(offered, entry)| {
            let size = match (&offered.kind, &entry.content) {
                _ if offered.path != entry.path => None,
                (_, Content::Withdrawn) => (!offer.all_or_none).then(|| offered.size()),
                (EntryKind::File { size: offered, .. }, Content::File { size, .. }) => {
                    (offered == size).then_some(*size)
                }
                (EntryKind::Stream, Content::File { size, .. }) => Some(*size),
                (EntryKind::Folder, Content::Folder) => Some(0),
                (EntryKind::Link(offered), Content::Link(target)) => (offered == target).then_some(0),
                (EntryKind::HardLink { to: offered, .. }, Content::HardLink(to)) => (offered == to).then_some(0),
                (EntryKind::Deletion { .. }, Content::Deleted) => Some(0),
                _ => None,
            };
            size.ok_or_else(|| Invalid(format!("the manifest and the offer disagree about {}", offered.path)))
        });
        Layout::new(offer.chunk_size, sizes.collect::<Result<_, _>>()?)
    }
}
