//! Tells loss that we caused from the link's own, and backs off for the first.

use std::time::Instant;

use super::{CALM_ROUNDS, Cause, Ceiling, Controller, Count, FIRST_GROWTH, JITTER, Phase, Sample};

impl Controller {
    pub(super) fn overflow(&mut self, round: &Sample) -> Option<Count> {
        let count = self.count(round);
        match self.phase {
            // The link's own loss is not known yet, so only a flood counts.
            Phase::Search { growth: FIRST_GROWTH, .. } => {
                Some(count).filter(|_| count.lost >= 8.0 && count.lost > 0.25 * count.sent)
            }
            _ => self.loss.ours(count),
        }
    }

    /// Learns the link's own loss from a round that cannot have overflowed: the window was just cut
    /// to less than got through, or the queue was empty at every moment.
    pub(super) fn learn_if_calm(&mut self, round: &Sample, peak_rtt: f64) {
        let was_cut = self.ceiling.is_some_and(|ceiling| ceiling.rounds < CALM_ROUNDS)
            && self.relief.is_none_or(|relief| !relief.is_stale);
        let was_empty =
            self.path.is_empty_at(peak_rtt) && self.path.allowance() > 4.0 * JITTER && !self.path.is_shallow();
        let count = self.count(round);
        // In a small window any loss stands out, and leaving those rounds out would hide the link's.
        let is_chance = !self.loss.stands_out(count) || (count.lost <= 2.0 && self.path.is_empty_at(round.least_rtt));
        if (was_cut || was_empty) && is_chance {
            self.loss.learn(count);
        }
        // It was the link's own loss after all.
        self.ceiling.take_if(|ceiling| ceiling.rounds > 0 && self.loss.explains(ceiling.cause));
    }

    pub(super) fn on_overflow(&mut self, now: Instant, round: &Sample, cause: Count, peak_rtt: f64) {
        let survived = round.acked / round.settled() / (1.0 - self.loss.background());
        // Below what overflowed, by a margin that grows with the loss.
        let mut window = self.window.min(round.peak_flight * 1.1)
            * (survived - (2.0 * (1.0 - survived)).clamp(0.01, 0.05)).clamp(0.1, 0.99)
            - self.packet;
        let unit = self.share_of_packet();
        if let Phase::Compete(cubic) = &mut self.phase {
            *cubic = cubic.after_loss(now, self.window / unit);
            window = window.min(cubic.window(now) * unit);
        }
        if survived < 0.95 {
            self.path.overflowed_at(peak_rtt, true);
        }
        self.ceiling = Some(Ceiling { window, cause, rtt: peak_rtt, rounds: 0 });
        self.relieve(now, window, Cause::Loss);
    }
}
