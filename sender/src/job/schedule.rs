//! Which slices go into the next batch. There is no I/O here.

use std::collections::HashMap;
use std::ops::Range;

use eoj_protocol::chunk::{Chunk, ChunkSet, Extent, Layout};
use eoj_protocol::delta::DeltaSlice;
use eoj_protocol::limits::{MAX_BATCH_DATA, MAX_BATCH_SLICES};
use eoj_protocol::types::Hash;

/// A batch of deltas stands for no more, since one worker at each end goes through all of that.
const MOST_FILE_BYTES: usize = 4 << 20;

/// A slice to read.
#[derive(Debug, Clone, Copy)]
pub struct SliceRef {
    pub chunk: Chunk,
    pub index: u8,
    pub extent: Extent,
}

/// The slices of a batch, each with its delta if it has one.
pub type BatchPlan = Vec<(SliceRef, Option<DeltaSlice>)>;

/// Chunks that wait to be read, lowest first.
#[derive(Default)]
pub struct Schedule {
    chunks: ChunkSet,
    /// The chunk that has been begun, and its next slice.
    current: Option<(Chunk, u8)>,
}

impl Schedule {
    pub fn add(&mut self, numbers: Range<u32>) {
        self.chunks.insert_range(numbers);
    }

    pub fn remove(&mut self, numbers: Range<u32>) {
        self.current.take_if(|(chunk, _)| numbers.contains(&chunk.number));
        self.chunks.remove_range(numbers);
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty() && self.current.is_none()
    }

    pub fn waiting(&self) -> impl Iterator<Item = Range<u32>> {
        self.chunks.ranges().chain(self.current.map(|(chunk, _)| chunk.number..chunk.number + 1))
    }

    /// As many slices as one batch holds, if each takes the bytes that `bytes_for` says.
    pub fn next_batch(&mut self, layout: &Layout, bytes_for: impl Fn(&SliceRef) -> usize) -> Vec<SliceRef> {
        let (mut slice_refs, mut bytes, mut file_bytes) = (Vec::new(), 0, 0);
        while slice_refs.len() < MAX_BATCH_SLICES && file_bytes < MOST_FILE_BYTES {
            let next = self.current.or_else(|| Some((layout.chunk(self.chunks.first()?)?, 0)));
            let slice_ref =
                next.and_then(|(chunk, index)| Some(SliceRef { chunk, index, extent: chunk.extent.slice(index)? }));
            let Some(slice_ref) = slice_ref.filter(|slice_ref| bytes + bytes_for(slice_ref) <= MAX_BATCH_DATA) else {
                break;
            };
            if slice_ref.index == 0 {
                self.chunks.pop_first();
            }
            self.current =
                Some((slice_ref.chunk, slice_ref.index + 1)).filter(|(chunk, next)| *next < chunk.extent.slice_count());
            bytes += bytes_for(&slice_ref);
            file_bytes += slice_ref.extent.size();
            slice_refs.push(slice_ref);
        }
        slice_refs
    }
}

/// Merges slice hashes, which come back from the workers in any order, into chunk hashes.
#[derive(Default)]
pub struct Merger(HashMap<u32, Vec<Option<Hash>>>);

impl Merger {
    /// Returns the chunk's hash if this was its last slice.
    pub fn add(&mut self, slice_ref: SliceRef, hash: Hash) -> Option<Hash> {
        let SliceRef { chunk, index, .. } = slice_ref;
        let slots = self.0.entry(chunk.number).or_insert_with(|| vec![None; chunk.extent.slice_count().into()]);
        slots[usize::from(index)] = Some(hash);
        let hashes: Vec<_> = slots.iter().copied().collect::<Option<_>>()?;
        self.0.remove(&chunk.number);
        Some(chunk.extent.merge(&hashes))
    }
}

#[cfg(test)]
mod tests {
    use eoj_protocol::chunk::ChunkSize;

    use super::*;

    fn batches(sizes: Vec<u64>) -> Vec<Vec<(u32, u8)>> {
        let (layout, mut schedule) = (Layout::new(ChunkSize::DEFAULT, sizes).unwrap(), Schedule::default());
        schedule.add(0..layout.chunk_count());
        let next = || (!schedule.is_empty()).then(|| schedule.next_batch(&layout, |slice| slice.extent.size()));
        std::iter::from_fn(next)
            .map(|slice_refs| slice_refs.iter().map(|slice_ref| (slice_ref.chunk.number, slice_ref.index)).collect())
            .collect()
    }

    #[test]
    fn large_files_are_sliced_and_small_ones_share() {
        let slice = MAX_BATCH_DATA as u64;
        assert_eq!(
            batches(vec![10, 2 * slice + 1, 0, 10]),
            [vec![(0, 0)], vec![(1, 0)], vec![(1, 1)], vec![(1, 2), (2, 0)]]
        );
        assert_eq!(batches(vec![1; 300]).iter().map(Vec::len).collect::<Vec<_>>(), [256, 44]);
    }
}
