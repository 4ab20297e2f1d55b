//! Plugs our controller into quinn.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quinn_proto::RttEstimator;

use super::alarm::Alarm;
use crate::congestion::{Ack, Bytes, Controller, Priority};

pub struct Factory {
    pub priority: Priority,
    pub connections: u16,
    pub alarm: Arc<Alarm>,
}

impl quinn::congestion::ControllerFactory for Factory {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn quinn::congestion::Controller> {
        let controller = Controller::new(now, Bytes(mtu.into()), self.priority, self.connections);
        Box::new(Adapter {
            initial_window: controller.window(|| now).0,
            controller,
            alarm: self.alarm.clone(),
            acked: None,
        })
    }
}

#[derive(Clone)]
struct Adapter {
    controller: Controller,
    alarm: Arc<Alarm>,
    initial_window: u64,
    acked: Option<Acked>,
}

/// quinn reports an acknowledgement packet by packet. These are the packets so far.
#[derive(Clone, Copy)]
struct Acked {
    newest: Instant,
    packets: u32,
    bytes: u64,
    total_rtt: Duration,
    path_rtt: Duration,
}

impl quinn::congestion::Controller for Adapter {
    fn on_sent(&mut self, now: Instant, bytes: u64, _last_packet_number: u64) {
        self.controller.on_sent(now, Bytes(bytes));
        if let Some(at) = self.controller.wake_up() {
            self.alarm.set(at);
        }
    }

    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, _app_limited: bool, rtt: &RttEstimator) {
        self.controller.on_packet_acked(now, sent);
        let acked = self.acked.get_or_insert(Acked {
            newest: sent,
            packets: 0,
            bytes: 0,
            total_rtt: Duration::ZERO,
            path_rtt: rtt.get(),
        });
        acked.newest = acked.newest.max(sent);
        acked.packets += 1;
        acked.bytes += bytes;
        acked.total_rtt += now.saturating_duration_since(sent);
    }

    fn on_end_acks(&mut self, now: Instant, in_flight: u64, app_limited: bool, _largest: Option<u64>) {
        let Some(acked) = self.acked.take() else { return };
        self.controller.on_ack(Ack {
            now,
            sent: acked.newest,
            bytes: Bytes(acked.bytes),
            mean_rtt: acked.total_rtt / acked.packets,
            path_rtt: acked.path_rtt,
            in_flight: Bytes(in_flight + acked.bytes),
            is_app_limited: app_limited,
        });
    }

    // Persistent congestion is an outage, which the controller sees for itself as a silence.
    fn on_congestion_event(&mut self, _now: Instant, sent: Instant, _is_persistent: bool, lost_bytes: u64) {
        if lost_bytes == 0 {
            self.controller.on_ecn_mark();
        } else {
            self.controller.on_loss(sent, Bytes(lost_bytes));
        }
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.controller.set_packet_size(Bytes(mtu.into()));
    }

    fn window(&self) -> u64 {
        self.controller.window(self.alarm.clock).0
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
