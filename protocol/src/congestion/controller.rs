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

    fn end_moment(&mut self, now: Instant) {
        let moment = self.moment.roll(now);
        self.peak_rtt = self.peak_rtt.max(moment.least_rtt);
        let (count, base, allowance) = (self.count(&moment), self.path.base_rtt(), self.path.allowance());
        let Phase::Search { pause, .. } = &mut self.phase else { return };
        let is_flooded = count.lost >= 4.0 && count.lost > (self.loss.background() + 0.1) * count.sent;
        let is_queued = moment.least_rtt - base > (allowance / 3.0).max(JITTER);
        *pause = (is_queued || is_flooded).then(|| match *pause {
            Some(pause) => Pause { acked: pause.acked + moment.acked, moments: pause.moments + 1, ..pause },
            None => Pause { since: now, flight: moment.peak_flight, acked: 0.0, moments: 0 },
        });
        // A stall at either end also looks like a queue, but not for long.
        if let Some(Pause { since, acked, moments, .. }) = *pause
            && moments >= if is_flooded { 1 } else { 3 }
        {
            if is_flooded {
                self.path.overflowed_at(moment.least_rtt, true);
            }
            let rate = (acked / now.saturating_duration_since(since).as_secs_f64()).max(self.last_round.rate());
            let window = self.carrying(rate, base + self.path.allowance());
            self.relieve(now, window.max(self.fits), Cause::Delay);
        }
    }

    /// The window that delivers `rate` when a round trip takes `rtt`.
    fn carrying(&self, rate: f64, rtt: f64) -> f64 {
        rate * rtt / (1.0 - self.loss.background())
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

    fn overflow(&mut self, round: &Sample) -> Option<Count> {
        let count = self.count(round);
        match self.phase {
            // The link's own loss is not known yet, so only a flood counts.
            Phase::Search { growth: FIRST_GROWTH, .. } => {
                Some(count).filter(|_| count.lost >= 8.0 && count.lost > 0.25 * count.sent)
            }
            _ => self.loss.ours(count),
        }
    }

    /// Learns the link's own loss from a round that cannot have overflowed: the window was just cut
    /// to less than got through, or the queue was empty at every moment.
    fn learn_if_calm(&mut self, round: &Sample, peak_rtt: f64) {
        let was_cut = self.ceiling.is_some_and(|ceiling| ceiling.rounds < CALM_ROUNDS)
            && self.relief.is_none_or(|relief| !relief.is_stale);
        let was_empty =
            self.path.is_empty_at(peak_rtt) && self.path.allowance() > 4.0 * JITTER && !self.path.is_shallow();
        let count = self.count(round);
        // In a small window any loss stands out, and leaving those rounds out would hide the link's.
        let is_chance = !self.loss.stands_out(count) || (count.lost <= 2.0 && self.path.is_empty_at(round.least_rtt));
        if (was_cut || was_empty) && is_chance {
            self.loss.learn(count);
        }
        // It was the link's own loss after all.
        self.ceiling.take_if(|ceiling| ceiling.rounds > 0 && self.loss.explains(ceiling.cause));
    }

    fn on_overflow(&mut self, now: Instant, round: &Sample, cause: Count, peak_rtt: f64) {
        let survived = round.acked / round.settled() / (1.0 - self.loss.background());
        // Below what overflowed, by a margin that grows with the loss.
        let mut window = self.window.min(round.peak_flight * 1.1)
            * (survived - (2.0 * (1.0 - survived)).clamp(0.01, 0.05)).clamp(0.1, 0.99)
            - self.packet;
        let unit = self.share_of_packet();
        if let Phase::Compete(cubic) = &mut self.phase {
            *cubic = cubic.after_loss(now, self.window / unit);
            window = window.min(cubic.window(now) * unit);
        }
        if survived < 0.95 {
            self.path.overflowed_at(peak_rtt, true);
        }
        self.ceiling = Some(Ceiling { window, cause, rtt: peak_rtt, rounds: 0 });
        self.relieve(now, window, Cause::Loss);
    }

    fn dip_is_due(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.last_dip.0).as_secs_f64() >= DIP_EVERY.0 && self.last_dip.1 >= DIP_EVERY.1
    }

    /// For one round, sends less than the link has just carried. If the queue is ours, it empties.
    fn dip(&mut self, now: Instant, round: &Sample) {
        let resume = self.window;
        let delivered = self.window.min(round.peak_flight) * round.acked / round.settled();
        (self.last_dip, self.last_calm) = ((now, 0), now);
        self.path.dip();
        self.relieve(
            now,
            delivered * self.path.empty_rtt() / round.least_rtt * 0.9,
            Cause::Dip { resume, before: *round },
        );
    }

    fn end_dip(&mut self, now: Instant, round: &Sample, resume: f64, before: &Sample) {
        let (empty, allowance) = (self.path.empty_rtt(), self.path.allowance());
        // On a slow link, even the fewest packets queue behind each other.
        let least_queue = (LEAST_PACKETS * self.packet / before.rate()).min(4.0 * JITTER);
        if round.least_rtt - empty < (allowance / 3.0).max(JITTER / 2.0).max(least_queue) {
            if round.offered_rate() < before.rate() {
                self.loss.learn(self.count(round));
            }
            self.goal = resume.min(resume * (empty + allowance) / before.least_rtt);
            (self.phase, self.fits, self.window) = (CRUISE, self.goal, self.window.min(self.goal));
            return;
        }
        // If sending less changed nothing, the delay is a longer route, or wholly someone else's queue.
        if before.least_rtt - round.least_rtt < allowance / 2.0 {
            self.path.rebase();
        }
        if !matches!(self.phase, Phase::Compete(_)) {
            self.phase = Phase::Compete(Cubic::starting_at(now, resume / self.share_of_packet()));
        }
        self.goal = resume;
    }

    /// `tested` is the window that `round` shows the effect of.
    fn steer(&mut self, now: Instant, round: &Sample, tested: f64) {
        let (base, allowance) = (self.path.base_rtt(), self.path.allowance());
        let queue = round.least_rtt - base;
        // A few packets more than the allowance favour the smaller of two flows, so that they even out.
        let unit = self.share_of_packet();
        let bonus =
            (2.5 * (self.window / unit).sqrt() * unit).min(self.window * self.path.spare_depth() / round.least_rtt);
        let fitting = tested * (base + allowance) / round.least_rtt + bonus;
        let mut goal = ((self.window + fitting) / 2.0).max(if queue < allowance { self.window } else { 0.0 });
        if let Some(ceiling) = &mut self.ceiling {
            ceiling.rounds += 1;
            if ceiling.rounds == CALM_ROUNDS + 1
                && ceiling.cause.lost > 2.0 * self.loss.background() * ceiling.cause.sent
            {
                self.path.overflowed_at(ceiling.rtt, false);
            }
            let lift = 1.0 + (f64::from(ceiling.rounds) / 24.0).powi(3);
            goal = goal.min(ceiling.window * lift + f64::from(ceiling.rounds) * self.packet / 8.0);
            self.ceiling.take_if(|_| lift > 1.3);
        }
        // An empty queue is all that a dip would show, unless there is loss to account for.
        let is_empty = self.path.is_empty_at(round.least_rtt);
        if is_empty
            && (round.lost == 0.0 || now.saturating_duration_since(self.last_calm).as_secs_f64() < 5.0 * DIP_EVERY.0)
        {
            self.last_dip = (now, 0);
        }

        match &mut self.phase {
            Phase::Search { .. } if queue > (allowance / 2.0).max(JITTER) => (self.phase, self.goal) = (CRUISE, goal),
            Phase::Search { growth, .. } => *growth = growth.max((*growth * 2.0).min(1.0)),
            Phase::Compete(cubic) => {
                cubic.pass_round_trips(round.length / round.least_rtt);
                self.goal = (cubic.window(now) * unit).min(self.window * 1.5).max(goal).max(self.window);
                if is_empty && self.ceiling.is_none() {
                    (self.phase, self.fits) = (CRUISE, tested);
                }
            }
            Phase::Cruise { empty, too_long } => {
                if queue < allowance {
                    self.fits = self.fits.max(tested).min(self.window);
                }
                let floor = self.fits * MOST_YIELD;
                *empty =
                    if queue < (allowance / 4.0).max(JITTER * 0.75) && self.ceiling.is_none() { *empty + 1 } else { 0 };
                *too_long = if goal < floor && queue > 1.5 * allowance { *too_long + 1 } else { 0 };
                self.goal = goal.max(floor);
                self.window = self.window.min(self.goal);
                if *too_long >= 2 {
                    self.dip(now, round);
                } else if *empty >= 2 {
                    self.phase = Phase::Search { growth: LATER_GROWTH, pause: None };
                }
            }
        }
    }
}
