//! What the ledger keeps of a sealed job, as a record.

use std::collections::HashMap;
use std::path::PathBuf;

use eoj_disk::Links;
use eoj_disk::source::{FolderCache, SourceFolder, Version, absolute};
use eoj_ledger::StoredSequence;
use eoj_protocol::chunk::ChunkSize;
use eoj_protocol::signed::{Manifest, Signed};
use eoj_protocol::types::{JobId, LedgerId, LinkTarget, Metadata, RelativePath, Timestamp};
use eoj_protocol::wire::{Entry, EntryKind, Offer, OnConflict, SourceId, VersionTag};
use serde::{Deserialize, Serialize};

use super::plan::Plan;
use crate::source::Source;

#[derive(Serialize, Deserialize)]
pub(super) struct Sealed {
    pub offer: StoredOffer,
    pub sources: Vec<StoredSource>,
    pub manifest: Signed<Manifest>,
    pub ledger: LedgerId,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredOffer {
    job: JobId,
    sequence: Option<StoredSequence>,
    is_head: bool,
    folder: RelativePath,
    chunk_size: ChunkSize,
    on_conflict: StoredConflict,
    all_or_none: bool,
    meta: Metadata,
    entries: Vec<StoredEntry>,
}

#[derive(Serialize, Deserialize)]
enum StoredConflict {
    Fail,
    Overwrite,
    Rename,
    Skip,
}

#[derive(Serialize, Deserialize)]
struct StoredEntry {
    path: RelativePath,
    kind: StoredKind,
    mode: u16,
    modified: Timestamp,
    /// Its inode and time of change, if it was to be removed.
    source: Option<(u64, Timestamp)>,
    #[serde(default)]
    is_in_tree: bool,
    /// Its attributes are not kept, since a later run asks only for the job's receipt.
    #[serde(default)]
    is_archived: bool,
}

#[derive(Serialize, Deserialize)]
enum StoredKind {
    File { size: u64, stored: u64 },
    Stream,
    Folder,
    Link(LinkTarget),
    HardLink { to: RelativePath, size: u64 },
    Deletion { is_folder: bool, version: [u8; 16] },
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredSource {
    /// Absolute, since a later run may start in another folder.
    #[serde(with = "eoj_disk::path_bytes")]
    pub path: PathBuf,
    pub is_followed: bool,
    pub version: Version,
    /// How many of its last names were walked, and so are not to be followed.
    #[serde(default)]
    pub depth: usize,
    #[serde(default)]
    pub folder: Option<FolderId>,
    /// A rerun has dealt with it, though not with all of its job.
    #[serde(default)]
    pub is_settled: bool,
}

/// Tells a folder from another at its path, such as the one that is there while its volume is not mounted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FolderId {
    inode: u64,
    born: Option<Timestamp>,
}

impl FolderId {
    pub fn of(folder: &SourceFolder) -> Option<Self> {
        folder.own_stat().ok().map(|stat| Self { inode: stat.inode, born: stat.born })
    }
}

impl Sealed {
    /// It looks at the sources' folders, and so blocks.
    pub fn new(plan: &Plan, manifest: Signed<Manifest>, ledger: LedgerId, open: &mut FolderCache) -> Self {
        let mut folders = HashMap::new();
        for source in &plan.sources {
            folders.entry(source.path().parent()).or_insert_with(|| FolderId::of(&*open.folder_of(&source.at).ok()?));
        }
        let store = |source: &Source| StoredSource {
            path: absolute(source.path()),
            is_followed: source.links == Links::Follow,
            version: source.version,
            depth: source.at.depth(),
            folder: folders[&source.path().parent()],
            is_settled: false,
        };
        Self { offer: plan.offer.clone().into(), sources: plan.sources.iter().map(store).collect(), manifest, ledger }
    }
}

impl From<Offer> for StoredOffer {
    fn from(
        Offer { job, sequence, is_head, folder, chunk_size, on_conflict, all_or_none, meta, entries, .. }: Offer,
    ) -> Self {
        let on_conflict = match on_conflict {
            OnConflict::Fail => StoredConflict::Fail,
            OnConflict::Overwrite => StoredConflict::Overwrite,
            OnConflict::Rename => StoredConflict::Rename,
            OnConflict::Skip => StoredConflict::Skip,
        };
        let (sequence, entries) = (sequence.map(Into::into), entries.into_iter().map(Into::into).collect());
        Self { job, sequence, is_head, folder, chunk_size, on_conflict, all_or_none, meta, entries }
    }
}

impl From<StoredOffer> for Offer {
    fn from(stored: StoredOffer) -> Self {
        let StoredOffer { job, sequence, is_head, folder, chunk_size, on_conflict, all_or_none, meta, entries } =
            stored;
        let on_conflict = match on_conflict {
            StoredConflict::Fail => OnConflict::Fail,
            StoredConflict::Overwrite => OnConflict::Overwrite,
            StoredConflict::Rename => OnConflict::Rename,
            StoredConflict::Skip => OnConflict::Skip,
        };
        let (sequence, entries) = (sequence.map(Into::into), entries.into_iter().map(Into::into).collect());
        Self {
            job,
            sequence,
            is_head,
            folder,
            chunk_size,
            on_conflict,
            all_or_none,
            meta,
            entries,
            hints: Default::default(),
        }
    }
}

impl From<Entry> for StoredEntry {
    fn from(Entry { path, kind, mode, modified, source, is_in_tree, archive, .. }: Entry) -> Self {
        let kind = match kind {
            EntryKind::File { size, stored } => StoredKind::File { size, stored },
            EntryKind::Stream => StoredKind::Stream,
            EntryKind::Folder => StoredKind::Folder,
            EntryKind::Link(target) => StoredKind::Link(target),
            EntryKind::HardLink { to, size } => StoredKind::HardLink { to, size },
            EntryKind::Deletion { is_folder, version } => StoredKind::Deletion { is_folder, version: version.0 },
        };
        Self {
            path,
            kind,
            mode,
            modified,
            source: source.map(|id| (id.inode, id.changed)),
            is_in_tree,
            is_archived: archive.is_some(),
        }
    }
}

impl From<StoredEntry> for Entry {
    fn from(StoredEntry { path, kind, mode, modified, source, is_in_tree, is_archived }: StoredEntry) -> Self {
        let kind = match kind {
            StoredKind::File { size, stored } => EntryKind::File { size, stored },
            StoredKind::Stream => EntryKind::Stream,
            StoredKind::Folder => EntryKind::Folder,
            StoredKind::Link(target) => EntryKind::Link(target),
            StoredKind::HardLink { to, size } => EntryKind::HardLink { to, size },
            StoredKind::Deletion { is_folder, version } => {
                EntryKind::Deletion { is_folder, version: VersionTag(version) }
            }
        };
        let source = source.map(|(inode, changed)| SourceId { inode, changed });
        Self { source, is_in_tree, archive: is_archived.then(Box::default), ..Self::new(path, kind, mode, modified) }
    }
}
