//! What a connection knows of its path, and of the bytes on it.

use std::time::Duration;

/// A little under the least that a full link has, unless its queue is too short for that.
const QUEUE_DELAY: Duration = Duration::from_millis(5);

/// It goes with a batch, and is dropped when the peer has acknowledged all of that. A connection that has been lost
/// keeps it for as long as anyone has the connection.
pub type AckGuard = Box<dyn Send>;

#[derive(Debug, Clone, Copy, Default)]
pub struct Traffic {
    pub rtt: Duration,
    pub min_rtt: Duration,
    /// Whether packets wait in a queue on the way, or have lately overflowed one.
    pub is_link_full: bool,
    /// The bytes that can be on their way at once. For TCP, those that are.
    pub window: u64,
    /// Bytes of batches that the connection has taken, whether it has sent them or not.
    pub unacknowledged: u64,
    /// It goes up whenever anything comes from the peer.
    pub arrivals: u64,
    /// The share of packets that were lost.
    pub loss: f64,
    /// The largest packet that the path is known to take, with its headers.
    pub mtu: u16,
    /// The share of the bytes that [`Usage`] counts that are data.
    pub data_share: f64,
}

/// Bytes that a sender's connection has carried so far, on its present path.
#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    pub acked: u64,
    /// Those that were acknowledged while more waited to be sent.
    pub acked_with_backlog: u64,
    /// Those that had waited in a queue on the way.
    pub acked_from_queue: u64,
    pub lost: u64,
}

impl Usage {
    pub(crate) fn on_ack(&mut self, bytes: u64, has_backlog: bool, queue_delay: Duration) {
        self.acked += bytes;
        self.acked_with_backlog += if has_backlog { bytes } else { 0 };
        self.acked_from_queue += if queue_delay > QUEUE_DELAY { bytes } else { 0 };
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            acked: self.acked.saturating_sub(earlier.acked),
            acked_with_backlog: self.acked_with_backlog.saturating_sub(earlier.acked_with_backlog),
            acked_from_queue: self.acked_from_queue.saturating_sub(earlier.acked_from_queue),
            lost: self.lost.saturating_sub(earlier.lost),
        }
    }
}

impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, one| Self {
            acked: sum.acked + one.acked,
            acked_with_backlog: sum.acked_with_backlog + one.acked_with_backlog,
            acked_from_queue: sum.acked_from_queue + one.acked_from_queue,
            lost: sum.lost + one.lost,
        })
    }
}
