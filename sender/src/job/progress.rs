//! How much of a job the receiver has. There is no I/O here.

use std::collections::BTreeMap;

use super::schedule::SliceRef;

/// For one attempt at a job. A slice counts once it has been acknowledged, not when the transport takes it.
#[derive(Default)]
pub struct Progress {
    had: u64,
    /// The part of `had` that has not been compared with the source yet.
    unhashed: u64,
    acknowledged: u64,
    /// What the receiver has asked for again, and so does not have after all.
    missing: u64,
    /// For each chunk, its slices that are on their way.
    in_flight: BTreeMap<u32, u32>,
}

impl Progress {
    pub fn new(had: u64, unhashed: u64) -> Self {
        Self { had, unhashed, ..Self::default() }
    }

    pub fn at_receiver(&self) -> u64 {
        (self.had + self.acknowledged).saturating_sub(self.missing)
    }

    /// The bytes that need no more work, at either end.
    pub fn done(&self) -> u64 {
        self.at_receiver().saturating_sub(self.unhashed)
    }

    pub fn chunks_in_flight(&self) -> impl Iterator<Item = u32> {
        self.in_flight.keys().copied()
    }

    pub fn on_hashed(&mut self, bytes: u64) {
        self.unhashed = self.unhashed.saturating_sub(bytes);
    }

    pub fn on_missing(&mut self, bytes: u64) {
        self.missing += bytes;
    }

    pub fn on_sent(&mut self, slice_refs: &[SliceRef]) {
        for slice_ref in slice_refs {
            *self.in_flight.entry(slice_ref.chunk.number).or_default() += 1;
        }
    }

    pub fn on_acknowledged(&mut self, slice_refs: &[SliceRef]) {
        for slice_ref in slice_refs {
            self.acknowledged += slice_ref.extent.size() as u64;
            if let Some(slices @ 2..) = self.in_flight.remove(&slice_ref.chunk.number) {
                self.in_flight.insert(slice_ref.chunk.number, slices - 1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use eoj_protocol::chunk::{ChunkSize, Layout};
    use eoj_protocol::limits::MIB;

    use super::super::schedule::Schedule;
    use super::*;

    #[test]
    fn a_chunk_is_on_its_way_until_its_last_slice_is_acknowledged() {
        let (layout, mut schedule) = (Layout::new(ChunkSize::DEFAULT, vec![MIB]).unwrap(), Schedule::default());
        schedule.add(0..1);
        let batches = [(); 4].map(|()| schedule.next_batch(&layout, |slice| slice.extent.size()));
        let mut progress = Progress::default();
        batches.iter().for_each(|batch| progress.on_sent(batch));
        assert_eq!(progress.at_receiver(), 0);
        batches[1..].iter().for_each(|batch| progress.on_acknowledged(batch));
        assert_eq!((progress.at_receiver(), progress.chunks_in_flight().count()), (MIB / 4 * 3, 1));
        progress.on_acknowledged(&batches[0]);
        assert_eq!((progress.at_receiver(), progress.chunks_in_flight().count()), (MIB, 0));
    }

    #[test]
    fn what_is_held_is_done_once_it_is_hashed_unless_it_is_asked_for() {
        let mut progress = Progress::new(300, 200);
        assert_eq!((progress.at_receiver(), progress.done()), (300, 100));
        progress.on_hashed(200);
        progress.on_missing(50);
        assert_eq!((progress.at_receiver(), progress.done()), (250, 250));
    }
}
