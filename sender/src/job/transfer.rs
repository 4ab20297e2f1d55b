//! Which of a job's chunks have yet to be sent or hashed, in one attempt. There is no I/O here.

use std::ops::Range;

use eoj_protocol::chunk::{ChunkSet, Layout};
use eoj_protocol::delta::{CopyRun, Signature};
use eoj_protocol::types::Invalid;

use super::delta::{Delta, Search};
use super::plan::Problem;
use super::progress::Progress;
use super::read::Read;
use super::schedule::{BatchPlan, Merger, Schedule, SliceRef};
use super::state::Job;
use crate::source::StreamProgress;

#[derive(Default)]
pub struct Transfer {
    to_send: Schedule,
    /// Chunks that the receiver may have. The manifest needs their hashes all the same.
    to_hash: Schedule,
    /// Chunks that the receiver has asked for.
    asked: ChunkSet,
    delta: Delta,
    merger: Merger,
    progress: Progress,
    /// Batches that have been begun, and that the transport has not taken yet.
    sending: usize,
    hashing: usize,
    batches: u64,
    is_stream_open: bool,
}

impl Transfer {
    pub fn new(job: &Job, mut not_to_send: ChunkSet) -> Self {
        let layout = &job.plan().layout;
        let mut transfer = Self { is_stream_open: layout.is_open_ended(), ..Self::default() };
        transfer.to_send.add(0..job.chunk_count());
        for range in not_to_send.ranges() {
            transfer.to_send.remove(range.clone());
            transfer.to_hash.add(range);
        }
        for range in job.hashed().ranges() {
            transfer.to_hash.remove(range);
        }
        for (entry, _) in job.problems().iter().enumerate().filter(|(_, problem)| problem.is_some()) {
            transfer.withdraw(layout.chunks_of(entry));
            not_to_send.remove_range(layout.chunks_of(entry));
        }
        let unhashed = bytes_in(layout, transfer.to_hash.waiting());
        transfer.progress = Progress::new(bytes_in(layout, not_to_send.ranges()), unhashed);
        transfer
    }

    /// Batches that the transport has taken.
    pub fn batches(&self) -> u64 {
        self.batches
    }

    pub fn has_more_to_send(&self) -> bool {
        !self.to_send.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.to_send.is_empty()
            && self.sending == 0
            && self.hashing == 0
            && self.delta.is_idle()
            && !self.is_stream_open
    }

    /// Whether the receiver has acknowledged all that there is to send.
    pub fn is_drained(&self) -> bool {
        self.is_idle() && self.progress.chunks_in_flight().next().is_none()
    }

    /// The bytes that need no more work, at either end.
    pub fn bytes_done(&self) -> u64 {
        self.progress.done()
    }

    /// The bytes and the chunks that the receiver has, of this many.
    pub fn at_receiver(&self, chunk_count: u32) -> (u64, ChunkSet) {
        let mut chunks = ChunkSet::from(0..chunk_count);
        let in_flight = self.progress.chunks_in_flight().map(|number| number..number + 1);
        for range in self.to_send.waiting().chain(self.delta.waiting()).chain(in_flight) {
            chunks.remove_range(range);
        }
        (self.progress.at_receiver(), chunks)
    }

    pub fn resend(&mut self, layout: &Layout, chunks: &ChunkSet) {
        self.progress.on_missing(bytes_in(layout, chunks.ranges()));
        for number in chunks.iter() {
            // A second request may mean that the old file is not what its signature said.
            if self.asked.contains(number) || !self.delta.queue(layout, number) {
                self.to_send.add(number..number + 1);
            }
            self.asked.insert(number);
        }
    }

    pub fn add_signature(&mut self, signature: &Signature) -> Result<(), Invalid> {
        self.delta.add_signature(signature)
    }

    pub fn next_to_search(&mut self, layout: &Layout, workers: usize) -> Option<Search> {
        self.delta.next_search(layout, workers)
    }

    pub fn on_searched(&mut self, layout: &Layout, chunks: Range<u32>, runs: &[CopyRun]) {
        self.delta.on_searched(layout, chunks.clone(), runs);
        self.to_send.add(chunks);
    }

    pub fn withdraw(&mut self, chunks: Range<u32>) {
        self.to_send.remove(chunks.clone());
        self.to_hash.remove(chunks);
    }

    pub fn extend(&mut self, job: &mut Job, progress: StreamProgress) -> Result<(), Problem> {
        self.is_stream_open = progress.end.is_none();
        self.to_send.add(job.extend(progress)?);
        Ok(())
    }

    /// With how many of its chunks have been sent or asked for before.
    pub fn next_to_send(&mut self, job: &mut Job) -> (BatchPlan, u64) {
        let slices = self.to_send.next_batch(&job.plan().layout, |slice| self.delta.bytes_for(slice));
        self.sending += 1;
        self.progress.on_sent(&slices);
        let mut resent = 0;
        for number in slices.iter().filter(|slice| slice.index == 0).map(|slice| slice.chunk.number) {
            resent += u64::from(job.was_sent(number) || self.asked.contains(number));
            job.mark_sent(number);
        }
        (slices.into_iter().map(|slice| (slice, self.delta.take(&slice))).collect(), resent)
    }

    /// What is missing goes first, so hashing gets only one worker while there is any.
    pub fn next_to_hash(&mut self, layout: &Layout, workers: usize) -> Option<Vec<SliceRef>> {
        let most = if self.to_send.is_empty() { workers + 1 } else { 1 };
        if self.to_hash.is_empty() || self.hashing >= most {
            return None;
        }
        self.hashing += 1;
        Some(self.to_hash.next_batch(layout, |slice| slice.extent.size()))
    }

    /// Returns the entries that could not be read as they were offered.
    pub fn on_sent(&mut self, job: &mut Job, read: Read) -> Vec<(usize, Problem)> {
        self.sending -= 1;
        self.batches += 1;
        self.take_hashes(job, read)
    }

    /// The same.
    pub fn on_hashed(&mut self, job: &mut Job, read: Read) -> Vec<(usize, Problem)> {
        self.hashing -= 1;
        self.progress.on_hashed(read.slices.iter().map(|(slice, _)| slice.extent.size() as u64).sum());
        self.take_hashes(job, read)
    }

    pub fn on_acknowledged(&mut self, slices: &[SliceRef]) {
        self.progress.on_acknowledged(slices);
    }

    fn take_hashes(&mut self, job: &mut Job, mut read: Read) -> Vec<(usize, Problem)> {
        for (slice_ref, slice) in read.slices {
            if let Some(hash) = self.merger.add(slice_ref, slice.hash)
                && !job.add_hash(slice_ref.chunk.number, hash)
            {
                read.problems.push((slice_ref.chunk.entry, Problem::Changed));
            }
        }
        read.problems
    }
}

fn bytes_in(layout: &Layout, numbers: impl Iterator<Item = Range<u32>>) -> u64 {
    numbers.flat_map(|range| layout.chunks(range)).map(|chunk| chunk.extent.size() as u64).sum()
}
