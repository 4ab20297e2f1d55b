use std::time::{Duration, Instant};

use super::parameters::{ACK_DELAY, PACING_BURST, SILENCE_PROBES, TIMER_NOISE};
use super::sample::Ack;
use super::{Bandwidth, Bytes};

/// Makes the window depend on the time, in the two cases where quinn's own timing does harm.
///
/// quinn sends a quarter faster than the window's rate, in bursts, which a policer drops. And its probes
/// in a silence come half as often each time, so that a long burst of loss takes them one by one.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pacer {
    in_flight: Bytes,
    /// The rate to keep to, and when the bytes so far will have been paid for.
    pacing: Option<(Bandwidth, Instant)>,
    /// When the first packet since the last acknowledgement was sent.
    silent_since: Option<Instant>,
    /// When one more packet may go, whatever the window.
    next_probe: Option<Instant>,
}

impl Pacer {
    /// `now` is asked only if the answer depends on it.
    pub fn window(&self, window: Bytes, packet: Bytes, now: impl FnOnce() -> Instant) -> Bytes {
        // quinn sends a packet only if that leaves less than the window in flight.
        let one_more = packet + Bytes(1);
        match (self.next_probe, self.pacing) {
            (Some(at), _) => window.max(one_more + if now() >= at { self.in_flight } else { Bytes::ZERO }),
            (None, Some((rate, paid_at))) => {
                let allowed = rate * now().saturating_duration_since(paid_at).min(burst_time(rate, packet));
                // quinn paces by the window that it is told, so one that followed the flight would slow it more and
                // more. It then sends up to ten packets at once, which only a small window cannot afford.
                if allowed >= packet && window > packet * 40.0 {
                    return window;
                }
                (window + one_more).min(self.in_flight + allowed + Bytes(1))
            }
            (None, _) => window.max(one_more),
        }
    }

    /// When the window opens by itself.
    pub fn wake_up(&self, packet: Bytes) -> Option<Instant> {
        let paced = self.pacing.map(|(rate, paid_at)| paid_at + ((packet + Bytes(1)) / rate).max(TIMER_NOISE));
        self.next_probe.or(paced)
    }

    pub fn set_rate(&mut self, now: Instant, rate: Option<Bandwidth>) {
        let paid_at = self.pacing.map_or(now.checked_sub(PACING_BURST).unwrap_or(now), |(_, paid_at)| paid_at);
        self.pacing = rate.map(|rate| (rate.max(Bandwidth(1500)), paid_at));
    }

    /// How long the first packet since the last acknowledgement has waited for one.
    pub fn silence(&self, now: Instant) -> Duration {
        self.silent_since.map_or(Duration::ZERO, |since| now.saturating_duration_since(since))
    }

    pub fn on_ack(&mut self, ack: Ack) {
        self.in_flight = ack.in_flight.saturating_sub(ack.bytes);
        self.silent_since = None;
        self.next_probe = None;
    }

    pub fn on_loss(&mut self, bytes: Bytes) {
        self.in_flight = self.in_flight.saturating_sub(bytes);
    }

    /// An acknowledgement is overdue after `rtt`.
    pub fn on_sent(&mut self, now: Instant, bytes: Bytes, rtt: Duration, bandwidth: Bandwidth, packet: Bytes) {
        self.in_flight += bytes;
        if let Some((rate, paid_at)) = &mut self.pacing {
            let earliest = now.checked_sub(burst_time(*rate, packet)).unwrap_or(now);
            *paid_at = earliest.max(*paid_at) + bytes / *rate;
        }
        self.silent_since.get_or_insert(now);
        let silence = self.silence(now);
        if silence > rtt {
            // Each needs an acknowledgement of its own, and together they must not fill even a slow link.
            let closest = (2 * ACK_DELAY).max((packet * 4.0 / bandwidth).min(rtt));
            self.next_probe = Some(now + closest.max(silence / SILENCE_PROBES));
        }
    }
}

fn burst_time(rate: Bandwidth, packet: Bytes) -> Duration {
    PACING_BURST + packet / rate
}
