//! Plugs our controller into quinn.

use std::any::Any;
use std::sync::Arc;
use std::time::Instant;

use quinn_proto::RttEstimator;

use crate::congestion::Controller;

pub struct Factory {
    pub connections: u16,
}

/// A connection's bytes so far, on its present path.
#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    pub acked: u64,
    /// Those that were acknowledged while more waited to be sent.
    pub acked_with_backlog: u64,
    pub lost: u64,
}

pub fn usage(connection: &quinn::Connection) -> Usage {
    // quinn's own controller does not say whether it had a backlog, and mostly it does.
    let stats = || connection.stats();
    let guess = |_| Usage {
        acked: stats().udp_tx.bytes,
        acked_with_backlog: stats().udp_tx.bytes,
        lost: stats().path.lost_bytes,
    };
    connection.congestion_state().into_any().downcast::<Adapter>().map_or_else(guess, |adapter| adapter.usage)
}

impl quinn::congestion::ControllerFactory for Factory {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn quinn::congestion::Controller> {
        let controller = Controller::new(now, mtu, self.connections);
        Box::new(Adapter { initial_window: controller.window(), controller, acked: None, usage: Usage::default() })
    }
}

#[derive(Clone)]
struct Adapter {
    controller: Controller,
    initial_window: u64,
    usage: Usage,
    /// quinn reports an acknowledgement packet by packet: the newest one's time, and the bytes so far.
    acked: Option<(Instant, u64)>,
}

impl quinn::congestion::Controller for Adapter {
    fn on_ack(&mut self, _now: Instant, sent: Instant, bytes: u64, _app_limited: bool, _rtt: &RttEstimator) {
        let (newest, total) = self.acked.unwrap_or((sent, 0));
        self.acked = Some((newest.max(sent), total + bytes));
    }

    fn on_end_acks(&mut self, now: Instant, in_flight: u64, app_limited: bool, _largest: Option<u64>) {
        if let Some((sent, bytes)) = self.acked.take() {
            self.usage.acked += bytes;
            self.usage.acked_with_backlog += if app_limited { 0 } else { bytes };
            self.controller.on_acked(now, sent, bytes, in_flight);
        }
    }

    // An ECN mark comes with no lost bytes. A router marks only when it has a queue, which we see as delay.
    fn on_congestion_event(&mut self, now: Instant, _sent: Instant, is_persistent: bool, lost_bytes: u64) {
        self.usage.lost += lost_bytes;
        if is_persistent { self.controller.on_outage(now) } else { self.controller.on_lost(lost_bytes) }
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.controller.set_packet_size(mtu);
    }

    fn window(&self) -> u64 {
        self.controller.window()
    }

    fn initial_window(&self) -> u64 {
        self.initial_window
    }

    fn clone_box(&self) -> Box<dyn quinn::congestion::Controller> {
        Box::new(self.clone())
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
