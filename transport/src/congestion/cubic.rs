use std::time::Duration;

use super::Bytes;

/// The window that a TCP CUBIC flow would have in our place. The names and numbers are those of RFC 9438.
#[derive(Debug, Clone, Copy)]
pub struct Cubic {
    segment: Bytes,
    w_max: Bytes,
    w_est: Bytes,
    k: Duration,
    t: Duration,
}

const C: f64 = 0.4;
const BETA: f64 = 0.7;
const ALPHA: f64 = 3.0 * (1.0 - BETA) / (1.0 + BETA);

impl Cubic {
    pub fn at(window: Bytes, segment: Bytes) -> Self {
        Self { segment, w_max: window, w_est: window, k: Duration::ZERO, t: Duration::ZERO }
    }

    pub fn window(&self) -> Bytes {
        let segments = self.w_max.ratio(self.segment) + C * (self.t.as_secs_f64() - self.k.as_secs_f64()).powi(3);
        self.w_est.max(self.segment * segments)
    }

    pub fn advance(&mut self, time: Duration, rtt: Duration) {
        self.t += time;
        self.w_est += self.segment * (ALPHA * time.div_duration_f64(rtt.max(Duration::from_micros(100))));
    }

    pub fn on_congestion(&mut self) {
        let window = self.window();
        // Losing before the last plateau means that someone else needs room.
        self.w_max = if window < self.w_max { window * ((1.0 + BETA) / 2.0) } else { window };
        self.w_est = window * BETA;
        self.k = Duration::from_secs_f64((self.w_max.saturating_sub(self.w_est).ratio(self.segment) / C).cbrt());
        self.t = Duration::ZERO;
    }
}
