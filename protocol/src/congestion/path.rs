use std::time::Instant;

/// Timers and schedulers are no more exact than this, so a shorter delay is no evidence of a queue.
pub const JITTER: f64 = 0.002;
/// A busy host leaves either end off the processor for this long, and the queue must last that out.
const TIME_SLICE: f64 = 0.006;
/// The queue to keep, as a share of the round trip.
const QUEUE_SHARE: f64 = 1.0 / 6.0;
/// How long the least round trip is believed, in seconds.
const MEMORY: f64 = 30.0;

/// What round trips have shown of the path. Times are in seconds.
#[derive(Debug, Clone, Copy)]
pub struct Path {
    /// The least round trip before the last dip, and since.
    recent: [f64; 2],
    /// The least in the last period of [`MEMORY`], and in this one.
    lasting: [f64; 2],
    period_began: Instant,
    /// The delay at which the queue overflowed.
    depth: Option<f64>,
}

impl Path {
    pub fn new(now: Instant) -> Self {
        Self { recent: [f64::INFINITY; 2], lasting: [f64::INFINITY; 2], period_began: now, depth: None }
    }

    pub fn add(&mut self, now: Instant, rtt: f64) {
        if now.saturating_duration_since(self.period_began).as_secs_f64() > MEMORY {
            // The path may have a deeper queue by now.
            self.depth = self.depth.map(|depth| depth.max(JITTER) * 1.25);
            (self.lasting, self.period_began) = ([self.lasting[1], f64::INFINITY], now);
        }
        self.recent[1] = self.recent[1].min(rtt);
        self.lasting[1] = self.lasting[1].min(rtt);
    }

    /// The round trip without our own queue. It includes any that others keep.
    pub fn base_rtt(&self) -> f64 {
        self.recent[0].min(self.recent[1])
    }

    /// The round trip with no queue at all, unless the route has changed.
    pub fn empty_rtt(&self) -> f64 {
        self.lasting[0].min(self.lasting[1]).min(self.base_rtt())
    }

    /// The delay that our queue may add.
    pub fn allowance(&self) -> f64 {
        let wanted = self.wanted();
        self.depth.map_or(wanted, |depth| (depth / 2.0).clamp(JITTER * 0.75, wanted))
    }

    /// The delay that we may add beyond the allowance, and still not overflow the queue.
    pub fn spare_depth(&self) -> f64 {
        self.depth.map_or(f64::INFINITY, |depth| depth.max(JITTER) / 5.0)
    }

    fn wanted(&self) -> f64 {
        (self.empty_rtt() * QUEUE_SHARE).max(TIME_SLICE)
    }

    pub fn is_empty_at(&self, rtt: f64) -> bool {
        rtt - self.empty_rtt() < (self.allowance() / 4.0).max(JITTER / 2.0)
    }

    /// Whether the queue is too short for the usual allowance.
    pub fn is_shallow(&self) -> bool {
        self.depth.is_some_and(|depth| depth < 2.0 * self.wanted())
    }

    /// A burst can overflow a queue that is not standing, so a low reading is believed outright only from a flood.
    pub fn overflowed_at(&mut self, rtt: f64, is_flood: bool) {
        self.depth = Some((rtt - self.empty_rtt()).max(if is_flood { 0.0 } else { self.allowance() * 1.5 }));
    }

    /// Starts a new period for the base round trip.
    pub fn dip(&mut self) {
        self.recent = [self.recent[1], f64::INFINITY];
    }

    /// Takes the round trip since the last dip for the base, however much less it was before.
    pub fn rebase(&mut self) {
        self.recent[0] = f64::INFINITY;
    }
}
