//! Links drawn at random, and what the best fixed window gets on each.

use std::time::Duration;

use eoj_protocol::limits::MAX_BATCH_DATA;
use fastrand::Rng;

use super::link::{Shape, millis};
use super::network::{Flow, Network, Outcome, PACKET, capacity};
use super::quic::{OPEN_BATCHES, Quic};

/// The percentage of packets that a flow on its own may lose to the queue.
pub const MOST_OVERFLOW: f64 = 2.0;

/// Each trait turns up in about a quarter of the links, and most links have several.
pub fn random_link(seed: u64) -> Shape {
    let mut random = Rng::with_seed(seed);
    let mut draw = |chance: f64, least: f64, most: f64| {
        let (is_on, value) = (random.f64() < chance, least * (most / least).powf(random.f64()));
        if is_on { two_digits(value) } else { 0.0 }
    };
    let (megabits, rtt) = (draw(1.0, 2.0, 2000.0), draw(1.0, 1.0, 600.0));
    // Any queue or bucket holds one of quinn's bursts of ten packets.
    let burst_ms = 10.0 * PACKET as f64 / (megabits * 125.0);
    let mut shape = Shape {
        megabits,
        rtt,
        loss: draw(0.55, 0.005, 5.0),
        queue: draw(1.0, (rtt / 16.0).max(3.0), (3.0 * rtt).max(200.0)).max(burst_ms.ceil()),
        jitter: draw(0.35, 1.0, 40.0),
        slot: draw(0.2, 1.0, 8.0),
        reorder: draw(0.2, 0.1, 5.0),
        burst: draw(0.4, 2.0, 40.0),
        police: two_digits(draw(0.15, 4.0, 100.0) * megabits / 8.0),
        vary: draw(0.25, 10.0, 70.0),
        back: two_digits(draw(0.15, 0.01, 0.2) * megabits),
        codel: draw(0.15, 5.0, 15.0),
        outage: draw(0.12, 20.0, 500.0),
        ecn: draw(0.3, 1.0, 1.0),
    };
    if shape.police > 0.0 {
        shape.police = shape.police.max(15.0);
        shape.queue = 0.0;
        shape.codel = 0.0;
    }
    if shape.back > 0.0 {
        shape.back = shape.back.max(0.25);
    }
    if shape.codel == 0.0 {
        shape.ecn = 0.0;
    }
    if shape.loss == 0.0 {
        shape.burst = 0.0;
    }
    shape
}

fn two_digits(value: f64) -> f64 {
    format!("{value:.1e}").parse().unwrap()
}

/// As long as the shortest of the benchmarks' transfers, in seconds, in round trips and in packets.
pub fn duration(shape: Shape) -> Duration {
    let for_the_packets = Duration::from_secs_f64(20_000.0 * PACKET as f64 * 8e-6 / capacity(shape));
    Duration::from_secs(10).max(millis(80.0 * shape.rtt)).max(for_the_packets)
}

/// One flow on its own, from its handshake on.
pub fn alone<F: Flow + 'static>(shape: Shape, seed: u64, flow: impl FnOnce(u64) -> F) -> Outcome {
    let mut network = Network::new(shape, seed);
    network.add(flow);
    network.run(duration(shape))
}

/// The rate of the best fixed window that keeps within [`MOST_OVERFLOW`], found by bisection.
pub fn best_fixed_window(shape: Shape, seed: u64) -> f64 {
    let longest_rtt = shape.rtt + 2.0 * (shape.queue + shape.jitter + shape.slot) + 10.0;
    let mut too_large = (1.5 * shape.megabits * 125.0 * longest_rtt).min(OPEN_BATCHES as f64 * MAX_BATCH_DATA as f64);
    let mut fits = (capacity(shape) * 125.0 * shape.rtt / 8.0).max(1.5 * PACKET as f64);
    let mut best: f64 = 0.0;
    // Nothing is left to find once the link is full, or the window is known to 3%.
    while best < 0.99 * capacity(shape) && too_large > 1.03 * fits {
        let window = (fits * too_large).sqrt();
        let outcome = alone(shape, seed, |seed| Quic::fixed_window(window as u64, seed));
        if outcome.overflow <= MOST_OVERFLOW {
            fits = window;
            best = best.max(outcome.rates[0]);
        } else {
            too_large = window;
        }
    }
    best
}

/// Maps the cases on every core, and keeps their order.
pub fn in_parallel<T: Send, R: Send>(cases: impl IntoIterator<Item = T>, run: impl Fn(T) -> R + Sync + Send) -> Vec<R> {
    use rayon::prelude::*;
    Vec::from_iter(cases).into_par_iter().with_max_len(1).map(run).collect()
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Prints every row, and fails if any is not good.
pub fn check(rows: impl IntoIterator<Item = (bool, String)>) {
    let mut failures = 0;
    for (is_good, text) in rows {
        println!("{} {text}", if is_good { "  " } else { "!!" });
        failures += usize::from(!is_good);
    }
    assert_eq!(failures, 0);
}
