//! Flows that cross one link, in virtual time.

use std::time::Duration;

use bytes::BytesMut;

use super::link::{Direction, FRAMING, Shape};

/// As often as the emulator of `benches/lab` moves packets.
pub const TICK: Duration = Duration::from_micros(250);
/// A full packet, with the headers of IP and UDP or TCP.
pub const PACKET: usize = 1500;

pub struct Packet {
    /// With all headers.
    pub length: usize,
    pub claims_ecn: bool,
    pub is_marked: bool,
    pub payload: Payload,
}

pub enum Payload {
    Quic(BytesMut),
    /// The number of a TCP segment, which its acknowledgement repeats.
    Tcp(u64),
}

/// Packets at the two ends of the link.
#[derive(Default)]
pub struct Ports {
    pub sender: Vec<Packet>,
    pub receiver: Vec<Packet>,
}

/// A sender that always has data, and its receiver.
pub trait Flow {
    /// Takes what it is ready for from `incoming`, and adds to `outgoing`.
    fn step(&mut self, now: Duration, incoming: &mut Ports, outgoing: &mut Ports);

    /// The bytes of data that the receiver has.
    fn delivered(&self) -> u64;
}

pub struct Network {
    now: Duration,
    forward: Direction<(usize, Packet)>,
    back: Direction<(usize, Packet)>,
    flows: Vec<(Box<dyn Flow>, Ports)>,
    random: fastrand::Rng,
}

/// What a stretch of time came to.
#[derive(Debug, Clone, Default)]
pub struct Outcome {
    /// Each flow's data, in Mbit/s.
    pub rates: Vec<f64>,
    /// The percentage of packets that the queue or the policer dropped.
    pub overflow: f64,
    /// The mean wait in the queue, in milliseconds.
    pub queue: f64,
}

impl Network {
    pub fn new(shape: Shape, seed: u64) -> Self {
        Self {
            now: Duration::ZERO,
            forward: Direction::new(shape, 2 * seed + 1),
            back: Direction::new(shape.reversed(), 2 * seed + 2),
            flows: Vec::new(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn reshape(&mut self, shape: Shape) {
        self.forward.shape = shape;
        self.back.shape = shape.reversed();
    }

    /// `flow` is given a seed.
    pub fn add<F: Flow + 'static>(&mut self, flow: impl FnOnce(u64) -> F) {
        self.flows.push((Box::new(flow(self.random.u64(..))), Ports::default()));
    }

    /// Stops every flow but the first `count`.
    pub fn keep(&mut self, count: usize) {
        self.flows.truncate(count);
    }

    pub fn run(&mut self, time: Duration) -> Outcome {
        let before: Vec<u64> = self.flows.iter().map(|(flow, _)| flow.delivered()).collect();
        let (offered, overflowed) = (self.forward.offered, self.forward.overflowed);
        let ticks = time.div_duration_f64(TICK) as u32;
        let mut queued = Duration::ZERO;
        let mut outgoing = Ports::default();
        for _ in 0..ticks {
            self.tick(&mut outgoing);
            queued += self.forward.queue(self.now);
        }
        let rate = |bytes: u64| bytes as f64 * 8e-6 / time.as_secs_f64();
        Outcome {
            rates: self.flows.iter().zip(before).map(|((flow, _), before)| rate(flow.delivered() - before)).collect(),
            overflow: (self.forward.overflowed - overflowed) as f64 * 100.0
                / (self.forward.offered - offered).max(1) as f64,
            queue: (queued / ticks).as_secs_f64() * 1e3,
        }
    }

    fn tick(&mut self, outgoing: &mut Ports) {
        self.now += TICK;
        while let Some((flow, packet)) = self.forward.arrival(self.now) {
            if let Some((_, incoming)) = self.flows.get_mut(flow) {
                incoming.receiver.push(packet);
            }
        }
        while let Some((flow, packet)) = self.back.arrival(self.now) {
            if let Some((_, incoming)) = self.flows.get_mut(flow) {
                incoming.sender.push(packet);
            }
        }
        // Nobody is always first in line.
        let first = self.random.usize(..self.flows.len());
        for number in (first..self.flows.len()).chain(0..first) {
            let (flow, incoming) = &mut self.flows[number];
            flow.step(self.now, incoming, outgoing);
            for (direction, packets) in
                [(&mut self.forward, &mut outgoing.sender), (&mut self.back, &mut outgoing.receiver)]
            {
                for packet in packets.drain(..) {
                    if let Some(departure) = direction.admit(packet.length, packet.claims_ecn, self.now) {
                        direction
                            .propagate((number, Packet { is_marked: departure.is_marked, ..packet }), departure.at);
                    }
                }
            }
        }
    }
}

/// The most data that a link can carry on average, in Mbit/s.
pub fn capacity(shape: Shape) -> f64 {
    const DATA_IN_A_PACKET: f64 = 1445.0;
    let share_for_data = DATA_IN_A_PACKET / (PACKET + FRAMING) as f64;
    shape.megabits * share_for_data * (1.0 - shape.vary / 200.0) * (1.0 - shape.loss / 100.0)
}
