use std::time::{Duration, Instant};

use super::parameters::{ACK_DELAY, LOSS_EVIDENCE, TIMER_NOISE};
use super::{Bandwidth, Bytes};

/// One acknowledgement.
#[derive(Debug, Clone, Copy)]
pub struct Ack {
    pub now: Instant,
    /// When the newest of its packets was sent.
    pub sent: Instant,
    pub bytes: Bytes,
    /// How long its packets were in flight on average, with their wait for the acknowledgement.
    pub mean_rtt: Duration,
    /// QUIC's smoothed round trip, which leaves that wait out.
    pub path_rtt: Duration,
    /// What was in flight before it came.
    pub in_flight: Bytes,
    /// Whether the sender had run out of data.
    pub is_app_limited: bool,
}

impl Ack {
    pub fn rtt(&self) -> Duration {
        self.now.saturating_duration_since(self.sent)
    }
}

/// What the acknowledgements after `first`, up to `last`, have shown.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub first: Ack,
    pub last: Ack,
    pub acked: Bytes,
    pub lost: Bytes,
    /// How many unbroken runs those were lost in.
    pub loss_runs: u32,
    /// Whether a router marked a packet for ECN.
    pub is_marked: bool,
    /// The most that the round trip rose from one acknowledgement to the next.
    pub max_rtt_step: Duration,
    pub max_in_flight: Bytes,
    app_limited: Bytes,
    mean_rtt: Duration,
    mean_path_rtt: Duration,
}

impl Sample {
    pub fn after(ack: Ack) -> Self {
        Self {
            first: ack,
            last: ack,
            acked: Bytes::ZERO,
            lost: Bytes::ZERO,
            loss_runs: 0,
            is_marked: false,
            max_rtt_step: Duration::ZERO,
            max_in_flight: Bytes::ZERO,
            app_limited: Bytes::ZERO,
            mean_rtt: ack.mean_rtt,
            mean_path_rtt: ack.path_rtt,
        }
    }

    pub fn add(&mut self, ack: Ack) {
        self.acked += ack.bytes;
        if ack.is_app_limited {
            self.app_limited += ack.bytes;
        }
        let weight = ack.bytes.ratio(self.acked);
        self.mean_rtt = self.mean_rtt.mul_f64(1.0 - weight) + ack.mean_rtt.mul_f64(weight);
        self.mean_path_rtt = self.mean_path_rtt.mul_f64(1.0 - weight) + ack.path_rtt.mul_f64(weight);
        self.max_rtt_step = self.max_rtt_step.max(ack.rtt().saturating_sub(self.last.rtt()));
        self.max_in_flight = self.max_in_flight.max(ack.in_flight);
        self.last = ack;
    }

    pub fn add_loss(&mut self, bytes: Bytes) {
        self.lost += bytes;
        self.loss_runs += 1;
    }

    pub fn duration(&self) -> Duration {
        self.last.now.saturating_duration_since(self.first.now)
    }

    /// Whether a packet that was sent during it has been acknowledged.
    pub fn spans_a_round_trip(&self) -> bool {
        self.last.sent >= self.first.now
    }

    pub fn mean_rtt(&self) -> Duration {
        self.mean_rtt
    }

    /// How long packets waited at the receiver for their acknowledgement. It is longer at a low rate.
    pub fn ack_wait(&self) -> Duration {
        self.mean_rtt.saturating_sub(self.mean_path_rtt).min(ACK_DELAY + TIMER_NOISE)
    }

    /// How much longer the round trip was at its end than at its start.
    pub fn rtt_rise(&self) -> Duration {
        self.last.rtt().saturating_sub(self.first.rtt())
    }

    pub fn sent(&self) -> Bytes {
        self.acked + self.lost
    }

    pub fn loss_rate(&self) -> f64 {
        self.lost.ratio(self.sent())
    }

    /// Whether more than `share` was lost, and not just in a few bursts.
    pub fn is_flood(&self, share: f64) -> bool {
        f64::from(self.loss_runs) > LOSS_EVIDENCE && self.loss_rate() > share
    }

    /// Acknowledgements can come bunched, but nothing is delivered faster than it was sent.
    pub fn delivery_rate(&self) -> Bandwidth {
        self.acked / self.duration().max(self.last.sent.saturating_duration_since(self.first.sent))
    }

    /// The part of the window that got through.
    pub fn delivered_window(&self) -> Bytes {
        self.delivery_rate() * self.mean_rtt
    }

    /// How long `bytes` took of its time, on a link that it kept busy.
    pub fn time_for(&self, bytes: Bytes) -> Duration {
        self.duration().mul_f64(bytes.ratio(self.acked).min(1.0))
    }

    /// Whether something other than `window` held the sender back, so that it says little about the link.
    pub fn is_app_limited(&self, window: Bytes) -> bool {
        self.app_limited > self.acked * 0.5 || self.max_in_flight < window * 0.5
    }
}
