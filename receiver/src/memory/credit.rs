//! The memory for what a sender may send unasked, counted in slots that each hold a batch.
//!
//! A connection may open as many batch streams as it has slots for. So every batch that arrives has its
//! buffer already, and data never waits in the transport, or blocks a control message, for want of memory. Offers do wait
//! there for their turn, so any more than one need slots too.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use eoj_protocol::limits::MAX_BATCH;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

pub struct CreditPool {
    total: u32,
    free: Semaphore,
    /// Connections that have no slot yet, for want of a free one.
    waiting: AtomicU32,
    /// Those that have a slot or wait for one.
    connections: AtomicU32,
    /// Those of them that wait for a turn, and need only one slot meanwhile.
    paused: AtomicU32,
}

/// The most that one partner may hold. Credit cannot be taken back, so some must stay out of its reach.
pub struct CreditShare {
    slots: Semaphore,
    connections: Semaphore,
}

/// A connection that has been admitted.
pub struct ConnectionCredit<'a> {
    pub batches: StreamCredit<'a>,
    pub offers: StreamCredit<'a>,
    _permit: Option<SemaphorePermit<'a>>,
    _counted: Counted<'a>,
}

/// A connection's slots for one kind of stream, given back when dropped.
pub struct StreamCredit<'a> {
    slots: &'a CreditPool,
    share: &'a CreditShare,
    kind: Kind,
    count: u32,
    /// When each stream of the last round trip was done with its slot, and the slots that it calls for.
    recent: VecDeque<(Instant, u32)>,
    /// The sum of those.
    demand: u32,
}

struct Kind {
    /// Slots to start with.
    start: u32,
    /// Slots that it needs beyond its demand.
    base: u32,
    /// It gets at most the connection's fair number of slots, divided by this.
    divisor: u32,
    least: u32,
}

/// The base fills a short link.
const BATCHES: Kind = Kind { start: 32, base: 32, divisor: 1, least: 1 };
const OFFERS: Kind = Kind { start: 16, base: 0, divisor: 2, least: 0 };

/// What a stream that is done with its slot says of the slots that its connection needs.
pub struct Renewal {
    pub now: Instant,
    pub rtt: Duration,
    /// For a round trip from now, the connection should have this many more.
    pub headroom: u32,
    /// Those that it has for the other kind of stream, which come out of the same fair number.
    pub other_slots: u32,
    pub most: u32,
}

/// Is in a count for as long as it lasts.
pub struct Counted<'a>(&'a AtomicU32);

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

impl CreditPool {
    pub fn new(bytes: u64) -> Self {
        let total = (bytes / MAX_BATCH as u64).clamp(1, 1 << 16) as u32;
        Self { total, free: Semaphore::new(total as usize), waiting: 0.into(), connections: 0.into(), paused: 0.into() }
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

    /// Until this is dropped, the other connections divide one's share among them.
    pub fn pause(&self) -> Counted<'_> {
        Counted::new(&self.paused)
    }

    /// The slots that one connection may have. Some are kept back, so that a newcomer has one at once.
    fn fair_share(&self) -> u32 {
        let (connections, paused) = (self.connections.load(Relaxed), self.paused.load(Relaxed));
        (self.total * 7 / 8).saturating_sub(paused) / connections.saturating_sub(paused).max(1)
    }

    pub fn share(&self) -> CreditShare {
        let total = self.total as usize;
        CreditShare { slots: Semaphore::new((total * 7).div_ceil(8)), connections: Semaphore::new(total.div_ceil(4)) }
    }

    /// Waits in line for a first slot.
    pub async fn admit<'a>(&'a self, share: &'a CreditShare) -> ConnectionCredit<'a> {
        let permit = share.connections.acquire().await.ok();
        let empty = |kind| StreamCredit { slots: self, share, kind, count: 0, recent: VecDeque::new(), demand: 0 };
        let mut credit = ConnectionCredit {
            batches: empty(BATCHES),
            offers: empty(OFFERS),
            _permit: permit,
            _counted: Counted::new(&self.connections),
        };
        let own = share.slots.acquire().await;
        let _waiting = Counted::new(&self.waiting);
        if let (Ok(own), Ok(shared)) = (own, self.free.acquire().await) {
            credit.batches.keep([own, shared]);
        }
        credit
    }
}

impl StreamCredit<'_> {
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Takes the slots to start with. A connection that stays idle keeps them, so half of all are left for newcomers.
    pub fn start(&mut self, most: u32) {
        let spare = (self.slots.free.available_permits() as u32).saturating_sub(self.slots.total / 2);
        self.grow_to(self.kind.start.min(most).min(spare / 4));
    }

    /// Call it when a stream is done with its slot, before the sender can hear of that.
    pub fn renew(&mut self, Renewal { now, rtt, headroom, other_slots, most }: Renewal) {
        self.recent.push_back((now, headroom));
        self.demand += headroom;
        while let Some((_, expired)) = self.recent.pop_front_if(|(at, _)| now - *at > rtt) {
            self.demand -= expired;
        }
        let fair = self.slots.fair_share();
        let left = fair.saturating_sub(other_slots).max(fair / 3);
        let most = (fair / self.kind.divisor).min(left).min(most).max(self.kind.least);
        let needed = self.kind.base + self.demand;
        let is_wanted = self.count > self.kind.least && self.slots.is_wanted();
        if is_wanted || self.count > most.min((2 * needed).max(self.kind.start)) {
            // Only this stream's slot is known to be unused.
            self.give_back(1);
        } else {
            self.grow_to(needed.min(most));
        }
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

impl Drop for StreamCredit<'_> {
    fn drop(&mut self) {
        self.give_back(self.count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_busy_connection_grows_and_then_makes_room_for_another() {
        let slots = CreditPool::new(400 * MAX_BATCH as u64);
        let (now, rtt) = (Instant::now(), Duration::from_millis(100));
        let settle = |credit: &mut StreamCredit, other_slots| {
            for _ in 0..400 {
                credit.renew(Renewal { now, rtt, headroom: 5, other_slots, most: u32::MAX });
            }
            credit.count()
        };
        let shares = [slots.share(), slots.share()];
        let mut first = slots.admit(&shares[0]).await;
        first.batches.start(u32::MAX);
        assert_eq!((first.batches.count(), settle(&mut first.batches, 0)), (BATCHES.start, 350));
        let mut second = slots.admit(&shares[1]).await;
        assert_eq!((settle(&mut first.batches, 0), settle(&mut second.batches, 0)), (175, 175));
        let paused = slots.pause();
        second.batches.give_back(174);
        assert_eq!(settle(&mut first.batches, 0), 349);
        drop(paused);
        assert_eq!((settle(&mut first.batches, 0), settle(&mut second.batches, 0)), (175, 175));
        assert_eq!((settle(&mut first.offers, 175), settle(&mut first.batches, 58)), (50, 117));
        drop((first, second));
        assert!(slots.is_idle() && slots.free.available_permits() == 400);
    }
}
