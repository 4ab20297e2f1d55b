use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Holds a flow of bytes to a rate. With no limit it takes no lock and reads no clock.
#[derive(Debug)]
pub struct Throttle {
    /// Zero for no limit.
    bytes_per_second: AtomicU64,
    /// When the bytes so far will have been paid for.
    paid_at: Mutex<Instant>,
}

impl Throttle {
    /// Unused time is kept up to this, so that a late timer does not lower the rate.
    const CREDIT: Duration = Duration::from_millis(20);

    pub fn new(limit: Option<NonZeroU64>) -> Self {
        Self { bytes_per_second: limit.map_or(0, NonZeroU64::get).into(), paid_at: Mutex::new(Instant::now()) }
    }

    /// In bytes a second.
    pub fn limit(&self) -> Option<u64> {
        Some(self.bytes_per_second.load(Relaxed)).filter(|&limit| limit > 0)
    }

    pub fn set_limit(&self, limit: Option<NonZeroU64>) {
        self.bytes_per_second.store(limit.map_or(0, NonZeroU64::get), Relaxed);
    }

    /// When more may go, if not now.
    pub fn blocked_until(&self) -> Option<Instant> {
        self.limit().map(|_| *self.paid_at.lock()).filter(|&at| at > Instant::now())
    }

    /// Counts bytes, and returns when they will have been paid for.
    pub fn spend(&self, bytes: usize) -> Option<Instant> {
        let (limit, now) = (self.limit()?, Instant::now());
        let mut paid_at = self.paid_at.lock();
        *paid_at = now.checked_sub(Self::CREDIT).unwrap_or(now).max(*paid_at);
        *paid_at += Duration::from_secs_f64(bytes as f64 / limit as f64);
        Some(*paid_at)
    }
}

impl Default for Throttle {
    fn default() -> Self {
        Self::new(None)
    }
}
