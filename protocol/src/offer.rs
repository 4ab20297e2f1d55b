use serde::{Deserialize, Serialize};

use crate::archive::Archived;
use crate::chunk::{ChunkSize, Layout};
use crate::codec::{Extensible, Extension, Tag, at_most, decode, decode_weighed, encode, pack_flags, unpack_flags};
use crate::delta::{self, Samples};
use crate::limits::MAX_JOB_ENTRIES;
use crate::types::{Invalid, JobId, LinkTarget, Metadata, QueueId, RelativePath, Timestamp};

/// Opens a job, or takes it up again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub job: JobId,
    /// `None` for a job that may be published at any time.
    pub sequence: Option<Sequence>,
    /// Whether every earlier job of the queue is settled.
    pub is_head: bool,
    /// Under the partner's own folder.
    pub folder: RelativePath,
    pub chunk_size: ChunkSize,
    pub on_conflict: OnConflict,
    /// Whether one entry that cannot be delivered stops them all.
    pub all_or_none: bool,
    pub meta: Metadata,
    /// In the order in which they are published.
    #[serde(deserialize_with = "at_most::<_, _, MAX_JOB_ENTRIES>")]
    pub entries: Vec<Entry>,
    #[serde(skip)]
    pub hints: Hints,
}

/// How the receiver is to find what it has of a job. They never change what is published.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Hints {
    /// Whether old files are to be read, even if their hashes are in a cache.
    pub skips_cache: bool,
    /// Of the large files that may replace one.
    pub samples: Vec<Samples>,
    /// Whether the sender would use signatures.
    pub wants_delta: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sequence {
    pub queue: QueueId,
    /// From 1.
    pub number: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnConflict {
    #[default]
    Fail,
    Overwrite,
    Rename,
    Skip,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Under the job's folder.
    pub path: RelativePath,
    pub kind: EntryKind,
    /// Permission bits. Without `archive`, the receiver ignores all but the lowest nine.
    pub mode: u16,
    pub modified: Timestamp,
    /// Given when the sender will remove the source, so that it cannot be the target as well.
    pub source: Option<SourceId>,
    /// Whether a walk found it, and no person named it. It is then renamed only with the files of its stem.
    #[serde(skip)]
    pub is_in_tree: bool,
    #[serde(skip)]
    pub archive: Option<Box<Archived>>,
    /// For a file that may have been renamed: where the receiver may have its content.
    #[serde(skip)]
    pub old_path: Option<RelativePath>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum EntryKind {
    File {
        size: u64,
        /// Bytes on disk, which is less than `size` for a file with holes.
        stored: u64,
    },
    /// A file whose length is not known yet. It is the only entry of its job.
    Stream,
    Folder,
    Link(LinkTarget),
    /// One more name for a file that has its receipt, and is `size` bytes long. It needs `archive`.
    HardLink {
        to: RelativePath,
        size: u64,
    },
    /// What has the name is to go, if it is still as a survey found it. A job that has one has only these.
    Deletion {
        is_folder: bool,
        version: VersionTag,
    },
}

/// Stands for one version of what has a name at the receiver. Only the receiver knows how it is made.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VersionTag(pub [u8; 16]);

/// Recognises a file from another process, or from another host that mounts the same share.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceId {
    pub inode: u64,
    pub changed: Timestamp,
}

impl Offer {
    pub const MAX_BYTES: usize = 8 << 20;

    /// Checks the rules that no single field can, and numbers the chunks.
    pub fn layout(&self) -> Result<Layout, Invalid> {
        if self.entries.is_empty() {
            return Err(Invalid::new("the job has no entries"));
        }
        if self.sequence.is_some_and(|sequence| sequence.number == 0) {
            return Err(Invalid::new("places in a queue start at 1"));
        }
        self.check_paths()?;
        match self.entries.iter().find(|entry| entry.kind == EntryKind::Stream) {
            None => Layout::new(self.chunk_size, self.entries.iter().map(Entry::size).collect()),
            Some(_) if self.entries.len() == 1 => Ok(Layout::open_ended(self.chunk_size)),
            Some(stream) => Err(Invalid(format!("the stream {} is not alone in its job", stream.path))),
        }
    }

    pub fn is_deletion(&self) -> bool {
        self.entries.first().is_some_and(Entry::is_deletion)
    }

    /// Whether signatures could spare sending any of it.
    pub fn suits_delta(&self) -> bool {
        self.on_conflict == OnConflict::Overwrite
            && self.entries.iter().any(|entry| entry.size() >= delta::SMALLEST_FILE)
    }

    /// What either end may have to keep of those.
    pub fn memory_for_delta(&self) -> u64 {
        if self.suits_delta() { delta::memory_for(self.entries.iter().map(Entry::size)) } else { 0 }
    }

    fn check_paths(&self) -> Result<(), Invalid> {
        for entry @ Entry { path, kind, .. } in &self.entries {
            let whole = entry.path_under(&self.folder)?;
            match kind {
                EntryKind::Link(target) if entry.archive.is_none() && !target.stays_within(&whole) => {
                    return Err(Invalid(format!("the link {path} leads out of the partner's folder")));
                }
                _ if entry.is_deletion() != self.is_deletion() => {
                    return Err(Invalid::new("deletions are not alone in their job"));
                }
                _ => {}
            }
        }
        // In this order, whatever lies under a path comes straight after it.
        let mut sorted: Vec<_> = self.entries.iter().collect();
        sorted.sort_by(|a, b| a.path.names().cmp(b.path.names()));
        for pair in sorted.windows(2) {
            let (above, below) = (pair[0], pair[1]);
            if above.path == below.path {
                return Err(Invalid(format!("{} is in the job twice", above.path)));
            }
            let is_under =
                below.path.as_bytes().strip_prefix(above.path.as_bytes()).is_some_and(|r| r.starts_with(b"/"));
            if is_under && above.kind != EntryKind::Folder && !above.is_deletion() {
                return Err(Invalid(format!("{} lies under {}, which is not a folder", below.path, above.path)));
            }
        }
        Ok(())
    }
}

/// A flag for each entry: [`Entry::is_in_tree`].
const IN_TREE: Tag = Tag(2);
const ARCHIVE: Tag = Tag(3);
const SKIPS_CACHE: Tag = Tag(4);
const SAMPLES: Tag = Tag(6);
const WANTS_DELTA: Tag = Tag(8);
const OLD_PATHS: Tag = Tag(10);

/// Attributes take many times their bytes in memory.
const MAX_ARCHIVE_BYTES: usize = 512 << 10;

/// No longer than a job's list of entries.
#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
struct List<T>(#[serde(deserialize_with = "at_most::<_, _, MAX_JOB_ENTRIES>")] Vec<T>);

impl Extensible for Offer {
    fn extensions(&self) -> Vec<Extension> {
        let (entries, hints) = (&self.entries, &self.hints);
        let mut extensions = Vec::new();
        let mut add = |tag, feature, value| extensions.push(Extension { tag, feature, value });
        if entries.iter().any(|entry| entry.is_in_tree) {
            add(IN_TREE, "renaming within a tree", pack_flags(entries.iter().map(|entry| entry.is_in_tree)));
        }
        if entries.iter().any(|entry| entry.archive.is_some()) {
            add(ARCHIVE, "--archive", encode(&entries.iter().map(|entry| &entry.archive).collect::<Vec<_>>()));
        }
        if hints.skips_cache {
            add(SKIPS_CACHE, "--checksum", Vec::new());
        }
        if !hints.samples.is_empty() {
            add(SAMPLES, "delta", encode(&hints.samples));
        }
        if hints.wants_delta {
            add(WANTS_DELTA, "delta", Vec::new());
        }
        if entries.iter().any(|entry| entry.old_path.is_some()) {
            add(OLD_PATHS, "--delete", encode(&entries.iter().map(|entry| &entry.old_path).collect::<Vec<_>>()));
        }
        extensions
    }

    fn read_extension(&mut self, tag: Tag, value: &[u8]) -> Result<bool, Invalid> {
        match tag {
            IN_TREE => {
                for (flag, entry) in unpack_flags(value, self.entries.len())?.zip(&mut self.entries) {
                    entry.is_in_tree = flag;
                }
            }
            ARCHIVE => {
                let weigh = |archive: &Option<Box<Archived>>| archive.as_deref().map_or(0, Archived::bytes);
                let archives = decode_weighed(value, MAX_JOB_ENTRIES, MAX_ARCHIVE_BYTES, weigh)?;
                for (archive, entry) in archives.into_iter().zip(&mut self.entries) {
                    entry.archive = archive;
                }
            }
            SKIPS_CACHE => self.hints.skips_cache = true,
            SAMPLES => self.hints.samples = decode::<List<_>>(value)?.0,
            WANTS_DELTA => self.hints.wants_delta = true,
            OLD_PATHS => {
                for (old_path, entry) in decode::<List<_>>(value)?.0.into_iter().zip(&mut self.entries) {
                    entry.old_path = old_path;
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl Entry {
    pub fn new(path: RelativePath, kind: EntryKind, mode: u16, modified: Timestamp) -> Self {
        Self { path, kind, mode, modified, source: None, is_in_tree: false, archive: None, old_path: None }
    }

    /// Zero for all but a file.
    pub fn size(&self) -> u64 {
        match self.kind {
            EntryKind::File { size, .. } => size,
            _ => 0,
        }
    }

    /// Fails if the whole is too long, or it has no name. With `archive`, a folder that has none is the job's own.
    pub(crate) fn path_under(&self, folder: &RelativePath) -> Result<RelativePath, Invalid> {
        let whole = folder.join(&self.path)?;
        match (&self.kind, &self.archive) {
            (EntryKind::Folder, Some(_)) => Ok(whole),
            _ if self.path.is_empty() => Err(Invalid::new("an entry has no name")),
            (EntryKind::HardLink { .. }, None) => Err(Invalid::new("a hard link has no attributes")),
            _ => Ok(whole),
        }
    }

    pub fn is_deletion(&self) -> bool {
        matches!(self.kind, EntryKind::Deletion { .. })
    }

    /// The most that its paths and attributes take on the wire.
    pub fn name_bytes(&self) -> usize {
        let target = match &self.kind {
            EntryKind::Link(target) => target.as_bytes().len(),
            EntryKind::HardLink { to, .. } => to.as_bytes().len(),
            _ => 0,
        };
        let old_path = self.old_path.as_ref().map_or(0, |path| path.as_bytes().len());
        self.path.as_bytes().len() + target + old_path + self.archive.as_ref().map_or(0, |archive| archive.bytes())
    }

    pub fn has_data(&self) -> bool {
        matches!(self.kind, EntryKind::File { .. } | EntryKind::Stream)
    }
}
