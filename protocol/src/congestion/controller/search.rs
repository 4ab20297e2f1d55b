//! Ends a search within a round, once a queue shows that the link is full.

use std::time::Instant;

use super::{Cause, Controller, JITTER, Pause, Phase};

impl Controller {
    pub(super) fn end_moment(&mut self, now: Instant) {
        let moment = self.moment.roll(now);
        self.peak_rtt = self.peak_rtt.max(moment.least_rtt);
        let (count, base, allowance) = (self.count(&moment), self.path.base_rtt(), self.path.allowance());
        let Phase::Search { pause, .. } = &mut self.phase else { return };
        let is_flooded = count.lost >= 4.0 && count.lost > (self.loss.background() + 0.1) * count.sent;
        let is_queued = moment.least_rtt - base > (allowance / 3.0).max(JITTER);
        *pause = (is_queued || is_flooded).then(|| match *pause {
            Some(pause) => Pause { acked: pause.acked + moment.acked, moments: pause.moments + 1, ..pause },
            None => Pause { since: now, flight: moment.peak_flight, acked: 0.0, moments: 0 },
        });
        // A stall at either end also looks like a queue, but not for long.
        if let Some(Pause { since, acked, moments, .. }) = *pause
            && moments >= if is_flooded { 1 } else { 3 }
        {
            if is_flooded {
                self.path.overflowed_at(moment.least_rtt, true);
            }
            let rate = (acked / now.saturating_duration_since(since).as_secs_f64()).max(self.last_round.rate());
            let window = self.carrying(rate, base + self.path.allowance());
            self.relieve(now, window.max(self.fits), Cause::Delay);
        }
    }

    /// The window that delivers `rate` when a round trip takes `rtt`.
    fn carrying(&self, rate: f64, rtt: f64) -> f64 {
        rate * rtt / (1.0 - self.loss.background())
    }
}
