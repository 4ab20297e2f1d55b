use std::collections::VecDeque;
use std::time::Duration;

use super::Bandwidth;
use super::parameters::{ACK_DELAY, BANDWIDTH_ROUNDS, JITTER_GAIN, JITTER_ROUNDS, MIN_QUEUE, TIMER_NOISE};
use super::sample::Sample;

/// What has been measured of the path. In the lists, the newest round is first.
#[derive(Debug, Clone, Default)]
pub struct Path {
    rates: VecDeque<Bandwidth>,
    delays: VecDeque<Delay>,
    jitter: Duration,
    ack_wait: Duration,
    smoothed_rtt: Option<Duration>,
    min_rtt: Option<Duration>,
    /// The least mean of a round. Unlike `min_rtt`, it has the delays that come and go within one.
    min_mean_rtt: Option<Duration>,
}

#[derive(Debug, Clone, Copy)]
struct Delay {
    mean_rtt: Duration,
    max_step: Duration,
}

impl Path {
    pub fn bandwidth(&self) -> Bandwidth {
        self.rates.iter().copied().max().unwrap_or_default()
    }

    /// The least round trip of any packet.
    pub fn min_rtt(&self) -> Duration {
        self.min_rtt.unwrap_or_default()
    }

    pub fn jitter(&self) -> Duration {
        self.jitter
    }

    pub fn knows_its_jitter(&self) -> bool {
        self.delays.len() >= JITTER_ROUNDS / 2
    }

    /// Over the last few rounds, with whatever queue there is.
    pub fn smoothed_rtt(&self) -> Duration {
        self.smoothed_rtt.unwrap_or(self.min_rtt())
    }

    /// The most that a round trip usually takes with no queue.
    pub fn base_rtt(&self) -> Duration {
        // On a slow link even the first round may have had a queue, and no other delay within a round is this long.
        let most = self.min_rtt() + MIN_QUEUE + ACK_DELAY;
        self.min_mean_rtt.map_or(self.min_rtt(), |mean| mean.min(most)) + self.ack_wait + self.jitter
    }

    /// How long packets with this round trip have waited in a queue.
    pub fn queue(&self, rtt: Duration) -> Duration {
        rtt.saturating_sub(self.base_rtt())
    }

    pub fn add_rate(&mut self, rate: Bandwidth) {
        self.rates.push_front(rate);
        self.rates.truncate(BANDWIDTH_ROUNDS);
    }

    /// For a rate that the link has carried, but that may be less than it could.
    pub fn raise_bandwidth(&mut self, least: Bandwidth) {
        if least > self.bandwidth() {
            self.add_rate(least);
        }
    }

    pub fn lower_bandwidth(&mut self, most: Bandwidth) {
        for rate in &mut self.rates {
            *rate = most.min(*rate);
        }
    }

    pub fn add_rtt(&mut self, rtt: Duration) {
        self.min_rtt = Some(self.min_rtt.map_or(rtt, |least| least.min(rtt)));
    }

    pub fn add_round_trips(&mut self, round: &Sample) {
        let rtt = round.mean_rtt();
        self.ack_wait =
            if self.smoothed_rtt.is_some() { (3 * self.ack_wait + round.ack_wait()) / 4 } else { round.ack_wait() };
        self.smoothed_rtt = Some(self.smoothed_rtt.map_or(rtt, |smoothed| (3 * smoothed + rtt) / 4));
        let path_rtt = rtt - round.ack_wait();
        self.min_mean_rtt = Some(self.min_mean_rtt.map_or(path_rtt, |least| least.min(path_rtt)));
    }

    /// Forgets all round trips before this round's, for a route that has become longer.
    pub fn rebase(&mut self, round: &Sample) {
        self.min_rtt = Some(round.last.rtt());
        self.min_mean_rtt = Some(round.mean_rtt() - round.ack_wait());
    }

    /// Jitter moves the round trip from round to round, and does so in steps. A queue that grows or
    /// drains does only the first, and a burst only the second, so the lesser of the two counts.
    pub fn add_to_jitter(&mut self, round: &Sample) {
        self.delays.push_front(Delay { mean_rtt: round.mean_rtt(), max_step: round.max_rtt_step });
        self.delays.truncate(JITTER_ROUNDS);
        // Neighbouring rounds share some of their delay.
        let pairs = self.delays.iter().zip(self.delays.iter().skip(2));
        let change = quantile(pairs.map(|(newer, older)| newer.mean_rtt.abs_diff(older.mean_rtt)), 2.0 / 3.0);
        // Many rounds have no step, even on a radio.
        let step = quantile(self.delays.iter().map(|delay| delay.max_step), 5.0 / 6.0);
        self.jitter =
            change.min(step).min(2 * step.saturating_sub(ACK_DELAY)).mul_f64(JITTER_GAIN).saturating_sub(TIMER_NOISE);
    }
}

fn quantile(values: impl Iterator<Item = Duration>, share: f64) -> Duration {
    let mut values = Vec::from_iter(values);
    values.sort();
    values.get((values.len().saturating_sub(1) as f64 * share) as usize).copied().unwrap_or_default()
}
