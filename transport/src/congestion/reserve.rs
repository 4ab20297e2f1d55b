use super::Bandwidth;
use super::parameters::{HEAVY_LOSS, HEAVY_ROUNDS, LASTING_ROUNDS, MIN_RESERVED_SHARE, OVERLOAD, RESERVED_SHARE};
use super::sample::Sample;

/// The rate that is kept whatever the loss, since BBR ignores loss and takes all that is yielded.
///
/// Several eoj flows that each kept theirs would overload the link, and each would take the others for BBR.
/// So it is a share of a rate that came with no pressure, it waits for heavy loss, and it shrinks in an overload.
#[derive(Debug, Clone)]
pub struct Reserve {
    /// The fastest calm round in the last period of the floor's memory, and in this one.
    calm_rates: [Bandwidth; 2],
    /// The share of recent rounds with heavy loss.
    heavy_rounds: f64,
    is_needed: bool,
    share: f64,
}

impl Reserve {
    pub fn new() -> Self {
        Self { calm_rates: Default::default(), heavy_rounds: 0.0, is_needed: false, share: RESERVED_SHARE }
    }

    pub fn rate(&self) -> Bandwidth {
        let best = self.calm_rates[0].max(self.calm_rates[1]);
        if self.is_needed { best * self.share } else { Bandwidth::default() }
    }

    pub fn on_calm_round(&mut self, round: &Sample) {
        self.calm_rates[1] = self.calm_rates[1].max(round.delivery_rate());
    }

    pub fn start_period(&mut self) {
        self.calm_rates = [self.calm_rates[1], Bandwidth::default()];
    }

    /// `usual_loss` is what the link lost at its best rate.
    pub fn end_round(&mut self, round: &Sample, usual_loss: f64) {
        let latest = if round.loss_rate() > 2.0 * usual_loss + HEAVY_LOSS { 1.0 } else { 0.0 };
        self.heavy_rounds += (latest - self.heavy_rounds) / f64::from(2 * LASTING_ROUNDS);
        // BBR pauses now and then, so it takes less to go on than to begin.
        self.is_needed = self.heavy_rounds > if self.is_needed { HEAVY_ROUNDS / 2.0 } else { HEAVY_ROUNDS };

        // A newcomer's start loses far more, but is soon over.
        let excess = (round.loss_rate() - usual_loss - OVERLOAD).min(OVERLOAD);
        let change = -excess * round.duration().as_secs_f64();
        self.share = (self.share * change.exp()).clamp(MIN_RESERVED_SHARE, RESERVED_SHARE);
    }
}
