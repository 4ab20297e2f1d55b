//! Counts what a connection's congestion controller is told, whichever controller that is.

use std::any::Any;
use std::sync::Arc;
use std::time::Instant;

use quinn::congestion::{Controller, ControllerFactory};
use quinn_proto::RttEstimator;

use crate::Usage;

/// Of a sender's connection. A receiver's are not metered.
pub fn usage(connection: &quinn::Connection) -> Usage {
    connection.congestion_state().into_any().downcast::<Meter>().map(|meter| meter.usage).unwrap_or_default()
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
        self.usage.on_ack(bytes, !app_limited, rtt.get().saturating_sub(rtt.min()));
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
