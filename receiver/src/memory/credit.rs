//! The memory for batches, counted in slots that hold one each.
//!
//! A connection may open as many batch streams as it has slots. So every batch that arrives has its
//! buffer already, and data never waits in QUIC, or blocks a control message, for want of memory.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use eoj_protocol::limits::MAX_BATCH;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

pub struct BatchCredit {
    total: u32,
    free: Semaphore,
    /// Connections that have no slot yet, for want of a free one.
    waiting: AtomicU32,
    /// Those that have a slot or wait for one.
    connections: AtomicU32,
}

/// The most that one partner may hold. Credit cannot be taken back, so some must stay out of its reach.
pub struct CreditShare {
    slots: Semaphore,
    connections: Semaphore,
}

/// One connection's slots, given back when dropped.
pub struct ConnectionCredit<'a> {
    slots: &'a BatchCredit,
    share: &'a CreditShare,
    _connection: Option<SemaphorePermit<'a>>,
    count: u32,
    /// When the batches of the last round trip finished.
    recent: VecDeque<Instant>,
}

/// Is in a count for as long as it lasts.
struct Counted<'a>(&'a AtomicU32);

impl<'a> Counted<'a> {
    fn new(count: &'a AtomicU32) -> Self {
        count.fetch_add(1, Relaxed);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Enough to start with, and to fill a short link.
const BASE: u32 = 32;
/// Slots for each batch that finishes in a round trip. Under loss most batches take several, and
/// a rate that is still climbing needs credit a round trip ahead.
const HEADROOM: u32 = 5;

impl BatchCredit {
    pub fn new(bytes: u64) -> Self {
        let total = (bytes / MAX_BATCH as u64).clamp(1, 1 << 16) as u32;
        Self { total, free: Semaphore::new(total as usize), waiting: 0.into(), connections: 0.into() }
    }

    pub fn total(&self) -> u32 {
        self.total
    }

    pub fn is_idle(&self) -> bool {
        self.connections() == 0
    }

    /// Whether a connection waits for others to give slots back.
    pub fn is_wanted(&self) -> bool {
        self.waiting.load(Relaxed) > 0
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Relaxed) as usize
    }

    pub fn share(&self) -> CreditShare {
        let total = self.total as usize;
        CreditShare { slots: Semaphore::new((total * 7).div_ceil(8)), connections: Semaphore::new(total.div_ceil(4)) }
    }

    /// Waits in line for a first slot.
    pub async fn admit<'a>(&'a self, share: &'a CreditShare) -> ConnectionCredit<'a> {
        let connection = share.connections.acquire().await.ok();
        self.connections.fetch_add(1, Relaxed);
        let mut credit =
            ConnectionCredit { slots: self, share, _connection: connection, count: 0, recent: VecDeque::new() };
        let own = share.slots.acquire().await;
        let _waiting = Counted::new(&self.waiting);
        if let (Ok(own), Ok(shared)) = (own, self.free.acquire().await) {
            credit.keep([own, shared]);
        }
        credit
    }
}

impl ConnectionCredit<'_> {
    /// The slots to start with. A connection that stays idle keeps them, so half of all are left for newcomers.
    pub fn start(&mut self, most: u32) -> u32 {
        let spare = (self.slots.free.available_permits() as u32).saturating_sub(self.slots.total / 2);
        self.grow_to(BASE.min(most).min(spare / 4));
        self.count
    }

    /// Call it when a batch is done, before its stream is. Returns the slots that the connection has now.
    pub fn finish_batch(&mut self, now: Instant, rtt: Duration, most: u32) -> u32 {
        self.recent.push_back(now);
        while self.recent.front().is_some_and(|&at| now - at > rtt) {
            self.recent.pop_front();
        }
        // Some are kept back, so that a newcomer has a slot at once.
        let fair = (self.slots.total * 7 / 8 / self.slots.connections.load(Relaxed).max(1)).min(most).max(1);
        let needed = BASE + HEADROOM * self.recent.len() as u32;
        if self.count > fair.min(2 * needed) {
            // Only this batch's slot is known to be unused.
            self.give_back(1);
        } else {
            self.grow_to(needed.min(fair));
        }
        self.count
    }

    fn grow_to(&mut self, wanted: u32) {
        let (own, shared) = (&self.share.slots, &self.slots.free);
        let more =
            wanted.saturating_sub(self.count).min(own.available_permits().min(shared.available_permits()) as u32);
        if let (Ok(own), Ok(shared)) = (own.try_acquire_many(more), shared.try_acquire_many(more)) {
            self.keep([own, shared]);
        }
    }

    fn keep(&mut self, permits: [SemaphorePermit; 2]) {
        self.count += permits[0].num_permits() as u32;
        permits.into_iter().for_each(SemaphorePermit::forget);
    }

    fn give_back(&mut self, count: u32) {
        self.count -= count;
        self.share.slots.add_permits(count as usize);
        self.slots.free.add_permits(count as usize);
    }
}

impl Drop for ConnectionCredit<'_> {
    fn drop(&mut self) {
        self.give_back(self.count);
        self.slots.connections.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_busy_connection_grows_and_then_makes_room_for_another() {
        let slots = BatchCredit::new(400 * MAX_BATCH as u64);
        let (now, rtt) = (Instant::now(), Duration::from_millis(100));
        let settle = |credit: &mut ConnectionCredit| (0..400).map(|_| credit.finish_batch(now, rtt, u32::MAX)).last();
        let shares = [slots.share(), slots.share()];
        let mut first = slots.admit(&shares[0]).await;
        assert_eq!((first.start(u32::MAX), settle(&mut first)), (BASE, Some(350)));
        let mut second = slots.admit(&shares[1]).await;
        assert_eq!((settle(&mut first), settle(&mut second)), (Some(175), Some(175)));
        drop((first, second));
        assert!(slots.is_idle() && slots.free.available_permits() == 400);
    }
}
