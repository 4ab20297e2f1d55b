use std::time::{Duration, Instant};

use super::Priority;
use super::parameters::{
    BACKGROUND_DIVISOR, IDLE_GROWTH, MEMORY, MIN_QUEUE, QUEUE_SHARE, SHORT_QUEUE_SHARE, SHORT_QUEUE_WAIT, TIMER_NOISE,
};
use super::path::Path;

/// How long a queue to keep at the bottleneck: enough that it never idles, and too little to overflow it.
#[derive(Debug, Clone)]
pub struct QueueTarget {
    priority: Priority,
    /// What a queue that has overflowed leaves us, and when that was.
    short: Option<(Duration, Instant)>,
    /// The rounds in a row in which no queue formed.
    empty_rounds: i32,
}

impl QueueTarget {
    pub fn new(priority: Priority) -> Self {
        Self { priority, short: None, empty_rounds: 0 }
    }

    pub fn get(&self, path: &Path) -> Duration {
        match self.priority {
            Priority::Normal => self.for_normal_priority(path),
            Priority::Background => {
                (self.for_normal_priority(path) / BACKGROUND_DIVISOR).max(TIMER_NOISE * 3 / 4).max(path.jitter() / 2)
            }
        }
    }

    fn for_normal_priority(&self, path: &Path) -> Duration {
        let usual = path.min_rtt().mul_f64(QUEUE_SHARE).max(MIN_QUEUE);
        // Less than the error of the base round trip would shrink the window on an idle link.
        let least = (path.jitter() / 3).max(TIMER_NOISE);
        self.short.map_or(usual, |(short, _)| short.max(least).min(usual))
    }

    /// The target to aim the window at. It is more while the link has room, so that the window grows faster.
    pub fn aim(&self, path: &Path) -> Duration {
        let target = self.get(path);
        // The first two rounds cannot yet show the effect of the window that they have set.
        // A short queue is also empty for a while whenever TCP has backed off, and has no room to overshoot in.
        let wait = if self.is_short() && self.priority == Priority::Normal { SHORT_QUEUE_WAIT } else { 2 };
        let grown = target.mul_f64(IDLE_GROWTH.powi((self.empty_rounds - wait).clamp(0, 30)));
        let most = match self.priority {
            Priority::Normal => path.base_rtt() / 2,
            Priority::Background => self.for_normal_priority(path).max(2 * TIMER_NOISE),
        };
        grown.min(most).max(target)
    }

    pub fn is_short(&self) -> bool {
        self.short.is_some()
    }

    /// Whether a queue that has overflowed could hold packets for this long.
    pub fn fits_a_short_queue(&self, delay: Duration) -> bool {
        self.short.is_some_and(|(short, _)| delay < short.div_f64(SHORT_QUEUE_SHARE) + TIMER_NOISE)
    }

    /// Packets were lost to a queue that held them for `depth`.
    pub fn shorten(&mut self, now: Instant, depth: Duration, path: &Path) {
        let short = depth.mul_f64(SHORT_QUEUE_SHARE);
        if short < self.for_normal_priority(path) {
            self.short = Some((short, now));
        }
    }

    /// `is_tested` is whether the window was as large as the target asks for.
    pub fn end_round(&mut self, now: Instant, queue: Duration, is_tested: bool, path: &Path) {
        self.short.take_if(|(_, since)| now.saturating_duration_since(*since) > MEMORY);
        let is_empty = queue < (self.aim(path) / 3).max(TIMER_NOISE / 2);
        self.empty_rounds = if is_empty && is_tested { self.empty_rounds.saturating_add(1) } else { 0 };
    }
}
