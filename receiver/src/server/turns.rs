//! Has a crowd of senders take turns, while together they send more than the socket can hold or the workers can store.
//!
//! Hundreds of flows at once each get a few packets or one batch at a time, which costs both ends several times the work
//! for each byte. A few at a time keep to large sends. While the receiver keeps up, nobody waits.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use eoj_transport::ReceiveBuffer;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::memory::CreditPool;

/// For this long, a connection's credit is renewed. It ends by the clock, so a sender that is paused holds up nobody.
const TURN: Duration = Duration::from_millis(500);
/// On a long link it is longer by this many round trips, in which the rate can climb.
const ROUND_TRIPS: u32 = 8;
const FEWEST_AT_ONCE: u32 = 16;
/// With room for more than this, turns are no longer taken.
const MOST_AT_ONCE: u32 = 512;
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);

pub struct Turns {
    credit: Arc<CreditPool>,
    bottleneck: Bottleneck,
    limit: Mutex<Limit>,
    /// Held by the connection whose turn is next. The others queue for it.
    next: tokio::sync::Mutex<()>,
    running: AtomicU32,
    ended: Notify,
}

/// What a crowd takes turns at.
pub enum Bottleneck {
    /// The one that all QUIC connections share.
    Socket(Weak<ReceiveBuffer>),
    /// For TCP, over which the near senders of a crowd come.
    Workers,
}

/// It keeps another from beginning. Drop it at `makes_way`, or when its connection ends.
pub struct Turn<'a> {
    turns: &'a Turns,
    pub makes_way: Instant,
    /// Until then the connection's credit is renewed.
    pub ends: Instant,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.turns.running.fetch_sub(1, Relaxed);
        self.turns.ended.notify_one();
    }
}

/// How many connections may have a turn at once.
struct Limit {
    at_once: u32,
    looked: Instant,
    drops: u32,
    /// Batches that have been stored since then, and those of them that had to queue for the workers.
    stored: u32,
    queued: u32,
}

impl Turns {
    pub fn new(credit: Arc<CreditPool>, bottleneck: Bottleneck) -> Self {
        let limit = Mutex::new(Limit::new(MOST_AT_ONCE, Instant::now(), 0));
        Self { credit, bottleneck, limit, next: Default::default(), running: 0.into(), ended: Notify::new() }
    }

    /// Call it for each batch that has been stored. It says whether its connection needs a turn to get more credit.
    pub fn after_batch(&self, has_queued: bool, has_used_all_credit: bool) -> bool {
        let adds_to_load = match self.bottleneck {
            Bottleneck::Socket(_) => true,
            Bottleneck::Workers => {
                self.limit.lock().count_batch(has_queued);
                // A slow sender could not make up for its wait, and one to another volume has no part in this.
                has_queued && has_used_all_credit
            }
        };
        self.at_once() < self.connections() && adds_to_load
    }

    /// Returns when the turn begins.
    pub async fn wait(&self, min_rtt: Duration) -> Turn<'_> {
        let _paused = self.credit.pause();
        let _next = self.next.lock().await;
        while self.running.load(Relaxed) >= self.at_once() {
            _ = timeout(BETWEEN_LOOKS, self.ended.notified()).await;
        }
        self.running.fetch_add(1, Relaxed);
        let makes_way = Instant::now() + TURN;
        Turn { turns: self, makes_way, ends: makes_way + min_rtt * ROUND_TRIPS }
    }

    fn connections(&self) -> u32 {
        (self.credit.connections() as u32).min(MOST_AT_ONCE)
    }

    fn at_once(&self) -> u32 {
        let (now, mut limit) = (Instant::now(), self.limit.lock());
        if now - limit.looked >= BETWEEN_LOOKS {
            let drops = match &self.bottleneck {
                Bottleneck::Socket(buffer) => buffer.upgrade().map_or(0, |buffer| buffer.dropped_packets()),
                Bottleneck::Workers => 0,
            };
            limit.adjust(now, drops, self.connections());
        }
        limit.at_once
    }
}

impl Limit {
    fn new(at_once: u32, looked: Instant, drops: u32) -> Self {
        Self { at_once: at_once.clamp(FEWEST_AT_ONCE, MOST_AT_ONCE), looked, drops, stored: 0, queued: 0 }
    }

    fn count_batch(&mut self, has_queued: bool) {
        self.stored += 1;
        self.queued += u32::from(has_queued);
    }

    /// `drops` is the socket's count so far.
    fn adjust(&mut self, now: Instant, drops: u32, connections: u32) {
        let keeps_up = drops == self.drops && self.queued <= self.stored / 4;
        let at_once = if keeps_up { self.at_once + self.at_once / 8 } else { self.at_once.min(connections) / 2 };
        *self = Self::new(at_once, now, drops);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::{FutureExt, join_all};
    use tokio::time::advance;

    use super::*;

    #[test]
    fn fewer_send_at_once_while_the_socket_overflows_and_all_do_once_it_has_stopped() {
        let now = Instant::now();
        let mut limit = Limit::new(MOST_AT_ONCE, now, 0);
        let mut after = |drops| {
            limit.adjust(now, drops, 200);
            limit.at_once
        };
        assert_eq!([0, 1, 2, 3, 4, 5, 6, 6].map(&mut after), [MOST_AT_ONCE, 100, 50, 25, 16, 16, 16, 18]);
        assert_eq!([6; 40].map(&mut after)[39], MOST_AT_ONCE);
    }

    #[tokio::test(start_paused = true)]
    async fn only_those_that_keep_the_workers_behind_wait_and_a_turn_that_ends_lets_the_next_begin() {
        let credit = Arc::new(CreditPool::new(1 << 30));
        let share = credit.share();
        let _connections = join_all((0..2 * FEWEST_AT_ONCE).map(|_| credit.admit(&share))).await;
        let turns = Turns::new(credit.clone(), Bottleneck::Workers);
        assert!(!turns.after_batch(true, true));
        advance(BETWEEN_LOOKS).await;
        assert!(turns.after_batch(true, true) && !turns.after_batch(true, false) && !turns.after_batch(false, true));

        let mut running = join_all((0..FEWEST_AT_ONCE).map(|_| turns.wait(Duration::ZERO))).await;
        let mut next = Box::pin(turns.wait(Duration::ZERO));
        assert!((&mut next).now_or_never().is_none());
        running.pop();
        assert!(next.now_or_never().is_some());

        for _ in 0..10 {
            advance(BETWEEN_LOOKS).await;
            turns.after_batch(false, true);
        }
        assert!(!turns.after_batch(true, true));
    }
}
