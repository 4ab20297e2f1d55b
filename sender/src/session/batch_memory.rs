//! The memory for a sender's batches, which all of its connections share.
//!
//! A connection whose reads hang, or whose partner gives no credit, keeps its batches for as long as that lasts. So none
//! may take all that is free, and none ever waits for a batch but its own.

use std::sync::Arc;

use eoj_protocol::limits::MAX_BATCH;
use parking_lot::Mutex;

/// A connection may have this many batches for each that is free, which is seven eighths of them if it is alone.
const TAKEN_FOR_EACH_FREE: usize = 7;

/// Counted in batches.
pub struct BatchMemory {
    total: usize,
    used: Mutex<Used>,
}

#[derive(Default, Clone, Copy)]
struct Used {
    taken: usize,
    reserved: usize,
}

/// Given back when dropped.
pub struct BatchPermit {
    memory: Arc<BatchMemory>,
    used: Used,
}

impl BatchMemory {
    pub fn new(bytes: u64) -> Arc<Self> {
        Arc::new(Self { total: (bytes / MAX_BATCH as u64).min(1 << 16) as usize, used: Mutex::default() })
    }

    /// One more, for a connection that has `own` already. Its first is never refused.
    pub fn try_take(self: &Arc<Self>, own: usize) -> Option<BatchPermit> {
        let mut used = self.used.lock();
        let usable = self.total.saturating_sub(used.reserved).max(self.total / 5);
        if own > 0 && own >= TAKEN_FOR_EACH_FREE * usable.saturating_sub(used.taken) {
            return None;
        }
        used.taken += 1;
        Some(BatchPermit { memory: self.clone(), used: Used { taken: 1, reserved: 0 } })
    }

    /// Sets so much aside for another use. A fifth is always left for batches.
    pub fn reserve(self: &Arc<Self>, bytes: u64) -> BatchPermit {
        let reserved = bytes.div_ceil(MAX_BATCH as u64) as usize;
        self.used.lock().reserved += reserved;
        BatchPermit { memory: self.clone(), used: Used { taken: 0, reserved } }
    }
}

impl Drop for BatchPermit {
    fn drop(&mut self) {
        let mut used = self.memory.used.lock();
        used.taken -= self.used.taken;
        used.reserved -= self.used.reserved;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BATCH: u64 = MAX_BATCH as u64;

    fn take_all(memory: &Arc<BatchMemory>) -> Vec<BatchPermit> {
        (0..).map_while(|own| memory.try_take(own)).collect()
    }

    #[test]
    fn connections_that_give_nothing_back_leave_some_for_each_next_one() {
        let memory = BatchMemory::new(640 * BATCH);
        let stuck = [(); 6].map(|()| take_all(&memory));
        assert_eq!(stuck.each_ref().map(Vec::len), [560, 70, 9, 1, 1, 1]);
        drop(stuck);
        assert_eq!(take_all(&memory).len(), 560);
    }

    #[test]
    fn reservations_leave_a_fifth() {
        let memory = BatchMemory::new(640 * BATCH);
        let some = memory.reserve(320 * BATCH);
        assert_eq!(take_all(&memory).len(), 280);
        let too_much = memory.reserve(1000 * BATCH);
        assert_eq!(take_all(&memory).len(), 112);
        drop((some, too_much));
        assert_eq!(take_all(&memory).len(), 560);
    }
}
