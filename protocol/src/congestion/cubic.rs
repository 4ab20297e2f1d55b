use std::time::Instant;

/// The window, in packets, that a TCP CUBIC flow would have in our place (RFC 9438).
#[derive(Debug, Clone, Copy)]
pub struct Cubic {
    epoch: Instant,
    plateau: f64,
    seconds_to_plateau: f64,
    reno: f64,
}

const C: f64 = 0.4;
const BETA: f64 = 0.7;

impl Cubic {
    pub fn starting_at(now: Instant, window: f64) -> Self {
        Self { epoch: now, plateau: window, seconds_to_plateau: 0.0, reno: window }
    }

    pub fn after_loss(&self, now: Instant, window: f64) -> Self {
        // Losing before the last plateau means that someone else needs room.
        let plateau = if window < self.plateau { window * (1.0 + BETA) / 2.0 } else { window };
        let seconds_to_plateau = ((plateau - window * BETA) / C).cbrt();
        Self { epoch: now, plateau, seconds_to_plateau, reno: window * BETA }
    }

    pub fn pass_round_trips(&mut self, count: f64) {
        self.reno += count * 3.0 * (1.0 - BETA) / (1.0 + BETA);
    }

    pub fn window(&self, now: Instant) -> f64 {
        let seconds = now.saturating_duration_since(self.epoch).as_secs_f64() - self.seconds_to_plateau;
        self.reno.max(C * seconds.powi(3) + self.plateau)
    }
}
