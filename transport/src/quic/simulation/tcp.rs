//! TCP as a competitor: CUBIC after RFC 9438, and version 1 of BBR. Sizes are in packets and times in seconds.
//!
//! It is written apart from eoj's controller, so that a fault in that does not hide in this.

use std::collections::VecDeque;
use std::time::Duration;

use super::network::{Flow, PACKET, Packet, Payload, Ports, TICK};

const DATA_IN_A_SEGMENT: u64 = 1448;
const ACK_LENGTH: usize = 52;

pub struct Tcp<A> {
    algorithm: A,
    in_flight: VecDeque<Segment>,
    next_number: u64,
    received: u64,
    acked: f64,
    /// When the newest acknowledged segment was sent, and when its acknowledgement came.
    last_ack: (f64, f64),
    smoothed_rtt: f64,
    next_send: f64,
}

#[derive(Clone, Copy)]
struct Segment {
    number: u64,
    sent: f64,
    /// [`Tcp::acked`] and [`Tcp::last_ack`] at that time.
    acked: f64,
    last_ack: (f64, f64),
}

pub struct Ack {
    now: f64,
    sent: f64,
    delivery_rate: f64,
    in_flight: f64,
}

pub trait Algorithm {
    fn on_ack(&mut self, ack: &Ack);
    fn on_loss(&mut self, now: f64, sent: f64);
    fn window(&self) -> f64;
    fn pacing_rate(&self) -> f64;
}

pub fn cubic(_seed: u64) -> Tcp<Cubic> {
    Tcp::new(Cubic { window: 10.0, reno: 0.0, last_loss: None })
}

pub fn bbr(seed: u64) -> Tcp<Bbr> {
    Tcp::new(Bbr {
        phase: Phase::Startup { best: 0.0, flat_rounds: 0 },
        rates: VecDeque::from([100.0]),
        round_began: 0.0,
        min_rtt: f64::INFINITY,
        min_rtt_at: 0.0,
        random: fastrand::Rng::with_seed(seed),
    })
}

impl<A: Algorithm> Tcp<A> {
    fn new(algorithm: A) -> Self {
        Self {
            algorithm,
            in_flight: VecDeque::new(),
            next_number: 0,
            received: 0,
            acked: 0.0,
            last_ack: (0.0, 0.0),
            smoothed_rtt: 0.3,
            next_send: 0.0,
        }
    }

    fn on_ack(&mut self, now: f64, number: u64) {
        while let Some(segment) = self.in_flight.pop_front_if(|segment| segment.number <= number) {
            if segment.number < number {
                self.algorithm.on_loss(now, segment.sent);
                continue;
            }
            self.acked += 1.0;
            self.last_ack = (segment.sent, now);
            self.smoothed_rtt += (now - segment.sent - self.smoothed_rtt) / 8.0;
            let interval = (segment.sent - segment.last_ack.0).max(now - segment.last_ack.1);
            self.algorithm.on_ack(&Ack {
                now,
                sent: segment.sent,
                delivery_rate: (self.acked - segment.acked) / interval,
                in_flight: self.in_flight.len() as f64,
            });
        }
    }
}

fn packet(length: usize, number: u64) -> Packet {
    Packet { length, claims_ecn: false, is_marked: false, payload: Payload::Tcp(number) }
}

impl<A: Algorithm> Flow for Tcp<A> {
    fn step(&mut self, now: Duration, incoming: &mut Ports, outgoing: &mut Ports) {
        let now = now.as_secs_f64();
        self.received += incoming.receiver.len() as u64;
        outgoing.receiver.extend(incoming.receiver.drain(..).map(|segment| Packet { length: ACK_LENGTH, ..segment }));
        for ack in incoming.sender.drain(..) {
            if let Payload::Tcp(number) = ack.payload {
                self.on_ack(now, number);
            }
        }
        if let Some(&newest) = self.in_flight.back()
            && now - newest.sent > self.smoothed_rtt + 0.2
        {
            self.algorithm.on_loss(now, newest.sent);
            self.in_flight.clear();
        }
        if self.in_flight.is_empty() {
            self.last_ack = (now, now);
        }
        if now < self.next_send {
            return;
        }
        // Segmentation offload sends a millisecond's worth at once.
        self.next_send = self.next_send.max(now - TICK.as_secs_f64());
        while (self.in_flight.len() as f64) < self.algorithm.window() && self.next_send <= now + 0.001 {
            let number = self.next_number;
            self.in_flight.push_back(Segment { number, sent: now, acked: self.acked, last_ack: self.last_ack });
            outgoing.sender.push(packet(PACKET, number));
            self.next_number += 1;
            self.next_send += 1.0 / self.algorithm.pacing_rate();
        }
    }

    fn delivered(&self) -> u64 {
        self.received * DATA_IN_A_SEGMENT
    }
}

pub struct Cubic {
    window: f64,
    reno: f64,
    /// When it was, and the window to return to.
    last_loss: Option<(f64, f64)>,
}

impl Algorithm for Cubic {
    fn on_ack(&mut self, ack: &Ack) {
        let Some((at, peak)) = self.last_loss else { return self.window += 1.0 };
        let goal = 0.4 * (ack.now - at - (peak * 0.3 / 0.4).cbrt()).powi(3) + peak;
        self.reno += 0.53 / self.window;
        self.window += (goal.max(self.reno) - self.window).clamp(0.0, self.window / 2.0) / self.window;
    }

    fn on_loss(&mut self, now: f64, sent: f64) {
        if self.last_loss.is_none_or(|(at, _)| sent > at) {
            let is_shrinking = self.last_loss.is_some_and(|(_, peak)| self.window < peak);
            self.last_loss = Some((now, self.window * if is_shrinking { 0.85 } else { 1.0 }));
            self.window = (self.window * 0.7).max(2.0);
            self.reno = self.window;
        }
    }

    fn window(&self) -> f64 {
        self.window
    }

    /// Linux does not pace it by default.
    fn pacing_rate(&self) -> f64 {
        f64::INFINITY
    }
}

pub struct Bbr {
    phase: Phase,
    /// The greatest delivery rate in each of the last ten rounds.
    rates: VecDeque<f64>,
    round_began: f64,
    min_rtt: f64,
    min_rtt_at: f64,
    random: fastrand::Rng,
}

#[derive(Clone, Copy)]
enum Phase {
    Startup { best: f64, flat_rounds: u32 },
    Drain,
    ProbeBandwidth { step: usize, since: f64 },
    ProbeRtt { until: Option<f64> },
}

impl Bbr {
    const HIGH_GAIN: f64 = 2.885;
    const GAINS: [f64; 8] = [1.25, 0.75, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0];

    fn bandwidth(&self) -> f64 {
        self.rates.iter().copied().fold(0.0, f64::max)
    }

    fn bdp(&self) -> f64 {
        self.bandwidth() * self.min_rtt.min(1.0)
    }

    fn next_phase(&mut self, ack: &Ack, is_new_round: bool) -> Phase {
        let cruise = Phase::ProbeBandwidth { step: self.random.usize(2..8), since: ack.now };
        match self.phase {
            Phase::Startup { best, flat_rounds } if is_new_round => match self.bandwidth() > 1.25 * best {
                true => Phase::Startup { best: self.bandwidth(), flat_rounds: 0 },
                false if flat_rounds < 2 => Phase::Startup { best, flat_rounds: flat_rounds + 1 },
                false => Phase::Drain,
            },
            Phase::Drain if ack.in_flight <= self.bdp() => cruise,
            Phase::ProbeBandwidth { step, since }
                if ack.now - since > self.min_rtt || (step == 1 && ack.in_flight <= self.bdp()) =>
            {
                Phase::ProbeBandwidth { step: (step + 1) % 8, since: ack.now }
            }
            Phase::ProbeRtt { until: None } if ack.in_flight <= 4.0 => Phase::ProbeRtt { until: Some(ack.now + 0.2) },
            Phase::ProbeRtt { until: Some(until) } if ack.now > until => {
                self.min_rtt_at = ack.now;
                cruise
            }
            phase => phase,
        }
    }
}

impl Algorithm for Bbr {
    fn on_ack(&mut self, ack: &Ack) {
        let is_new_round = ack.sent >= self.round_began;
        if is_new_round {
            self.round_began = ack.now;
            self.rates.push_front(0.0);
            self.rates.truncate(10);
        }
        self.rates[0] = self.rates[0].max(ack.delivery_rate);
        let (rtt, has_expired) = (ack.now - ack.sent, ack.now - self.min_rtt_at > 10.0);
        if has_expired && self.min_rtt.is_finite() {
            self.phase = Phase::ProbeRtt { until: None };
        }
        if rtt < self.min_rtt || has_expired {
            self.min_rtt = rtt;
            self.min_rtt_at = ack.now;
        }
        self.phase = self.next_phase(ack, is_new_round);
    }

    fn on_loss(&mut self, _now: f64, _sent: f64) {}

    fn window(&self) -> f64 {
        match self.phase {
            Phase::Startup { .. } | Phase::Drain => (Self::HIGH_GAIN * self.bdp()).max(10.0),
            Phase::ProbeBandwidth { .. } => 2.0 * self.bdp() + 8.0,
            Phase::ProbeRtt { .. } => 4.0,
        }
    }

    fn pacing_rate(&self) -> f64 {
        let gain = match self.phase {
            Phase::Startup { .. } => Self::HIGH_GAIN,
            Phase::Drain => 1.0 / Self::HIGH_GAIN,
            Phase::ProbeBandwidth { step, .. } => Self::GAINS[step],
            Phase::ProbeRtt { .. } => 1.0,
        };
        0.99 * gain * self.bandwidth()
    }
}
