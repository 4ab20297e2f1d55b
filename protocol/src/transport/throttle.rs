use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Holds a flow of bytes to a rate.
#[derive(Debug)]
pub struct Throttle {
    bytes_per_second: AtomicU64,
    /// When the bytes so far will have been paid for.
    paid_at: Mutex<Instant>,
}

impl Throttle {
    /// Unused time is kept up to this, so that a late timer does not lower the rate.
    const CREDIT: Duration = Duration::from_millis(20);

    pub fn new(bytes_per_second: u64) -> Self {
        Self { bytes_per_second: bytes_per_second.max(1).into(), paid_at: Mutex::new(Instant::now()) }
    }

    pub fn bytes_per_second(&self) -> u64 {
        self.bytes_per_second.load(Relaxed)
    }

    pub fn set_bytes_per_second(&self, rate: u64) {
        self.bytes_per_second.store(rate.max(1), Relaxed);
    }

    /// When more may go, if not now.
    pub fn blocked_until(&self) -> Option<Instant> {
        Some(*self.paid_at.lock()).filter(|&at| at > Instant::now())
    }

    /// Counts bytes, and returns when they will have been paid for.
    pub fn spend(&self, bytes: usize) -> Instant {
        let now = Instant::now();
        let mut paid_at = self.paid_at.lock();
        *paid_at = now.checked_sub(Self::CREDIT).unwrap_or(now).max(*paid_at);
        *paid_at += Duration::from_secs_f64(bytes as f64 / self.bytes_per_second() as f64);
        *paid_at
    }
}
