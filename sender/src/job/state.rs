//! What is known of a job, and is kept from one attempt to the next. There is no I/O here.

use std::ops::Range;
use std::sync::Arc;

use eoj_ledger::CacheKey;
use eoj_protocol::chunk::{ChunkSet, Layout, file_hash};
use eoj_protocol::signed::{Content, Manifest, Signed};
use eoj_protocol::types::{Hash, JobId, LedgerId};
use eoj_protocol::wire::EntryKind;

use super::plan::{Plan, Problem};
use crate::source::StreamProgress;

pub struct Job {
    plan: Arc<Plan>,
    /// From reading the sources, never from the receiver.
    hashes: Vec<Hash>,
    hashed: ChunkSet,
    sent: ChunkSet,
    /// The entries whose hashes are worth keeping for a later send.
    to_cache: Vec<(usize, CacheKey)>,
    /// What the receiver has said would survive a power cut.
    durable: ChunkSet,
    most_durable: u32,
    problems: Vec<Option<Problem>>,
    seal: Option<Seal>,
    wants_only_receipt: bool,
    bytes_counted: u64,
    to_withhold: u32,
}

/// Once a job has this, the receiver may publish it at any moment, and it never changes.
pub struct Seal {
    pub manifest: Signed<Manifest>,
    /// The receiver's. If it has another by now, it cannot know whether it published the job.
    pub ledger: LedgerId,
}

/// A generous guess at the bytes that a job's lists take.
#[derive(Clone, Copy)]
pub struct ListBytes {
    pub of_files: u64,
    pub of_chunks: u64,
}

impl Job {
    pub fn new(plan: Plan) -> Self {
        let chunks = if plan.layout.is_open_ended() { 0 } else { plan.layout.chunk_count() as usize };
        Self {
            hashes: vec![Hash::default(); chunks],
            hashed: ChunkSet::default(),
            sent: ChunkSet::default(),
            to_cache: Vec::new(),
            durable: ChunkSet::default(),
            most_durable: 0,
            problems: vec![None; plan.sources.len()],
            seal: None,
            wants_only_receipt: false,
            bytes_counted: 0,
            to_withhold: 0,
            plan: Arc::new(plan),
        }
    }

    /// The entries in `known` need not be read for their hashes.
    pub(super) fn with_cache(plan: Plan, known: Vec<(usize, Vec<Hash>)>, to_cache: Vec<(usize, CacheKey)>) -> Self {
        let mut job = Self { to_cache, ..Self::new(plan) };
        for (entry, hashes) in known {
            for (number, hash) in job.plan.layout.chunks_of(entry).zip(hashes) {
                job.add_hash(number, hash);
            }
        }
        job
    }

    pub fn id(&self) -> JobId {
        self.plan.offer.job
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// For a stream, those that have been read so far.
    pub fn chunk_count(&self) -> u32 {
        self.hashes.len() as u32
    }

    pub fn memory(&self) -> ListBytes {
        let Plan { offer, sources, .. } = &*self.plan;
        let sources: usize = sources.iter().map(|source| 600 + 3 * source.path().as_os_str().len()).sum();
        // A source that has been claimed has a short path, however long its entry's name is.
        let names: usize = offer.entries.iter().map(|entry| 5 * entry.name_bytes()).sum();
        let of_chunks = 33 * self.hashes.len() as u64 + offer.memory_for_delta();
        ListBytes { of_files: (sources + names) as u64, of_chunks }
    }

    /// For a sealed job that is not to be finished: it is cancelled, unless it has been published.
    pub fn ask_only_for_receipt(&mut self) {
        self.wants_only_receipt = true;
    }

    pub fn wants_only_receipt(&self) -> bool {
        self.wants_only_receipt
    }

    /// For `eoj demo`: the first attempt leaves this many chunks out.
    pub fn withhold(&mut self, chunks: u32) {
        self.to_withhold = chunks;
    }

    /// Evenly spread.
    pub(super) fn take_withheld(&mut self) -> Vec<u32> {
        let chunks = self.chunk_count();
        let count = std::mem::take(&mut self.to_withhold).min(chunks);
        (0..count).map(|n| (2 * n + 1) * chunks / (2 * count)).collect()
    }

    pub fn problems(&self) -> &[Option<Problem>] {
        &self.problems
    }

    pub(super) fn has_problems(&self) -> bool {
        self.problems.iter().any(Option::is_some)
    }

    /// An entry keeps its first problem.
    pub(super) fn add_problem(&mut self, entry: usize, problem: Problem) {
        self.problems[entry].get_or_insert(problem);
    }

    pub(super) fn seal(&self) -> Option<&Seal> {
        self.seal.as_ref()
    }

    pub(super) fn set_seal(&mut self, seal: Seal) {
        self.seal = Some(seal);
    }

    pub(super) fn hashes(&self) -> &[Hash] {
        &self.hashes
    }

    /// Those of the files that were read whole, and did not change meanwhile.
    pub(super) fn hashes_to_cache(&self) -> Vec<(CacheKey, Vec<Hash>)> {
        let is_sound = |entry: usize| {
            self.problems[entry].is_none()
                && self.plan.layout.chunks_of(entry).all(|number| self.hashed.contains(number))
        };
        let sound = self.to_cache.iter().filter(|(entry, _)| is_sound(*entry));
        sound.map(|&(entry, key)| (key, self.hashes_of(entry).into())).collect()
    }

    fn hashes_of(&self, entry: usize) -> &[Hash] {
        let chunks = self.plan.layout.chunks_of(entry);
        &self.hashes[chunks.start as usize..chunks.end as usize]
    }

    pub(super) fn hashed(&self) -> &ChunkSet {
        &self.hashed
    }

    /// `false` if the chunk had another hash when it was read before.
    pub(super) fn add_hash(&mut self, number: u32, hash: Hash) -> bool {
        if !self.hashed.contains(number) {
            self.hashes[number as usize] = hash;
            self.hashed.insert(number);
        }
        self.hashes[number as usize] == hash
    }

    pub(super) fn was_sent(&self, number: u32) -> bool {
        self.sent.contains(number)
    }

    pub(super) fn mark_sent(&mut self, number: u32) {
        self.sent.insert(number);
    }

    pub(super) fn forget_durable(&mut self) {
        self.durable = ChunkSet::default();
    }

    /// Returns whether that is progress. Only more than ever before is, or a receiver that loses its work would be
    /// served for ever.
    pub(super) fn add_durable(&mut self, chunks: &ChunkSet) -> bool {
        for range in chunks.ranges() {
            self.durable.insert_range(range);
        }
        let before = self.most_durable;
        self.most_durable = before.max(self.durable.len().min(self.chunk_count()));
        self.most_durable > before
    }

    /// Whether the chunk need never be read again, so that a stream can let go of it.
    pub(super) fn is_done_with(&self, number: u32) -> bool {
        self.durable.contains(number) && self.hashed.contains(number)
    }

    /// Returns how much more `bytes_done` is than it has ever been. A new attempt may start with less.
    pub(super) fn count_progress(&mut self, bytes_done: u64) -> u64 {
        let more = bytes_done.saturating_sub(self.bytes_counted);
        self.bytes_counted += more;
        more
    }

    /// Takes in what has been read of a stream since the last call, and returns the new chunks.
    pub(super) fn extend(&mut self, progress: StreamProgress) -> Result<Range<u32>, Problem> {
        if let Some(end) = progress.end {
            let layout = Layout::new(self.plan.offer.chunk_size, vec![end.map_err(Problem::Unreadable)?]);
            Arc::make_mut(&mut self.plan).layout = layout.map_err(|why| Problem::Unreadable(why.0))?;
        }
        let new = self.chunk_count()..progress.chunks;
        self.hashes.resize(progress.chunks as usize, Hash::default());
        Ok(new)
    }

    /// For a stream that has ended.
    pub(super) fn stream_length(&self) -> Option<u64> {
        let layout = &self.plan.layout;
        (self.plan.spool.is_some() && !layout.is_open_ended()).then(|| layout.size_of(0))
    }

    /// What the manifest says of an entry, once every chunk is hashed.
    pub(super) fn content(&self, entry: usize) -> Content {
        if self.problems[entry].is_some() {
            return Content::Withdrawn;
        }
        match &self.plan.offer.entries[entry].kind {
            EntryKind::Folder => Content::Folder,
            EntryKind::Link(target) => Content::Link(target.clone()),
            EntryKind::HardLink { to, .. } => Content::HardLink(to.clone()),
            EntryKind::Deletion { .. } => Content::Deleted,
            EntryKind::File { .. } | EntryKind::Stream => {
                let hash = file_hash(self.hashes_of(entry));
                Content::File { size: self.plan.layout.size_of(entry), hash }
            }
        }
    }
}

impl ListBytes {
    pub fn total(self) -> u64 {
        self.of_files + self.of_chunks
    }
}
