//! Has a crowd of senders take turns, while together they send more than the socket can hold.
//!
//! Hundreds of flows that share one socket each get a few packets at a time, which costs both ends several times the
//! work for each byte. A few at a time keep to large sends. While nothing overflows, nobody waits.

use std::sync::{Arc, Weak};
use std::time::Duration;

use eoj_transport::ReceiveBuffer;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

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
    receive_buffer: Weak<ReceiveBuffer>,
    limit: Mutex<Limit>,
    /// Held by the connection whose turn is next. The others queue for it.
    next: tokio::sync::Mutex<()>,
}

/// How many connections may have a turn at once.
struct Limit {
    at_once: u32,
    looked: Instant,
    drops: u32,
}

impl Turns {
    pub fn new(credit: Arc<CreditPool>, receive_buffer: &Arc<ReceiveBuffer>) -> Self {
        let limit = Mutex::new(Limit { at_once: MOST_AT_ONCE, looked: Instant::now(), drops: 0 });
        Self { credit, receive_buffer: Arc::downgrade(receive_buffer), limit, next: Default::default() }
    }

    /// Whether a connection must [`wait`](Self::wait) before it gets more credit.
    pub fn are_taken(&self) -> bool {
        self.at_once() < self.connections()
    }

    /// Returns when the turn begins, with when it ends.
    pub async fn wait(&self, min_rtt: Duration) -> Instant {
        let _next = self.next.lock().await;
        if self.are_taken() {
            sleep(TURN / self.at_once()).await;
        }
        Instant::now() + TURN + min_rtt * ROUND_TRIPS
    }

    fn connections(&self) -> u32 {
        (self.credit.connections() as u32).min(MOST_AT_ONCE)
    }

    fn at_once(&self) -> u32 {
        let (now, mut limit) = (Instant::now(), self.limit.lock());
        if now - limit.looked >= BETWEEN_LOOKS {
            let drops = self.receive_buffer.upgrade().map_or(0, |buffer| buffer.dropped_packets());
            limit.adjust(now, drops, self.connections());
        }
        limit.at_once
    }
}

impl Limit {
    /// `drops` is the socket's count so far.
    fn adjust(&mut self, now: Instant, drops: u32, connections: u32) {
        let wanted =
            if drops == self.drops { self.at_once + self.at_once / 8 } else { self.at_once.min(connections) / 2 };
        *self = Self { at_once: wanted.clamp(FEWEST_AT_ONCE, MOST_AT_ONCE), looked: now, drops };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fewer_send_at_once_while_the_socket_overflows_and_all_do_once_it_has_stopped() {
        let now = Instant::now();
        let mut limit = Limit { at_once: MOST_AT_ONCE, looked: now, drops: 0 };
        let mut after = |drops| {
            limit.adjust(now, drops, 200);
            limit.at_once
        };
        assert_eq!([0, 1, 2, 3, 4, 5, 6, 6].map(&mut after), [MOST_AT_ONCE, 100, 50, 25, 16, 16, 16, 18]);
        assert_eq!([6; 40].map(&mut after)[39], MOST_AT_ONCE);
    }
}
