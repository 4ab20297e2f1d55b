//! Tells the loss that we cause from the loss that the link has anyway.

use std::collections::VecDeque;
use std::time::Instant;

use super::Bytes;
use super::parameters::{INITIAL_WINDOW, LOSS_EVIDENCE, LOSS_MARGIN, LOSS_MEMORY, OVERLOAD, USUAL_LOSS_ROUNDS};
use super::sample::Sample;

/// Counts only the start of an unbroken run of lost packets.
///
/// A full queue loses a few packets again and again, between others that get through. A burst on a
/// radio, or an outage, is one event however many packets it takes.
#[derive(Debug, Clone, Default)]
pub struct LossRuns {
    /// When the packets were sent that have been acknowledged, since the last that was lost.
    acked: VecDeque<Instant>,
}

impl LossRuns {
    pub fn on_packet_acked(&mut self, now: Instant, sent: Instant) {
        if self.acked.back().is_none_or(|&last| sent > last) {
            self.acked.push_back(sent);
        }
        // Any loss among these has been reported, and one of them is enough to end a run.
        let settled = 2 * now.saturating_duration_since(sent);
        while self.acked.get(1).is_some_and(|&second| now.saturating_duration_since(second) > settled) {
            self.acked.pop_front();
        }
    }

    /// Whether a packet got through between the last loss and one that was sent at `sent`.
    pub fn starts_a_run(&mut self, sent: Instant) -> bool {
        let earlier = self.acked.partition_point(|&acked| acked < sent);
        self.acked.drain(..earlier);
        earlier > 0
    }
}

/// The link's own loss, and how far recent loss has been above it. Counts are in packets.
#[derive(Debug, Clone, Default)]
pub struct Loss {
    sent: f64,
    lost: f64,
    runs: f64,
    /// The loss rate of ordinary rounds, whatever its cause, and how many of them that rests on.
    usual_rate: f64,
    rounds: u32,
    /// A cumulative sum (CUSUM) of the loss above what is tolerated. At 1 it is an overflow.
    excess: f64,
    /// The loss rate of the last round that added to that sum.
    last_excess_rate: f64,
}

impl Loss {
    /// The share of packets that the link loses by itself.
    pub fn random_rate(&self) -> f64 {
        // It cannot be much more than the link has lost all along. What began a moment ago is other traffic.
        let most = (2.0 * self.usual_rate).min(2.0 * OVERLOAD);
        // As if a window had got through first, so that one loss among a few packets is no high rate.
        (self.lost / (self.sent + INITIAL_WINDOW)).min(most)
    }

    /// Whether the link loses more by itself than is tolerated anyway.
    pub fn is_lossy(&self) -> bool {
        self.random_rate() > LOSS_MARGIN
    }

    /// Whether there has been little loss from any cause, so that each may mean something.
    pub fn is_rare(&self) -> bool {
        self.usual_rate < LOSS_MARGIN
    }

    /// For a round that sent less than the link is known to carry. Any other might teach it our own overflow.
    pub fn learn(&mut self, round: &Sample, packet: Bytes) {
        let sent = round.sent().ratio(packet);
        let has_fallen = self.deviation(round, packet) < -2.0;
        let kept = if has_fallen { 0.5 } else { LOSS_MEMORY / (LOSS_MEMORY + sent.min(LOSS_MEMORY / 4.0)) };
        self.sent = self.sent * kept + sent;
        self.lost = self.lost * kept + round.lost.ratio(packet);
        self.runs = self.runs * kept + f64::from(round.loss_runs);
    }

    /// Whether the round has more loss than chance explains. On a clean link one packet is enough.
    pub fn stands_out(&self, round: &Sample, packet: Bytes) -> bool {
        round.is_marked || (round.lost > Bytes::ZERO && (!self.is_lossy() || self.deviation(round, packet) > 4.0))
    }

    /// Adds an ordinary round. If loss has stayed too high, returns its rate.
    pub fn lasting_excess(&mut self, round: &Sample, packet: Bytes) -> Option<f64> {
        self.rounds = (self.rounds + 1).min(USUAL_LOSS_ROUNDS);
        self.usual_rate += (round.loss_rate() - self.usual_rate) / f64::from(self.rounds);
        // However much we send, the link loses no less by itself.
        if self.deviation(round, packet) < -3.0 {
            self.learn(round, packet);
        }
        let (random, sent) = (self.random_rate(), round.sent().ratio(packet));
        // The estimate has an error of its own, which matters when it rests on few losses.
        let margin = LOSS_MARGIN + random / self.runs.clamp(1.0, 100.0).sqrt();
        let evidence = (LOSS_EVIDENCE + 3.0 * self.dispersion() * random / margin).max(3.0 * margin * sent);
        let step = (round.loss_rate() - random - margin) * sent / evidence;
        // No round is enough by itself, and nor are a few bursts.
        let step = if round.is_marked { 0.5 } else { step.min(0.5).min(f64::from(round.loss_runs) / LOSS_EVIDENCE) };
        let lasting_rate = self.last_excess_rate.min(round.loss_rate());
        if step > 0.0 {
            self.last_excess_rate = round.loss_rate();
        }
        self.excess = (self.excess + step).max(0.0);
        if self.excess < 1.0 {
            return None;
        }
        self.excess = 0.0;
        Some(lasting_rate)
    }

    /// The share of packets that overflowed, if `rate` were lost in all.
    pub fn overflow_in(&self, rate: f64) -> f64 {
        (rate - self.random_rate()).max(0.0) / (1.0 - self.random_rate())
    }

    /// In standard deviations from the link's own loss.
    fn deviation(&self, round: &Sample, packet: Bytes) -> f64 {
        let expected = self.random_rate() * round.sent().ratio(packet);
        (round.lost.ratio(packet) - expected) / (expected * self.dispersion()).sqrt().max(f64::EPSILON)
    }

    /// How much more the count of lost packets varies than if each were lost on its own.
    fn dispersion(&self) -> f64 {
        (2.0 * self.lost / self.runs.max(f64::EPSILON) - 1.0).max(1.0)
    }
}
