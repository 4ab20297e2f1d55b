//! Keeps a TCP connection from flooding a queue. It has no I/O and no clock.
//!
//! Linux's BBR takes no notice of loss, and never leaves its start-up while a socket's buffer holds it back. Alone or with
//! others, it can then lose a sixth of its packets to a full queue for as long as it runs.

use std::time::{Duration, Instant};

use eoj_disk::socket::TcpInfo;

/// The share of packets that a queue may lose, beyond twice the link's own loss.
const TOLERATED_LOSS: f64 = 0.02;
/// Packets lost beyond that, which make an overflow. A burst of the link's own is seldom so long.
const OVERFLOW: f64 = 100.0;
const LEAST_QUEUE: Duration = Duration::from_millis(2);
/// Fewer packets say too little about their rate.
const FEWEST_PACKETS: u32 = 100;
/// Loss that outlasts this many cuts in a row is not our doing.
const MOST_CUTS: u32 = 3;
/// Of the rate that got through the full queue.
const AFTER_CUT: f64 = 0.92;
/// The cap rises with the cube of the time, so it stays near that rate for a while, and a wrong one is soon harmless.
const ROUND_TRIPS_TO_DOUBLE: f64 = 48.0;
/// Time counts for this much while there is a queue. It must still count, since the queue may be another flow's.
const PACE_WITH_QUEUE: f64 = 0.2;

#[derive(Default)]
pub struct RateCap {
    cut: Option<Cut>,
    round_start: Option<(Instant, TcpInfo)>,
    excess_loss: f64,
    cuts_in_a_row: u32,
    /// What is sent again in the round after a cut was lost before it.
    has_just_cut: bool,
    own_loss: f64,
}

#[derive(Clone, Copy)]
struct Cut {
    /// Bytes a second.
    rate: f64,
    /// Round trips since, as they count for the rise.
    age: f64,
    updated: Instant,
}

impl RateCap {
    /// Gives the most bytes a second that the socket may now send.
    pub fn update(&mut self, now: Instant, info: TcpInfo) -> Option<u64> {
        let (began, before) = *self.round_start.get_or_insert((now, info));
        let delivered = info.packets_delivered.wrapping_sub(before.packets_delivered);
        let has_queue = info.queue_delay().max(before.queue_delay()) > LEAST_QUEUE.max(info.min_rtt / 16);
        if now - began > info.rtt && delivered >= FEWEST_PACKETS {
            self.round_start = Some((now, info));
            let resent = f64::from(info.packets_resent.wrapping_sub(before.packets_resent));
            let rate = f64::from(delivered) * f64::from(info.segment_size) / (now - began).as_secs_f64();
            self.end_round(now, rate, delivered.into(), resent, has_queue);
        }
        let cut = self.cut.as_mut()?;
        let round_trips = (now - cut.updated).div_duration_f64(info.min_rtt.max(LEAST_QUEUE));
        cut.age += round_trips * if has_queue { PACE_WITH_QUEUE } else { 1.0 };
        cut.updated = now;
        self.cut = self.cut.filter(|cut| cut.age < 2.0 * ROUND_TRIPS_TO_DOUBLE);
        self.cut.map(|cut| (cut.rate * (1.0 + (cut.age / ROUND_TRIPS_TO_DOUBLE).powi(3))) as u64)
    }

    fn end_round(&mut self, now: Instant, rate: f64, delivered: f64, resent: f64, has_queue: bool) {
        if self.has_just_cut {
            self.has_just_cut = false;
            return;
        }
        let (loss, tolerated) = (resent / delivered, TOLERATED_LOSS + 2.0 * self.own_loss);
        self.own_loss -= (self.own_loss - loss).max(0.0) / 8.0;
        let counted = if has_queue { resent } else { 0.0 };
        self.excess_loss = (self.excess_loss + counted - tolerated * delivered).max(0.0);
        if self.excess_loss == 0.0 {
            self.cuts_in_a_row = 0;
        } else if self.excess_loss > OVERFLOW && self.cuts_in_a_row == MOST_CUTS {
            *self = Self { round_start: self.round_start, own_loss: loss, ..Self::default() };
        } else if self.excess_loss > OVERFLOW {
            self.cut = Some(Cut { rate: rate * AFTER_CUT, age: 0.0, updated: now });
            self.excess_loss = 0.0;
            self.cuts_in_a_row += 1;
            self.has_just_cut = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RTT: Duration = Duration::from_millis(100);

    /// For each round of 1,000 packets of 1,000 bytes, the packets sent again and the queue in ms. Gives each cap in kB/s.
    fn caps(rounds: &[(u32, u64)]) -> Vec<Option<u64>> {
        let (mut cap, mut now) = (RateCap::default(), Instant::now());
        let mut info = TcpInfo { segment_size: 1000, rtt: RTT, min_rtt: RTT, ..TcpInfo::default() };
        cap.update(now, info);
        let round = |&(resent, queue): &(u32, u64)| {
            info.packets_delivered += 1000;
            info.packets_resent += resent;
            info.rtt = RTT + Duration::from_millis(queue);
            now += 2 * RTT;
            cap.update(now, info).map(|rate| rate / 1000)
        };
        rounds.iter().map(round).collect()
    }

    #[test]
    fn only_much_loss_that_comes_with_a_queue_brings_a_cap() {
        assert_eq!(caps(&[(150, 50)]), [Some(4600)]);
        assert_eq!(caps(&[(60, 50); 3]), [None, None, Some(4600)]);
        assert_eq!(caps(&[(60, 50), (0, 50), (0, 50)].repeat(10)), [None; 30]);
        assert_eq!(caps(&[(150, 0); 20]), [None; 20]);
    }

    #[test]
    fn a_cap_rises_again_and_is_lifted_if_it_does_not_help() {
        let after_a_cut = |rounds: &[(u32, u64)]| *caps(&[&[(150, 50)], rounds].concat()).last().unwrap();
        let [with_queue, without] = [50, 0].map(|queue| after_a_cut(&[(0, queue); 25]).unwrap());
        assert!((4600..4700).contains(&with_queue) && (9000..10_000).contains(&without), "{with_queue} {without}");
        assert_eq!(after_a_cut(&[(0, 0); 50]), None);
        assert_eq!(caps(&[(150, 50); 20])[6..], [None; 14]);
    }
}
