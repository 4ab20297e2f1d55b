mod dip;
mod overflow;
mod search;
mod steer;

use std::time::Instant;

use super::cubic::Cubic;
use super::loss::{Count, Loss};
use super::path::{JITTER, Path};
use super::sample::Sample;

const INITIAL_PACKETS: f64 = 64.0;
const LEAST_PACKETS: f64 = 3.0;
/// Growth for each byte acknowledged, when first searching for the link's rate and when searching again.
const FIRST_GROWTH: f64 = 1.7;
const LATER_GROWTH: f64 = 0.125;
/// A dip is due after this many seconds and this many rounds, which bounds its cost on any path.
const DIP_EVERY: (f64, u32) = (4.0, 30);
/// After a cut for loss, these rounds show whether that loss was ours.
const CALM_ROUNDS: u32 = 5;
/// How far the window yields to delay before a dip must show that the queue is ours.
const MOST_YIELD: f64 = 0.8;

/// Sizes are in bytes and times in seconds.
///
/// Time is counted in *rounds*. A round ends when a packet sent during it is acknowledged, so what
/// a round shows is the effect of the window in the round before.
#[derive(Debug, Clone)]
pub struct Controller {
    packet: f64,
    /// The connections that together take one flow's share of a busy link.
    siblings: f64,
    window: f64,
    /// The window moves up to this as acknowledgements come, since a jump would be a burst.
    goal: f64,
    /// The largest window that is known to fit the path.
    fits: f64,
    phase: Phase,
    round: Sample,
    last_round: Sample,
    /// A part of a round: a search cannot wait a whole one to see that it has gone too far.
    moment: Sample,
    /// The longest of this round's moments' round trips.
    peak_rtt: f64,
    path: Path,
    loss: Loss,
    ceiling: Option<Ceiling>,
    relief: Option<Relief>,
    /// When the queue was last seen empty or tested, and the rounds since.
    last_dip: (Instant, u32),
    /// When the link's own loss was last measured.
    last_calm: Instant,
    /// The window in the round before.
    last_window: f64,
}

#[derive(Debug, Clone, Copy)]
enum Phase {
    /// There is no queue, so the link has more to give. Growth pauses for as long as one shows.
    Search {
        growth: f64,
        pause: Option<Pause>,
    },
    /// It counts the rounds in a row with no queue, or with one too long.
    Cruise {
        empty: u32,
        too_long: u32,
    },
    Compete(Cubic),
}

const CRUISE: Phase = Phase::Cruise { empty: 0, too_long: 0 };

/// What has come since a search first met a queue. The link is busy throughout, so this gives its rate.
#[derive(Debug, Clone, Copy)]
struct Pause {
    since: Instant,
    /// The window runs ahead of what is in flight, and is held to this meanwhile.
    flight: f64,
    acked: f64,
    moments: u32,
}

/// A window a little under the one that overflowed the queue, and the rounds since.
#[derive(Debug, Clone, Copy)]
struct Ceiling {
    window: f64,
    /// The loss that set it, and the round trip then.
    cause: Count,
    rtt: f64,
    rounds: u32,
}

/// The window was lowered, and we wait to see the effect.
#[derive(Debug, Clone, Copy)]
struct Relief {
    /// Whether the round under way still shows the old window.
    is_stale: bool,
    cause: Cause,
}

#[derive(Debug, Clone, Copy)]
enum Cause {
    Delay,
    Loss,
    /// The window to go back to, and the round before the dip.
    Dip {
        resume: f64,
        before: Sample,
    },
}

impl Controller {
    pub fn new(now: Instant, packet_size: u16, connections: u16) -> Self {
        let (packet, siblings) = (f64::from(packet_size), f64::from(connections.max(1)));
        Self {
            packet,
            siblings,
            window: INITIAL_PACKETS * packet / siblings,
            goal: 0.0,
            fits: 0.0,
            phase: Phase::Search { growth: FIRST_GROWTH, pause: None },
            round: Sample::new(now),
            last_round: Sample::new(now),
            moment: Sample::new(now),
            peak_rtt: 0.0,
            path: Path::new(now),
            loss: Loss::default(),
            ceiling: None,
            relief: None,
            last_dip: (now, 0),
            last_calm: now,
            last_window: 0.0,
        }
    }

    pub fn window(&self) -> u64 {
        let window = if let Phase::Search { pause: Some(pause), .. } = self.phase {
            pause.flight.min(self.window)
        } else {
            self.window
        };
        window.max(LEAST_PACKETS * self.packet) as u64
    }

    pub fn set_packet_size(&mut self, packet_size: u16) {
        self.packet = packet_size.into();
    }

    pub fn on_lost(&mut self, bytes: u64) {
        self.round.lost += bytes as f64;
        self.moment.lost += bytes as f64;
    }

    /// Nothing got through for several round trips, so the path may be another one now.
    pub fn on_outage(&mut self, now: Instant) {
        *self = Self {
            window: LEAST_PACKETS * self.packet,
            loss: self.loss,
            ..Self::new(now, self.packet as u16, self.siblings as u16)
        };
    }

    /// One acknowledgement, of `bytes` of which the newest left at `sent`. `in_flight` is what remains.
    pub fn on_acked(&mut self, now: Instant, sent: Instant, bytes: u64, in_flight: u64) {
        let (bytes, rtt) = (bytes as f64, now.saturating_duration_since(sent).as_secs_f64().max(1e-6));
        for sample in [&mut self.round, &mut self.moment] {
            sample.acked += bytes;
            sample.least_rtt = sample.least_rtt.min(rtt);
            sample.peak_flight = sample.peak_flight.max(in_flight as f64 + bytes);
        }
        self.path.add(now, rtt);
        self.grow(bytes);
        if self.moment.age(now) >= (self.path.base_rtt() / 10.0).max(JITTER) && self.moment.acked >= 4.0 * self.packet {
            self.end_moment(now);
        }
        if sent >= self.round.start && self.round.age(now) >= 2.0 * JITTER {
            self.end_round(now);
        }
    }

    fn grow(&mut self, acked: f64) {
        let (growth, limit) = match self.phase {
            Phase::Search { pause: Some(_), .. } => return,
            Phase::Search { growth, .. } => (growth, f64::INFINITY),
            _ => (((self.goal - self.window) / self.window * 3.0).clamp(0.02, 1.0), self.goal),
        };
        // A window that is not being used has not been tested.
        let in_use = self.round.peak_flight.max(self.last_round.peak_flight) * (1.5 + growth);
        self.window = self.window.max((self.window + acked * growth).min(limit).min(in_use));
    }

    /// Our part of one packet's growth in the window of all the siblings.
    fn share_of_packet(&self) -> f64 {
        self.packet / self.siblings
    }

    fn count(&self, sample: &Sample) -> Count {
        Count { sent: sample.settled() / self.packet, lost: sample.lost / self.packet }
    }

    fn relieve(&mut self, now: Instant, window: f64, cause: Cause) {
        if matches!(self.phase, Phase::Search { .. }) {
            self.phase = CRUISE;
        }
        self.window = window.min(self.window).max(LEAST_PACKETS * self.packet);
        (self.goal, self.fits) = (self.window, self.window);
        self.relief = Some(Relief { is_stale: true, cause });
        self.round = Sample::new(now);
    }

    fn end_round(&mut self, now: Instant) {
        let (round, peak_rtt) = (self.round.roll(now), std::mem::take(&mut self.peak_rtt));
        let before = std::mem::replace(&mut self.last_round, round);
        // The pacer often keeps a little of the window unused, which is no sign that less would fit.
        let tested =
            std::mem::replace(&mut self.last_window, self.window).min(self.window).min(before.peak_flight * 1.5);
        self.last_dip.1 += 1;
        if matches!(self.phase, Phase::Search { .. }) && before.offered_rate() < 0.7 * round.rate() {
            self.loss.learn(self.count(&before));
        }
        tracing::debug!(
            megabits = (round.rate() * 8e-6).round(),
            queue_ms = ((round.least_rtt - self.path.empty_rtt()) * 1e4).round() / 10.0,
            lost = self.count(&round).lost.round(),
            window = (self.window / self.packet).round(),
            phase = ?self.phase,
        );

        self.learn_if_calm(&round, peak_rtt);
        match self.relief.take() {
            Some(Relief { is_stale: true, cause }) => {
                // On a short path a round spans several round trips, and the next would not show the dip alone.
                if let Cause::Dip { resume, .. } = cause
                    && round.least_rtt > 2.0 * JITTER
                {
                    self.goal = resume.min(self.window * 1.5);
                }
                self.relief = Some(Relief { is_stale: false, cause });
            }
            Some(Relief { cause: Cause::Dip { resume, before }, .. }) => self.end_dip(now, &round, resume, &before),
            // Sending less did not help. The loss may be the link's own, and only a dip can tell.
            Some(Relief { cause: Cause::Loss, .. }) if self.loss.stands_out(self.count(&round)) => {
                self.dip(now, &round)
            }
            None if let Some(cause) = self.overflow(&round) => self.on_overflow(now, &round, cause, peak_rtt),
            _ if self.dip_is_due(now) => self.dip(now, &round),
            _ => self.steer(now, &round, tested),
        }
    }
}
