use std::time::Duration;

use super::Bytes;
use super::parameters::{OVERLOAD, STARTUP_LOOKS, TIMER_NOISE};
use super::sample::{Ack, Sample};

/// Sees within a part of a round trip that the link is full.
///
/// Once we send faster than it carries, every look shows a longer round trip than the last, or much
/// loss. Jitter and a burst of loss show in one look only.
#[derive(Debug, Clone, Copy, Default)]
pub struct Startup {
    look: Option<Sample>,
    overload: Option<Overload>,
}

/// The looks in a row that have shown it.
#[derive(Debug, Clone, Copy)]
struct Overload {
    sample: Sample,
    looks: u32,
    lossy_looks: u32,
    largest_rise: Duration,
}

impl Startup {
    /// Whether the window should wait for the verdict.
    pub fn is_in_doubt(&self) -> bool {
        self.overload.is_some_and(|overload| overload.looks >= 2)
    }

    pub fn on_loss(&mut self, bytes: Bytes) {
        if let Some(look) = &mut self.look {
            look.add_loss(bytes);
        }
        if let Some(overload) = &mut self.overload {
            overload.sample.add_loss(bytes);
        }
    }

    /// If the link is full, returns what has come since it was. It was busy throughout, so that gives its rate.
    pub fn on_ack(&mut self, ack: Ack, min_rtt: Duration, packet: Bytes) -> Option<Sample> {
        let Some(look) = &mut self.look else {
            self.look = Some(Sample::after(ack));
            return None;
        };
        look.add(ack);
        if let Some(overload) = &mut self.overload {
            overload.sample.add(ack);
        }
        let (shortest, fewest) = ((min_rtt / STARTUP_LOOKS).max(2 * TIMER_NOISE), packet * 4.0);
        if look.duration() < shortest || look.acked < fewest {
            return None;
        }

        let look = std::mem::replace(look, Sample::after(ack));
        let is_lossy = look.lost >= fewest && look.loss_rate() > OVERLOAD;
        if !is_lossy && look.rtt_rise() <= look.duration().mul_f64(OVERLOAD) {
            self.overload = None;
            return None;
        }
        let first = Overload { sample: look, looks: 0, lossy_looks: 0, largest_rise: Duration::ZERO };
        let overload = self.overload.get_or_insert(first);
        overload.looks += 1;
        overload.lossy_looks += u32::from(is_lossy);
        overload.largest_rise = overload.largest_rise.max(look.rtt_rise());
        let is_queued = overload.sample.rtt_rise() > 2 * overload.largest_rise + shortest / 2;
        (is_queued || overload.lossy_looks >= 2).then_some(overload.sample)
    }
}
