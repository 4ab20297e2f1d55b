use std::time::Instant;

/// What the acknowledgements of one stretch of time showed. Sizes are in bytes and times in seconds.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub start: Instant,
    /// Set when it ends.
    pub length: f64,
    pub acked: f64,
    pub lost: f64,
    /// The least is the standing queue: jitter and late acknowledgements only ever add to it.
    pub least_rtt: f64,
    pub peak_flight: f64,
}

impl Sample {
    pub fn new(start: Instant) -> Self {
        Self { start, length: 0.0, acked: 0.0, lost: 0.0, least_rtt: f64::INFINITY, peak_flight: 0.0 }
    }

    pub fn age(&self, now: Instant) -> f64 {
        now.saturating_duration_since(self.start).as_secs_f64()
    }

    /// Ends this one, and starts the next in its place.
    pub fn roll(&mut self, now: Instant) -> Self {
        Self { length: self.age(now), ..std::mem::replace(self, Self::new(now)) }
    }

    pub fn settled(&self) -> f64 {
        self.acked + self.lost
    }

    pub fn rate(&self) -> f64 {
        self.acked / self.length.max(1e-6)
    }

    pub fn offered_rate(&self) -> f64 {
        self.settled() / self.length.max(1e-6)
    }
}
