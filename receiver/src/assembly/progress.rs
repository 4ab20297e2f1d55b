//! How far a job has come. The workers and the job's state machine share it under one lock, and there is no I/O here.

use eoj_protocol::chunk::{Chunk, ChunkSet, ChunkSize, Layout};
use eoj_protocol::signed::Outcome;
use eoj_protocol::types::{Hash, Invalid};
use eoj_protocol::wire::{Offer, Refusal, RefusalCode};

use super::chunks::{ChunkState, Chunks};
use crate::error::Failure;
use crate::memory::{Budget, Permit};

pub struct Progress {
    pub layout: Layout,
    pub chunks: Chunks,
    /// For each entry, its outcome if that is decided without publishing anything.
    pub outcomes: Vec<Option<Outcome>>,
    /// For each entry, whether its partial has its final length and attributes, and any flush of its own.
    pub(super) finished: Vec<bool>,
    /// A flush failed, so what has been written since the last good one may never reach the disk.
    pub(super) sync_failed: bool,
    batches: u64,
    bytes: u64,
    corrupt: ChunkSet,
    corrupt_in_a_row: u32,
    failure: Option<Failure>,
    is_stream: bool,
    chunk_size: ChunkSize,
    /// For a stream's list of chunks, past its first step.
    long_streams: Budget,
    permits: Vec<Permit>,
}

/// A stream's list of chunks grows by this many at a time.
pub const STREAM_STEP: u32 = 512;

impl Progress {
    /// At most `most_arriving` chunks may be part-way here.
    pub fn new(offer: &Offer, layout: Layout, most_arriving: usize, long_streams: Budget) -> Self {
        let is_stream = layout.is_open_ended();
        Self {
            chunks: Chunks::new(if is_stream { 0 } else { layout.chunk_count() }, most_arriving),
            layout,
            outcomes: vec![None; offer.entries.len()],
            finished: vec![false; offer.entries.len()],
            sync_failed: false,
            batches: 0,
            bytes: 0,
            corrupt: ChunkSet::default(),
            corrupt_in_a_row: 0,
            failure: None,
            is_stream,
            chunk_size: offer.chunk_size,
            long_streams,
            permits: Vec::new(),
        }
    }

    pub fn batches(&self) -> u64 {
        self.batches
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    pub fn is_stream(&self) -> bool {
        self.is_stream
    }

    /// The chunks that are here, or may be.
    pub fn here(&self) -> ChunkSet {
        self.select(|state| state != ChunkState::Missing)
    }

    pub fn select(&self, wanted: impl Fn(ChunkState) -> bool) -> ChunkSet {
        self.chunks.select(0..self.chunks.count(), wanted)
    }

    /// Counts the chunks that were here before any batch.
    pub fn start_from(&mut self, here: &ChunkSet) {
        let chunks = here.iter().filter_map(|number| self.layout.chunk(number));
        self.bytes = chunks.map(|chunk| chunk.extent.size() as u64).sum();
    }

    /// Those that have failed their hash since the last call.
    pub fn take_corrupt(&mut self) -> ChunkSet {
        std::mem::take(&mut self.corrupt)
    }

    /// `None` if the job has no such chunk.
    pub fn locate(&mut self, number: u32) -> Result<Option<Chunk>, Failure> {
        let chunk = self.layout.chunk(number);
        if chunk.is_some() {
            self.make_room(number + 1)?;
        }
        Ok(chunk)
    }

    /// Notes that a slice from [`begin_slice`](Self::begin_slice) is written.
    pub fn end_slice(&mut self, chunk: Chunk, index: u8, hash: Hash) -> Result<(), Failure> {
        self.bytes += chunk.extent.slice(index).map_or(0, |slice| slice.size() as u64);
        match self.chunks.end_slice(chunk, index, hash) {
            Some(true) => self.corrupt_in_a_row = 0,
            Some(false) => self.note_corrupt(chunk.number)?,
            None => {}
        }
        Ok(())
    }

    /// Returns whether the state machine has anything to look at. Before the manifest, a good batch is no news.
    pub fn end_batch(&mut self, result: Result<(), Failure>) -> bool {
        self.batches += 1;
        if let Err(failure) = result {
            self.failure.get_or_insert(failure);
        }
        self.chunks.listed() > 0 || self.failure.is_some() || !self.corrupt.is_empty()
    }

    /// Lets a stream's list reach `count` chunks. A file's always has room.
    pub fn make_room(&mut self, count: u32) -> Result<(), Failure> {
        if count <= self.chunks.count() {
            return Ok(());
        }
        while count > (self.permits.len() as u32 + 1) * STREAM_STEP {
            let why = "the receiver has no memory for so long a stream just now; a larger --memory there would help";
            let permit = self.long_streams.try_take(u64::from(STREAM_STEP) * Chunks::BYTES_EACH);
            self.permits.push(permit.ok_or_else(|| Failure(Refusal::retryable(RefusalCode::INTERRUPTED, why)))?);
        }
        self.chunks.resize(count);
        Ok(())
    }

    /// Fixes a stream's length, or checks that it is the one already fixed.
    pub fn end_stream(&mut self, length: u64) -> Result<(), Failure> {
        if !self.layout.is_open_ended() {
            let agrees = self.is_stream && self.layout.size_of(0) == length;
            return if agrees { Ok(()) } else { Err(Invalid::new("a stream's length has changed").into()) };
        }
        let layout = Layout::new(self.chunk_size, vec![length])?;
        // Whatever came of the last chunk or past it was hashed as a full chunk in the middle.
        let last = layout.chunk_count().saturating_sub(1);
        if (last..self.chunks.count()).any(|number| self.chunks.is_begun(number)) {
            return Err(Invalid::new("a stream has chunks past its length").into());
        }
        if self.chunks.listed() > layout.chunk_count() {
            return Err(Invalid::new("a stream has hashes past its length").into());
        }
        self.make_room(layout.chunk_count())?;
        self.chunks.resize(layout.chunk_count());
        self.layout = layout;
        Ok(())
    }

    /// Reserves a slice for one writer. `false` if it is not needed, or someone else has it.
    pub fn begin_slice(&mut self, chunk: Chunk, index: u8) -> bool {
        // A stream's end may have been fixed while this slice was being hashed.
        self.layout.chunk(chunk.number) == Some(chunk) && self.chunks.begin_slice(chunk, index)
    }

    pub fn note_corrupt(&mut self, chunk: u32) -> Result<(), Failure> {
        const MOST_IN_A_ROW: u32 = 1024;
        self.corrupt.insert(chunk);
        self.corrupt_in_a_row += 1;
        if self.corrupt_in_a_row > MOST_IN_A_ROW {
            return Err(Failure(Refusal::permanent(RefusalCode::INCOMPLETE, "chunks keep failing their hash")));
        }
        Ok(())
    }

    /// Decides an entry, which then needs no data.
    pub fn decide(&mut self, entry: usize, outcome: Outcome) {
        self.outcomes[entry] = Some(outcome);
        for number in self.chunks_of(entry) {
            self.chunks.set(number, ChunkState::Unwanted);
        }
    }

    /// For a stream, the chunks so far.
    pub fn chunks_of(&self, entry: usize) -> std::ops::Range<u32> {
        let all = self.layout.chunks_of(entry);
        all.start..all.end.min(self.chunks.count())
    }
}
