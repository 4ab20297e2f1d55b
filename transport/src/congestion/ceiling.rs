use std::time::Duration;

use super::Bytes;
use super::parameters::{CEILING_LIFT, CEILING_SHARE, HOLD_GROWTH, LASTING_ROUNDS, MAX_HOLD, MIN_ROUND, TIMER_NOISE};
use super::path::Path;

/// Keeps the window under one that has overflowed, where a queue is too short to show as delay.
///
/// A limit that is found again at the same window is held longer each time. A false alarm is not
/// found again, and so costs little.
#[derive(Debug, Clone, Copy)]
pub struct Ceiling {
    window: Bytes,
    age: Duration,
    hold: Duration,
    is_policed: bool,
}

/// A window that lost too much.
#[derive(Debug, Clone, Copy)]
pub struct Overflow {
    pub window: Bytes,
    /// As much of it as got through.
    pub fits: Bytes,
    pub rtt: Duration,
}

impl Ceiling {
    pub fn new(earlier: Option<Self>, overflow: Overflow, path: &Path) -> Self {
        let hold = earlier.map_or(Duration::ZERO, |earlier| match overflow.window.ratio(earlier.window) {
            // The limit has fallen, which says nothing of how firm it is.
            ratio if ratio < CEILING_SHARE => earlier.hold,
            ratio if ratio < 1.0 + CEILING_LIFT => earlier.hold.mul_f64(HOLD_GROWTH),
            _ => earlier.hold / 2,
        });
        let shortest = overflow.rtt.max(MIN_ROUND) * LASTING_ROUNDS;
        let had_no_queue = overflow.rtt + path.jitter() < path.base_rtt() + 2 * TIMER_NOISE;
        Self {
            window: overflow.fits * CEILING_SHARE,
            age: Duration::ZERO,
            hold: hold.clamp(shortest, MAX_HOLD.max(shortest.mul_f64(HOLD_GROWTH))),
            is_policed: had_no_queue && earlier.is_none_or(|earlier| earlier.is_policed),
        }
    }

    pub fn window(&self) -> Bytes {
        self.window * (1.0 + lift(self.age, self.hold))
    }

    /// Whether every overflow has come with no queue at all.
    pub fn is_policed(&self) -> bool {
        self.is_policed
    }

    /// Whether an overflow of `window` is the one that lifting it was bound to meet.
    pub fn expects_overflow_at(&self, window: Bytes) -> bool {
        (1.0 / CEILING_SHARE..1.0 + CEILING_LIFT).contains(&window.ratio(self.window))
    }

    pub fn advance(&mut self, time: Duration, path: &Path) {
        // Where the queue shows, the target keeps it short, and the ceiling would only hide a link that is faster again.
        let queue_shows = !self.is_policed && path.jitter() < TIMER_NOISE;
        // Well past the window that overflowed, there is no reason left to be slow.
        let is_outdated = lift(self.age, self.hold) > CEILING_LIFT / 2.0;
        let speed = if queue_shows || is_outdated {
            self.hold.div_duration_f64(time.max(MIN_ROUND) * LASTING_ROUNDS).max(1.0)
        } else {
            1.0
        };
        self.age = self.age.saturating_add(time.mul_f64(speed));
    }
}

/// A limit lifts with the cube of its age: slowly at first, and then without end.
pub fn lift(age: Duration, hold: Duration) -> f64 {
    CEILING_LIFT * age.div_duration_f64(hold).powi(3)
}
