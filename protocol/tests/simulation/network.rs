//! A bottleneck in virtual time, and senders that pace, hear and miss packets as quinn does.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use eoj_protocol::congestion::Controller;

const PACKET: u64 = 1450;
const TICK: f64 = 0.000_25;

/// Times are in milliseconds.
#[derive(Debug, Clone, Copy)]
pub struct Link {
    pub megabits: f64,
    pub rtt: f64,
    pub queue: f64,
    pub loss: f64,
}

#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Eoj,
    Tcp,
}

pub struct Network {
    pub link: Link,
    flows: Vec<Flow>,
    epoch: Instant,
    now: f64,
    wire_free_at: f64,
    random: fastrand::Rng,
}

/// What a stretch of time came to.
#[derive(Debug, Default)]
pub struct Outcome {
    /// For each flow, its part of what the link could deliver.
    pub shares: Vec<f64>,
    /// The part of all packets that found the queue full.
    pub overflow: f64,
    /// The mean wait in the queue, in milliseconds.
    pub delay: f64,
}

struct Flow {
    window: Window,
    /// When each packet left, and when its acknowledgement comes, if it does.
    in_flight: VecDeque<(f64, Option<f64>)>,
    smoothed_rtt: f64,
    tokens: f64,
    wakes_at: f64,
}

enum Window {
    Eoj(Box<Controller>),
    Tcp(Tcp),
}

/// CUBIC, written from RFC 9438 apart from the controller's own. Sizes are in packets.
struct Tcp {
    window: f64,
    reno: f64,
    /// When it last lost a packet, and its window then.
    loss: Option<(f64, f64)>,
}

impl Network {
    pub fn new(link: Link, seed: u64) -> Self {
        Self {
            link,
            flows: Vec::new(),
            epoch: Instant::now(),
            now: 0.0,
            wire_free_at: 0.0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn add(&mut self, kind: Kind) {
        let window = match kind {
            Kind::Eoj => {
                Window::Eoj(Controller::new(self.epoch + Duration::from_secs_f64(self.now), PACKET as u16, 1).into())
            }
            Kind::Tcp => Window::Tcp(Tcp { window: 10.0, reno: 0.0, loss: None }),
        };
        self.flows.push(Flow {
            window,
            in_flight: VecDeque::new(),
            smoothed_rtt: self.link.rtt / 1e3,
            tokens: 10.0,
            wakes_at: 0.0,
        });
    }

    pub fn remove_last(&mut self) {
        self.flows.pop();
    }

    pub fn run(&mut self, seconds: f64) -> Outcome {
        let Link { megabits, rtt, queue, loss } = self.link;
        let on_wire = PACKET as f64 * 8.0 / (megabits * 1e6);
        let mut outcome = Outcome { shares: vec![0.0; self.flows.len()], ..Outcome::default() };
        let (mut offered, mut waited) = (0.0, 0.0);
        for _ in 0..(seconds / TICK) as u64 {
            self.now += TICK;
            // Nobody is always first in line.
            let first = self.random.usize(..self.flows.len());
            for index in (first..self.flows.len()).chain(0..first) {
                let flow = &mut self.flows[index];
                for _ in 0..flow.step(self.now, self.epoch, &mut self.random) {
                    let wait = (self.wire_free_at - self.now).max(0.0);
                    offered += 1.0;
                    if wait > queue / 1e3 {
                        outcome.overflow += 1.0;
                        flow.in_flight.push_back((self.now, None));
                        continue;
                    }
                    waited += wait;
                    self.wire_free_at = self.now + wait + on_wire;
                    outcome.shares[index] += on_wire / seconds;
                    flow.in_flight
                        .push_back((self.now, (self.random.f64() >= loss).then_some(self.wire_free_at + rtt / 1e3)));
                }
            }
        }
        Outcome { overflow: outcome.overflow / offered, delay: waited / offered * 1e3, ..outcome }
    }
}

impl Flow {
    /// Takes in what has come back, and returns how many packets to send.
    fn step(&mut self, now: f64, epoch: Instant, random: &mut fastrand::Rng) -> usize {
        let window = self.window.packets();
        let burst = (window * 0.002 / self.smoothed_rtt).clamp(10.0, 256.0);
        self.tokens = (self.tokens + 1.25 * window / self.smoothed_rtt * TICK)
            .min(burst.max(1.25 * window / self.smoothed_rtt * 0.001));
        if now < self.wakes_at {
            return 0;
        }
        // A process is not always on a core.
        self.wakes_at = now + random.f64() * 0.000_5;
        self.hear(now, epoch);
        let count = (self.window.packets() - self.in_flight.len() as f64).min(self.tokens).max(0.0) as usize;
        self.tokens -= count as f64;
        count
    }

    fn hear(&mut self, now: f64, epoch: Instant) {
        let (mut acked, mut lost, mut newest, mut newest_lost) = (0, 0, 0.0, 0.0);
        loop {
            // A loss shows when a later packet is acknowledged or, at the tail, by a timeout.
            let gap = self.in_flight.iter().take_while(|(_, answer)| answer.is_none()).count();
            match self.in_flight.get(gap) {
                Some(&(sent, Some(answer))) if answer <= now => (acked, newest) = (acked + 1, sent),
                None if self.in_flight.back().is_some_and(|&(sent, _)| now - sent > 2.0 * self.smoothed_rtt + 0.01) => {
                }
                _ => break,
            }
            if gap > 0 {
                (lost, newest_lost) = (lost + gap as u64, self.in_flight[gap - 1].0);
            }
            self.in_flight.drain(..self.in_flight.len().min(gap + 1));
        }
        if acked > 0 {
            self.smoothed_rtt += (now - newest - self.smoothed_rtt) / 8.0;
        }
        match &mut self.window {
            Window::Eoj(controller) => {
                let at = |seconds| epoch + Duration::from_secs_f64(seconds);
                if acked > 0 {
                    controller.on_acked(at(now), at(newest), acked * PACKET, self.in_flight.len() as u64 * PACKET);
                }
                controller.on_lost(lost * PACKET);
            }
            Window::Tcp(tcp) => tcp.hear(now, acked as f64, (lost > 0).then_some(newest_lost)),
        }
    }
}

impl Window {
    fn packets(&self) -> f64 {
        match self {
            Self::Eoj(controller) => (controller.window() / PACKET) as f64,
            Self::Tcp(tcp) => tcp.window,
        }
    }
}

impl Tcp {
    fn hear(&mut self, now: f64, acked: f64, lost_packet_sent: Option<f64>) {
        if lost_packet_sent.is_some_and(|sent| self.loss.is_none_or(|(at, _)| sent > at)) {
            let is_shrinking = self.loss.is_some_and(|(_, peak)| self.window < peak);
            self.loss = Some((now, self.window * if is_shrinking { 0.85 } else { 1.0 }));
            self.window = (self.window * 0.7).max(2.0);
            self.reno = self.window;
        }
        let Some((at, peak)) = self.loss else { return self.window += acked };
        let goal = 0.4 * (now - at - (peak * 0.3 / 0.4).cbrt()).powi(3) + peak;
        self.reno += 0.53 * acked / self.window;
        self.window += (goal.max(self.reno) - self.window).clamp(0.0, self.window / 2.0) * acked / self.window;
    }
}
