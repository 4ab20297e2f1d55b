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
        self.relieve(
            now,
            delivered * self.path.empty_rtt() / round.least_rtt * 0.9,
            Cause::Dip { resume, before: *round },
        );
    }

    pub(super) fn end_dip(&mut self, now: Instant, round: &Sample, resume: f64, before: &Sample) {
        let (empty, allowance) = (self.path.empty_rtt(), self.path.allowance());
        // On a slow link, even the fewest packets queue behind each other.
        let least_queue = (LEAST_PACKETS * self.packet / before.rate()).min(4.0 * JITTER);
        if round.least_rtt - empty < (allowance / 3.0).max(JITTER / 2.0).max(least_queue) {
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
