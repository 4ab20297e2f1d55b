//! Sends less for one round, to learn whose the queue is.

use std::time::Instant;

use super::{CRUISE, Cause, Controller, Cubic, DIP_EVERY, JITTER, LEAST_PACKETS, Phase, Sample};

impl Controller {
    pub(super) fn dip_is_due(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.last_dip.0).as_secs_f64() >= DIP_EVERY.0 && self.last_dip.1 >= DIP_EVERY.1
    }

    /// For one round, sends less than the link has just carried. If the queue is ours, it empties.
    pub(super) fn dip(&mut self, now: Instant, round: &Sample) {
        let resume = self.window;
        let delivered = self.window.min(round.peak_flight) * round.acked / round.settled();
        (self.last_dip, self.last_calm) = ((now, 0), now);
        self.path.dip();
        // On a very short path, the few packets that fit in no queue at all would leave both ends idle.
        let rtt = self.path.empty_rtt().max(self.unseen_queue());
        self.relieve(now, delivered * rtt / round.least_rtt * 0.9, Cause::Dip { resume, before: *round });
    }

    /// A dip takes a shorter queue than this for none.
    fn unseen_queue(&self) -> f64 {
        (self.path.allowance() / 3.0).max(JITTER / 2.0)
    }

    pub(super) fn end_dip(&mut self, now: Instant, round: &Sample, resume: f64, before: &Sample) {
        let (empty, allowance) = (self.path.empty_rtt(), self.path.allowance());
        // On a slow link, even the fewest packets queue behind each other.
        let least_queue = (LEAST_PACKETS * self.packet / before.rate()).min(4.0 * JITTER);
        if round.least_rtt - empty < self.unseen_queue().max(least_queue) {
            if round.offered_rate() < before.rate() {
                self.loss.learn(self.count(round));
            }
            self.goal = resume.min(resume * (empty + allowance) / before.least_rtt);
            (self.phase, self.fits, self.window) = (CRUISE, self.goal, self.window.min(self.goal));
            return;
        }
        // If sending less changed nothing, the delay is a longer route, or wholly someone else's queue.
        if before.least_rtt - round.least_rtt < allowance / 2.0 {
            self.path.rebase();
        }
        if !matches!(self.phase, Phase::Compete(_)) {
            self.phase = Phase::Compete(Cubic::starting_at(now, resume / self.share_of_packet()));
        }
        self.goal = resume;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds of data that a dip leaves in flight, after a round that had `rtt` of them.
    fn left_by_a_dip(empty_rtt: f64, rtt: f64) -> f64 {
        let (now, window) = (Instant::now(), 1e7);
        let mut controller = Controller { window, ..Controller::new(now, 1200, 1) };
        controller.path.add(now, empty_rtt / 1e3);
        controller.dip(now, &Sample { acked: window, peak_flight: window, least_rtt: rtt / 1e3, ..Sample::new(now) });
        (controller.window / window * rtt * 10.0).round() / 10.0
    }

    #[test]
    fn a_dip_empties_the_queue_as_far_as_timers_can_see() {
        assert_eq!([left_by_a_dip(100.0, 120.0), left_by_a_dip(0.05, 10.0)], [90.0, 1.8]);
    }
}
