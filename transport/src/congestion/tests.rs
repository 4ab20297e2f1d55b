//! The rules one by one. `quic::simulation` tests what they come to on a link.

use std::time::{Duration, Instant};

use super::ceiling::{Ceiling, Overflow};
use super::cubic::Cubic;
use super::loss::LossRuns;
use super::parameters::{BANDWIDTH_ROUNDS, CEILING_SHARE};
use super::path::Path;
use super::sample::Sample;
use super::{Ack, Bandwidth, Bytes, Controller, Priority};

const PACKET: Bytes = Bytes(1450);

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn ack(sent: Instant, rtt: Duration, bytes: Bytes) -> Ack {
    Ack { now: sent + rtt, sent, bytes, mean_rtt: rtt, path_rtt: rtt, in_flight: bytes, is_app_limited: false }
}

/// From 0 to 2^`bits`, with each order of magnitude as likely as any other.
fn any_size(random: &mut fastrand::Rng, bits: u32) -> u64 {
    let magnitude = random.u32(..=bits);
    random.u64(..1 << magnitude)
}

// A receiver chooses when to acknowledge what, and which delay to claim.
#[test]
fn no_acknowledgements_cause_a_panic_or_close_the_window_for_good() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (time_bits, byte_bits) = (random.u32(10..26), random.u32(10..28));
        let start = Instant::now();
        let priority = if random.bool() { Priority::Normal } else { Priority::Background };
        let mut controller = Controller::new(start, PACKET, priority, random.u16(..65));
        let mut now = start;
        for _ in 0..3000 {
            let [step, rtt, mean_rtt, path_rtt] =
                [(); 4].map(|()| Duration::from_micros(any_size(&mut random, time_bits)));
            let [bytes, in_flight] = [(); 2].map(|()| Bytes(any_size(&mut random, byte_bits)));
            now += step;
            let sent = now - rtt.min(now - start);
            match random.u8(..20) {
                0 => controller.on_ecn_mark(),
                1..4 => controller.on_loss(sent, bytes),
                4..10 => controller.on_sent(now, bytes),
                _ => {
                    let is_app_limited = random.u8(..8) == 0;
                    controller.on_packet_acked(now, sent);
                    controller.on_ack(Ack { now, sent, bytes, mean_rtt, path_rtt, in_flight, is_app_limited });
                }
            }
            let opens_at = controller.wake_up().map_or(now, |at| at.max(now) + millis(1));
            assert!(controller.window(|| opens_at) > PACKET, "seed {seed}");
        }
    }
}

#[test]
fn bunched_acknowledgements_do_not_raise_the_delivery_rate() {
    let start = Instant::now();
    let mut sample = Sample::after(ack(start, millis(140), PACKET));
    // Sent over 100 ms, and acknowledged within 1.
    sample.add(ack(start + millis(100), millis(41), Bytes(100_000)));
    assert_eq!(sample.delivery_rate(), Bandwidth(1_000_000));
}

#[test]
fn the_bandwidth_is_the_best_of_the_last_few_rounds() {
    let mut path = Path::default();
    path.add_rate(Bandwidth(900));
    for _ in 1..BANDWIDTH_ROUNDS {
        path.add_rate(Bandwidth(100));
    }
    assert_eq!(path.bandwidth(), Bandwidth(900));
    path.add_rate(Bandwidth(100));
    assert_eq!(path.bandwidth(), Bandwidth(100));
}

#[test]
fn losses_with_no_delivery_between_them_are_one_run() {
    let (start, mut runs) = (Instant::now(), LossRuns::default());
    let sent = |number| start + millis(number);
    for number in [0, 4] {
        runs.on_packet_acked(sent(number) + millis(50), sent(number));
    }
    assert_eq!([1, 2, 3, 5].map(|number| runs.starts_a_run(sent(number))), [true, false, false, true]);
}

#[test]
fn a_ceiling_that_is_found_again_lifts_more_slowly() {
    let mut path = Path::default();
    path.add_rtt(millis(50));
    let overflow = Overflow { window: Bytes(1_050_000), fits: Bytes(1_000_000), rtt: millis(50) };
    let mut first = Ceiling::new(None, overflow, &path);
    let mut second = Ceiling::new(Some(first), overflow, &path);
    assert_eq!((first.window(), first.is_policed()), (overflow.fits * CEILING_SHARE, true));
    first.advance(millis(500), &path);
    second.advance(millis(500), &path);
    assert!(first.window() > overflow.window && second.window() < overflow.fits);
}

#[test]
fn cubic_falls_by_three_tenths_and_is_back_at_its_plateau_when_rfc_9438_says() {
    let mut cubic = Cubic::at(PACKET * 1000.0, PACKET);
    cubic.on_congestion();
    assert_eq!(cubic.window().ratio(PACKET).round(), 700.0);
    // K is the cube root of 1000 x 0.3 / 0.4.
    cubic.advance(millis(9086), millis(100));
    assert_eq!(cubic.window().ratio(PACKET).round(), 1000.0);
}
