//! What the ledger keeps of a sealed job, as a record.

use std::collections::HashMap;
use std::path::PathBuf;

use eoj_disk::source::{Links, SourceFolder, SourcePath, Version};
use eoj_ledger::{Query, StoredSequence, Tables};
use eoj_protocol::chunk::ChunkSize;
use eoj_protocol::signed::{Content, Manifest, Signed};
use eoj_protocol::types::{Invalid, JobId, LedgerId, LinkTarget, Metadata, RelativePath, Timestamp};
use eoj_protocol::wire::{Entry, EntryKind, Offer, OnConflict, SourceId};
use serde::{Deserialize, Serialize};

use super::{Job, Plan, Problem};
use crate::Error;
use crate::route::Route;
use crate::source::{Source, absolute};

#[derive(Serialize, Deserialize)]
pub(super) struct Sealed {
    offer: StoredOffer,
    sources: Vec<StoredSource>,
    pub manifest: Signed<Manifest>,
    /// The receiver's. If it has another by now, it cannot know whether it published this job.
    ledger: LedgerId,
}

#[derive(Serialize, Deserialize)]
struct StoredOffer {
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
}

#[derive(Serialize, Deserialize)]
enum StoredKind {
    File { size: u64, stored: u64 },
    Stream,
    Folder,
    Link(LinkTarget),
}

#[derive(Serialize, Deserialize)]
struct StoredSource {
    /// Absolute, since a later run may start in another folder.
    #[serde(with = "eoj_disk::path_bytes")]
    path: PathBuf,
    is_followed: bool,
    version: Version,
    /// How many of its last names were walked, and so are not to be followed.
    #[serde(default)]
    depth: usize,
    #[serde(default)]
    folder: Option<FolderId>,
    /// A rerun has dealt with it, though not with all of its job.
    #[serde(default)]
    is_settled: bool,
}

/// Tells a folder from another at its path, such as the one that is there while its volume is not mounted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct FolderId {
    inode: u64,
    born: Option<Timestamp>,
}

impl FolderId {
    pub fn of(folder: &SourceFolder) -> Option<Self> {
        folder.own_stat().ok().map(|stat| Self { inode: stat.inode, born: stat.born })
    }
}

/// What is known of a source of a restored job, beyond what any job knows.
#[derive(Debug, Clone, Copy)]
pub(super) struct History {
    pub folder: Option<FolderId>,
    pub is_settled: bool,
}

/// Ends a sealed job, unless some of its sources are `left` for a later send to settle.
pub(super) fn unseal_but(tables: &Tables, job: JobId, left: &[bool]) -> Query<()> {
    let sealed = if left.contains(&true) { tables.sealed().get::<Sealed>(job)? } else { None };
    let Some(mut sealed) = sealed else { return tables.sealed().unseal(job) };
    for (source, is_left) in sealed.sources.iter_mut().zip(left) {
        source.is_settled = !is_left;
    }
    tables.sealed().amend(job, &sealed)
}

pub fn is_sealed(tables: &Tables, job: JobId) -> Query<bool> {
    Ok(tables.sealed().get::<Sealed>(job)?.is_some())
}

impl Sealed {
    /// It looks at the sources' folders, and so blocks.
    pub fn new(plan: &Plan, manifest: Signed<Manifest>, ledger: LedgerId) -> Self {
        let mut folders = HashMap::new();
        for source in &plan.sources {
            folders.entry(source.path().parent()).or_insert_with(|| FolderId::of(&source.at.folder().ok()?));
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

impl Job {
    /// `None` if it is not sealed. It is taken up where it was, or with `cancel_pending` only asked about.
    pub fn restore(route: &Route, job: JobId, cancel_pending: bool) -> Result<Option<Self>, Error> {
        Ok(Self::restore_with_history(route, job)?.map(|(job, _)| Self { is_recovered: cancel_pending, ..job }))
    }

    pub(super) fn restore_with_history(route: &Route, job: JobId) -> Result<Option<(Self, Vec<History>)>, Error> {
        let state = &route.shared.state;
        let sealed = state.ledger.read(|tables| tables.sealed().get(job)).map_err(Error::storage)?;
        let Some(Sealed { offer, sources, manifest, ledger }) = sealed else { return Ok(None) };
        let damaged =
            |why| Error::config(format!("a job in the ledger {} is damaged: {why}", state.ledger.path().display()));
        let entries = manifest.verify(state.key.public()).map_err(damaged)?.entries;
        if sources.len() != offer.entries.len() || entries.len() != sources.len() {
            return Err(damaged(Invalid::new("its lists differ in length")));
        }
        let problems =
            entries.iter().map(|entry| (entry.content == Content::Withdrawn).then_some(Problem::Changed)).collect();
        // Wherever its path leads by now, only this very version is read or removed.
        let history =
            sources.iter().map(|&StoredSource { folder, is_settled, .. }| History { folder, is_settled }).collect();
        let restore = |StoredSource { path, is_followed, version, depth, .. }| {
            Source::new(
                SourcePath::with_depth(&path, depth),
                if is_followed { Links::Follow } else { Links::Keep },
                version,
            )
        };
        let job = Self::from_offer(offer.into(), sources.into_iter().map(restore).collect()).map_err(damaged)?;
        Ok(Some((Self { problems, manifest: Some(manifest), ledger: Some(ledger), ..job }, history)))
    }
}

impl From<Offer> for StoredOffer {
    fn from(
        Offer { job, sequence, is_head, folder, chunk_size, on_conflict, all_or_none, meta, entries }: Offer,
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
        Self { job, sequence, is_head, folder, chunk_size, on_conflict, all_or_none, meta, entries }
    }
}

impl From<Entry> for StoredEntry {
    fn from(Entry { path, kind, mode, modified, source, is_in_tree }: Entry) -> Self {
        let kind = match kind {
            EntryKind::File { size, stored } => StoredKind::File { size, stored },
            EntryKind::Stream => StoredKind::Stream,
            EntryKind::Folder => StoredKind::Folder,
            EntryKind::Link(target) => StoredKind::Link(target),
        };
        Self { path, kind, mode, modified, source: source.map(|id| (id.inode, id.changed)), is_in_tree }
    }
}

impl From<StoredEntry> for Entry {
    fn from(StoredEntry { path, kind, mode, modified, source, is_in_tree }: StoredEntry) -> Self {
        let kind = match kind {
            StoredKind::File { size, stored } => EntryKind::File { size, stored },
            StoredKind::Stream => EntryKind::Stream,
            StoredKind::Folder => EntryKind::Folder,
            StoredKind::Link(target) => EntryKind::Link(target),
        };
        let source = source.map(|(inode, changed)| SourceId { inode, changed });
        Self { path, kind, mode, modified, source, is_in_tree }
    }
}
