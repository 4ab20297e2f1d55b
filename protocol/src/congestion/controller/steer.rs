//! Sets the window after an ordinary round, from the delay that it showed.

use std::time::Instant;

use super::{CALM_ROUNDS, CRUISE, Controller, DIP_EVERY, JITTER, LATER_GROWTH, MOST_YIELD, Phase, Sample};

impl Controller {
    /// `tested` is the window that `round` shows the effect of.
    pub(super) fn steer(&mut self, now: Instant, round: &Sample, tested: f64) {
        let (base, allowance) = (self.path.base_rtt(), self.path.allowance());
        let queue = round.least_rtt - base;
        // A few packets more than the allowance favour the smaller of two flows, so that they even out.
        let unit = self.share_of_packet();
        let bonus =
            (2.5 * (self.window / unit).sqrt() * unit).min(self.window * self.path.spare_depth() / round.least_rtt);
        let fitting = tested * (base + allowance) / round.least_rtt + bonus;
        let mut goal = ((self.window + fitting) / 2.0).max(if queue < allowance { self.window } else { 0.0 });
        if let Some(ceiling) = &mut self.ceiling {
            ceiling.rounds += 1;
            if ceiling.rounds == CALM_ROUNDS + 1
                && ceiling.cause.lost > 2.0 * self.loss.background() * ceiling.cause.sent
            {
                self.path.overflowed_at(ceiling.rtt, false);
            }
            let lift = 1.0 + (f64::from(ceiling.rounds) / 24.0).powi(3);
            goal = goal.min(ceiling.window * lift + f64::from(ceiling.rounds) * self.packet / 8.0);
            self.ceiling.take_if(|_| lift > 1.3);
        }
        // An empty queue is all that a dip would show, unless there is loss to account for.
        let is_empty = self.path.is_empty_at(round.least_rtt);
        if is_empty
            && (round.lost == 0.0 || now.saturating_duration_since(self.last_calm).as_secs_f64() < 5.0 * DIP_EVERY.0)
        {
            self.last_dip = (now, 0);
        }

        match &mut self.phase {
            Phase::Search { .. } if queue > (allowance / 2.0).max(JITTER) => (self.phase, self.goal) = (CRUISE, goal),
            Phase::Search { growth, .. } => *growth = growth.max((*growth * 2.0).min(1.0)),
            Phase::Compete(cubic) => {
                cubic.pass_round_trips(round.length / round.least_rtt);
                self.goal = (cubic.window(now) * unit).min(self.window * 1.5).max(goal).max(self.window);
                if is_empty && self.ceiling.is_none() {
                    (self.phase, self.fits) = (CRUISE, tested);
                }
            }
            Phase::Cruise { empty, too_long } => {
                if queue < allowance {
                    self.fits = self.fits.max(tested).min(self.window);
                }
                let floor = self.fits * MOST_YIELD;
                *empty =
                    if queue < (allowance / 4.0).max(JITTER * 0.75) && self.ceiling.is_none() { *empty + 1 } else { 0 };
                *too_long = if goal < floor && queue > 1.5 * allowance { *too_long + 1 } else { 0 };
                self.goal = goal.max(floor);
                self.window = self.window.min(self.goal);
                if *too_long >= 2 {
                    self.dip(now, round);
                } else if *empty >= 2 {
                    self.phase = Phase::Search { growth: LATER_GROWTH, pause: None };
                }
            }
        }
    }
}
