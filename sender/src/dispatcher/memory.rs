//! The memory of a dispatcher's open jobs.

use std::sync::Arc;

use eoj_disk::Buffers;
use eoj_protocol::limits::KIB;

use crate::budget::{BudgetShare, Charge};
use crate::job::ListBytes;
use crate::session::{BatchMemory, BatchPermit};

/// What an attempt takes beside its job's lists: its task, its pump and its streams.
const ATTEMPT_BYTES: u64 = 12 * KIB;
/// Sealing lists a job's files again: in the manifest, in the sealed record, and in the database's copies of that.
const GROWTH_IN_SEALING: u64 = 3;

pub struct JobMemory {
    share: Arc<BudgetShare>,
    batches: Arc<BatchMemory>,
    buffers: Buffers,
}

/// Given back when dropped.
pub struct JobCharge {
    _charge: Charge,
    _from_batches: Option<BatchPermit>,
}

impl JobMemory {
    pub fn new(share: Arc<BudgetShare>, batches: Arc<BatchMemory>, buffers: Buffers) -> Self {
        Self { share, batches, buffers }
    }

    pub fn has_room_for(&self, lists: ListBytes) -> bool {
        self.share.has_room_for(lists.total() + ATTEMPT_BYTES)
    }

    /// What a job's files need beyond the whole budget for jobs is kept from the batches.
    pub fn charge(&self, lists: ListBytes) -> JobCharge {
        let excess = (GROWTH_IN_SEALING * lists.of_files).saturating_sub(self.share.whole_budget());
        let mut from_batches = None;
        if excess > 0 {
            from_batches = Some(self.batches.reserve(excess));
            self.buffers.release_idle();
        }
        JobCharge { _charge: self.share.charge(lists.total() + ATTEMPT_BYTES), _from_batches: from_batches }
    }
}

#[cfg(test)]
mod tests {
    use eoj_protocol::limits::{MAX_BATCH, MIB};

    use super::*;
    use crate::budget::FairBudget;

    fn mebibytes_for_batches_beside(lists: ListBytes) -> u64 {
        let batches = BatchMemory::new(160 * MIB);
        let memory = JobMemory::new(FairBudget::new(32 * MIB).share(), batches.clone(), Buffers::default());
        let _charge = memory.charge(lists);
        let taken: Vec<_> = (0..).map_while(|own| batches.try_take(own)).collect();
        ((taken.len() * MAX_BATCH) as u64 + MIB / 2) / MIB
    }

    #[test]
    fn a_job_with_very_many_paths_leaves_less_for_batches_and_a_very_large_file_does_not() {
        assert_eq!(mebibytes_for_batches_beside(ListBytes { of_files: 10 * MIB, of_chunks: 0 }), 140);
        assert_eq!(mebibytes_for_batches_beside(ListBytes { of_files: KIB, of_chunks: 33 * MIB }), 140);
        assert_eq!(mebibytes_for_batches_beside(ListBytes { of_files: 32 * MIB, of_chunks: 0 }), 84);
        assert_eq!(mebibytes_for_batches_beside(ListBytes { of_files: 60 * MIB, of_chunks: 0 }), 28);
    }
}
