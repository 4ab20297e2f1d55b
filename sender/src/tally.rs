use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::Summary;

/// What a route has done so far.
#[derive(Default)]
pub struct Tally {
    summary: Mutex<Summary>,
    /// For the progress bar.
    bytes_done: AtomicU64,
    /// Goes up whenever the receiver shows that it has more than before.
    gains: AtomicU64,
}

impl Tally {
    pub fn count(&self, change: impl FnOnce(&mut Summary)) {
        change(&mut self.summary.lock());
    }

    pub fn summary(&self) -> Summary {
        self.summary.lock().clone()
    }

    pub fn add_done(&self, bytes: u64) {
        self.bytes_done.fetch_add(bytes, Relaxed);
    }

    pub fn bytes_done(&self) -> u64 {
        self.bytes_done.load(Relaxed)
    }

    pub fn note_gain(&self) {
        self.gains.fetch_add(1, Relaxed);
    }

    pub fn gains(&self) -> u64 {
        self.gains.load(Relaxed)
    }
}
