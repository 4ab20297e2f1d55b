use std::num::NonZeroU64;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use eoj_protocol::types::{TimeOfDay, Timetable};
use parking_lot::Mutex;
use tokio::time::Instant;

/// Holds a flow of bytes to a rate. With no limit and no timetable it takes no lock and reads no clock.
#[derive(Debug)]
pub struct Throttle {
    /// Zero for no limit.
    bytes_per_second: AtomicU64,
    /// When the bytes so far will have been paid for.
    paid_at: Mutex<Instant>,
    has_timetable: AtomicBool,
    /// With when it is next to be looked at.
    timetable: Mutex<Option<(Timetable, Instant)>>,
}

impl Throttle {
    /// Unused time is kept up to this, so that a late timer does not lower the rate.
    const CREDIT: Duration = Duration::from_millis(20);

    pub fn new(limit: Option<NonZeroU64>) -> Self {
        Self {
            bytes_per_second: limit.map_or(0, NonZeroU64::get).into(),
            paid_at: Mutex::new(Instant::now()),
            has_timetable: false.into(),
            timetable: Mutex::default(),
        }
    }

    /// A timetable takes the place of `limit`. It is in local time.
    pub fn with_timetable(limit: Option<NonZeroU64>, timetable: Option<&Timetable>) -> Self {
        let throttle = Self::default();
        throttle.set_limit(limit, timetable);
        throttle
    }

    /// In bytes a second.
    pub fn limit(&self) -> Option<u64> {
        if self.has_timetable.load(Relaxed) {
            self.follow_timetable();
        }
        Some(self.bytes_per_second.load(Relaxed)).filter(|&limit| limit > 0)
    }

    pub fn set_limit(&self, limit: Option<NonZeroU64>, timetable: Option<&Timetable>) {
        let mut kept = self.timetable.lock();
        *kept = timetable.map(|timetable| (timetable.clone(), Instant::now()));
        self.has_timetable.store(kept.is_some(), Relaxed);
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

    /// It reads the time of day every second, and waits for no change, since the clock or its zone may be set.
    fn follow_timetable(&self) {
        let Some((timetable, next_look)) = &mut *self.timetable.lock() else { return };
        if Instant::now() >= *next_look {
            *next_look = Instant::now() + Duration::from_secs(1);
            let now = jiff::ZonedDateTime::now();
            let time = TimeOfDay { hour: now.hour() as u8, minute: now.minute() as u8 };
            let limit = timetable.limit_at(now.weekday().to_monday_zero_offset() as u8, time);
            self.bytes_per_second.store(limit.map_or(0, NonZeroU64::get), Relaxed);
        }
    }
}

impl Default for Throttle {
    fn default() -> Self {
        Self::new(None)
    }
}
