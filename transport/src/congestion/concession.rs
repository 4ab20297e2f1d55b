use std::time::Duration;

use super::Priority;
use super::ceiling::lift;
use super::parameters::{BACKGROUND_HOLD, LOSS_EVIDENCE, MAX_HOLD, POLICER_SHARE};

/// Leaves a part of the link unused for other traffic, where yielding to delay cannot make room for it.
///
/// That is behind a policer, which has no delay, and at background priority, which must not wait to be pushed.
/// Shares are of the best rate that the link has given.
#[derive(Debug, Clone, Copy)]
pub struct Concession {
    priority: Priority,
    /// The share that we keep, and since when.
    kept: Option<(f64, Duration)>,
    /// How many of the recent rounds had loss that we did not cause. The count fades.
    lossy_rounds: f64,
}

impl Concession {
    pub fn new(priority: Priority) -> Self {
        Self { priority, kept: None, lossy_rounds: 0.0 }
    }

    /// The most that we may take.
    pub fn share(&self) -> Option<f64> {
        let hold = match self.priority {
            Priority::Normal => MAX_HOLD,
            Priority::Background => BACKGROUND_HOLD,
        };
        self.kept.map(|(kept, age)| kept + lift(age, hold)).filter(|&share| share < 1.0)
    }

    pub fn advance(&mut self, time: Duration) {
        self.kept = self.kept.map(|(kept, age)| (kept, age.saturating_add(time)));
        self.lossy_rounds *= (-time.div_duration_f64(MAX_HOLD / 2)).exp();
    }

    /// Other traffic has shown itself while we were taking `share`.
    pub fn concede(&mut self, share: f64) {
        let kept = match self.priority {
            Priority::Normal => POLICER_SHARE,
            // Enough is left to see the link free again.
            Priority::Background => (share / 2.0).max(0.01),
        };
        self.kept = Some((kept, Duration::ZERO));
    }

    /// A policer dropped packets while we were taking only `share`.
    pub fn on_unexplained_loss(&mut self, share: f64) {
        self.lossy_rounds += 1.0;
        if self.lossy_rounds > 2.0 * LOSS_EVIDENCE {
            // So much is the link's own, and TCP could do little with the room.
            self.kept = None;
        } else {
            self.concede(share);
        }
    }
}
