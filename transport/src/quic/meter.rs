//! Counts what a connection's congestion controller is told, whichever controller that is.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quinn::congestion::{Controller, ControllerFactory};
use quinn_proto::RttEstimator;

/// A little under the least that a full link has, unless its queue is too short for that.
const QUEUE_DELAY: Duration = Duration::from_millis(5);

/// Bytes of packets so far, on a connection's present path.
#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    pub acked: u64,
    /// Those that were acknowledged while the window was in use, and more waited to be sent.
    pub acked_with_backlog: u64,
    /// Those that had waited in a queue on the way.
    pub acked_from_queue: u64,
    pub lost: u64,
}

impl Usage {
    /// Of a sender's connection. A receiver's are not metered.
    pub(super) fn of(connection: &quinn::Connection) -> Self {
        connection.congestion_state().into_any().downcast::<Meter>().map(|meter| meter.usage).unwrap_or_default()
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

pub struct Metered(pub Arc<dyn ControllerFactory + Send + Sync>);

impl ControllerFactory for Metered {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        Box::new(Meter { inner: self.0.clone().build(now, mtu), usage: Usage::default() })
    }
}

struct Meter {
    inner: Box<dyn Controller>,
    usage: Usage,
}

impl Controller for Meter {
    fn on_sent(&mut self, now: Instant, bytes: u64, last_packet_number: u64) {
        self.inner.on_sent(now, bytes, last_packet_number);
    }

    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, app_limited: bool, rtt: &RttEstimator) {
        self.usage.acked += bytes;
        self.usage.acked_with_backlog += if app_limited { 0 } else { bytes };
        self.usage.acked_from_queue += if rtt.get() > rtt.min() + QUEUE_DELAY { bytes } else { 0 };
        self.inner.on_ack(now, sent, bytes, app_limited, rtt);
    }

    fn on_end_acks(&mut self, now: Instant, in_flight: u64, app_limited: bool, largest: Option<u64>) {
        self.inner.on_end_acks(now, in_flight, app_limited, largest);
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, is_persistent: bool, lost_bytes: u64) {
        self.usage.lost += lost_bytes;
        self.inner.on_congestion_event(now, sent, is_persistent, lost_bytes);
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.inner.on_mtu_update(mtu);
    }

    fn window(&self) -> u64 {
        self.inner.window()
    }

    fn initial_window(&self) -> u64 {
        self.inner.initial_window()
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self { inner: self.inner.clone_box(), usage: self.usage })
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
