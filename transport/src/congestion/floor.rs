use std::cmp;
use std::time::Duration;

use super::cubic::Cubic;
use super::parameters::{
    BANDWIDTH_ROUNDS, FAIR_SHARE, FALLEN_SHARE, LASTING_ROUNDS, LOSS_MARGIN, MAX_FLOOR_SHARE, MAX_HOLD, MEMORY,
    OVERLOAD, PROBE_SHARE, RESERVED_SHARE, TRIAL_ROUNDS,
};
use super::reserve::Reserve;
use super::sample::Sample;
use super::{Bandwidth, Bytes};

/// How far the window yields to other traffic: TCP fills any queue, and would starve a flow that always gave way.
///
/// It is what CUBIC would have, and under lasting pressure no less than the [`Reserve`].
#[derive(Debug, Clone)]
pub struct Floor {
    segment: Bytes,
    cubic: Cubic,
    rounds_since_cut: u32,
    reserve: Reserve,
    rtt: Duration,
    smoothed: Level,
    /// The fastest level in the last half of [`MEMORY`], and in this half.
    peaks: [Level; 2],
    peak_age: Duration,
    /// The rounds with loss or too long a queue, since there were last [`LASTING_ROUNDS`] without.
    pressed_rounds: u32,
    calm_rounds: u32,
    others: Others,
    /// Smoothed, over the rounds that were sent on the floor.
    loss: f64,
}

/// A delivery rate and the loss that came with it, both smoothed.
#[derive(Debug, Clone, Copy, Default)]
struct Level {
    rate: Bandwidth,
    loss: f64,
}

/// Whether there is other traffic. A link that has become slower presses us just as that does.
#[derive(Debug, Clone, Copy)]
enum Others {
    Unknown,
    /// The floor is lifted. If the rate holds without it and the loss ends, the pressure was our own.
    OnTrial {
        rounds: u32,
        rate_before: Bandwidth,
    },
    Present {
        age: Duration,
    },
}

/// What other traffic may have done in a round.
#[derive(Debug, Clone, Copy)]
pub struct Pressure {
    pub is_lossy: bool,
    pub is_queued: bool,
}

impl Pressure {
    fn is_any(self) -> bool {
        self.is_lossy || self.is_queued
    }
}

impl Floor {
    /// `segment` is one flow's step of growth.
    pub fn new(segment: Bytes) -> Self {
        Self {
            segment,
            cubic: Cubic::at(Bytes::ZERO, segment),
            rounds_since_cut: u32::MAX,
            reserve: Reserve::new(),
            rtt: Duration::ZERO,
            smoothed: Level::default(),
            peaks: Default::default(),
            peak_age: Duration::ZERO,
            pressed_rounds: 0,
            calm_rounds: 0,
            others: Others::Unknown,
            loss: 0.0,
        }
    }

    /// Startup has ended at `rate`, which is all that a newcomer beside other traffic has to start from.
    pub fn start(&mut self, rate: Bandwidth, rtt: Duration) {
        self.smoothed.rate = rate;
        self.cubic = Cubic::at(rate * rtt, self.segment);
    }

    /// We started beside other traffic, so the best rate was only our share. One other flow is the best guess.
    pub fn on_late_start(&mut self) {
        self.peaks[1] = Level { rate: self.peak().rate * (1.0 / FAIR_SHARE), ..self.peak() };
    }

    pub fn window(&self) -> Bytes {
        if let Others::OnTrial { .. } = self.others {
            return Bytes::ZERO;
        }
        self.cubic.window().min(self.share(MAX_FLOOR_SHARE)).max(self.reserved())
    }

    /// The window that takes a share of the best rate, however long the queue is.
    pub fn share(&self, share: f64) -> Bytes {
        self.peak().rate * self.rtt * share
    }

    /// Whether the rate is clearly below the best that the link has given.
    pub fn has_yielded(&self) -> bool {
        self.smoothed.rate < self.peak().rate * FALLEN_SHARE
    }

    /// `window` is the one that `round` was sent with.
    pub fn end_round(&mut self, round: &Sample, window: Bytes, bandwidth: Bandwidth, pressure: Pressure) {
        let is_on_floor = window <= self.window();
        let is_on_reserve = window <= self.reserved();
        self.rtt = round.mean_rtt();
        self.follow_peak(round, is_on_reserve);
        self.follow_cubic(round, window, is_on_floor, pressure);
        let is_lossy = pressure.is_lossy || self.is_new_loss(self.smoothed.loss.min(round.loss_rate()));
        let pressure = Pressure { is_lossy, ..pressure };
        self.follow_pressure(pressure);
        if self.calm_rounds >= BANDWIDTH_ROUNDS as u32 {
            self.reserve.on_calm_round(round);
        }
        self.reserve.end_round(round, self.peak().loss);
        self.follow_others(round, is_on_floor, bandwidth, pressure);
    }

    pub fn peak_rate(&self) -> Bandwidth {
        self.peak().rate
    }

    fn peak(&self) -> Level {
        cmp::max_by_key(self.peaks[0], self.peaks[1], |peak| peak.rate)
    }

    /// BBR's loss goes on whatever we send, and so passes for the link's own. But it came as the rate fell.
    fn is_new_loss(&self, loss: f64) -> bool {
        self.has_yielded() && loss > 2.0 * (self.peak().loss + LOSS_MARGIN)
    }

    fn reserved(&self) -> Bytes {
        let is_on_trial = matches!(self.others, Others::OnTrial { .. });
        if self.pressed_rounds > LASTING_ROUNDS && !is_on_trial { self.reserve.rate() * self.rtt } else { Bytes::ZERO }
    }

    fn follow_peak(&mut self, round: &Sample, is_on_reserve: bool) {
        // A share of a peak that was itself only a share would dwindle to nothing. But a slower link presses us too.
        if !is_on_reserve {
            let is_pressed = self.pressed_rounds > LASTING_ROUNDS;
            self.peak_age += if is_pressed { round.duration() / 4 } else { round.duration() };
        }
        if self.peak_age > MEMORY / 2 {
            self.peaks = [self.peaks[1], Level::default()];
            self.reserve.start_period();
            self.peak_age = Duration::ZERO;
        }
        let weight = 1.0 / BANDWIDTH_ROUNDS as f64;
        self.smoothed.rate = self.smoothed.rate * (1.0 - weight) + round.delivery_rate() * weight;
        self.smoothed.loss += (round.loss_rate() - self.smoothed.loss) / f64::from(LASTING_ROUNDS);
        self.peaks[1] = cmp::max_by_key(self.peaks[1], self.smoothed, |level| level.rate);
    }

    fn follow_pressure(&mut self, pressure: Pressure) {
        if pressure.is_any() {
            self.pressed_rounds = self.pressed_rounds.saturating_add(1);
            self.calm_rounds = 0;
        } else if self.calm_rounds < LASTING_ROUNDS {
            self.calm_rounds += 1;
        } else {
            self.pressed_rounds = 0;
        }
    }

    fn follow_cubic(&mut self, round: &Sample, window: Bytes, is_on_floor: bool, pressure: Pressure) {
        self.rounds_since_cut = self.rounds_since_cut.saturating_add(1);
        // A CUBIC flow that was here first would hold its part of the queue that a newcomer fills, until the first loss.
        let is_uncut = self.rounds_since_cut > self.pressed_rounds.saturating_add(1);
        let least = if !pressure.is_queued {
            window.min(self.share(FAIR_SHARE))
        } else if is_uncut && self.pressed_rounds < LASTING_ROUNDS {
            self.share(RESERVED_SHARE)
        } else {
            Bytes::ZERO
        };
        // A newcomer's slow start loses packets for several rounds, and is one event.
        if pressure.is_lossy && self.rounds_since_cut > BANDWIDTH_ROUNDS as u32 {
            self.cubic.on_congestion();
            self.rounds_since_cut = 0;
        } else if self.cubic.window() < least || (!pressure.is_queued && !self.has_yielded()) {
            self.cubic = Cubic::at(least, self.segment);
        } else if self.cubic.window() < self.share(if is_on_floor { MAX_FLOOR_SHARE } else { FAIR_SHARE }) {
            self.cubic.advance(round.duration(), round.mean_rtt());
        }
    }

    fn follow_others(&mut self, round: &Sample, is_on_floor: bool, bandwidth: Bandwidth, pressure: Pressure) {
        let latest = if pressure.is_lossy && is_on_floor { round.loss_rate() } else { 0.0 };
        self.loss += (latest - self.loss) / f64::from(LASTING_ROUNDS);
        // By then the bandwidth is that of the pressed link.
        let is_suspect = is_on_floor && self.loss > 2.0 * LOSS_MARGIN && self.pressed_rounds > BANDWIDTH_ROUNDS as u32;
        let rate = bandwidth.max(self.smoothed.rate);
        // Heavy loss is too costly to put up with for long.
        let trial_interval = if self.loss > 2.0 * OVERLOAD { MAX_HOLD / 8 } else { MAX_HOLD / 2 };
        self.others = match self.others {
            Others::Unknown if is_suspect => Others::OnTrial { rounds: 0, rate_before: bandwidth },
            // Our own excess is long gone by then.
            Others::OnTrial { rounds, .. }
                if rounds > LASTING_ROUNDS && round.is_flood(2.0 * self.peak().loss + OVERLOAD / 2.0) =>
            {
                Others::Present { age: Duration::ZERO }
            }
            Others::OnTrial { rate_before, .. } if pressure.is_any() && rate < rate_before * PROBE_SHARE => {
                Others::Present { age: Duration::ZERO }
            }
            Others::OnTrial { rounds, rate_before }
                if rounds < TRIAL_ROUNDS || self.is_new_loss(self.smoothed.loss) =>
            {
                Others::OnTrial { rounds: rounds.saturating_add(1), rate_before }
            }
            // The link is slower, so the best rate no longer holds.
            Others::OnTrial { .. } => {
                *self = Self::new(self.segment);
                Others::Unknown
            }
            Others::Present { age } if age < trial_interval => Others::Present { age: age + round.duration() },
            Others::Present { .. } | Others::Unknown => Others::Unknown,
        };
    }
}
