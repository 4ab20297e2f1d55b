use std::time::Instant;

use super::cubic::Cubic;
use super::loss::Loss;
use super::sample::Sample;

const INITIAL_PACKETS: f64 = 64.0;
const LEAST_PACKETS: f64 = 4.0;
/// Timers and schedulers are no more exact than this, so a shorter delay is no evidence of a queue.
const JITTER: f64 = 0.002;
/// The queue to keep, as a share of the round trip.
const QUEUE_SHARE: f64 = 0.125;
/// Growth for each byte acknowledged while searching for the link's rate.
const FASTEST_GROWTH: f64 = 1.5;
const SLOWEST_GROWTH: f64 = 0.125;
/// A dip is due after this many seconds and this many rounds, which bounds its cost on any path.
const DIP_EVERY: (f64, u32) = (4.0, 24);
const RATES_KEPT: usize = 8;

/// Sizes are in bytes and times in seconds.
///
/// Time is counted in *rounds*. A round ends when a packet sent during it is acknowledged, so what
/// a round shows is the effect of the window in the round before.
#[derive(Debug, Clone)]
pub struct Controller {
    packet: f64,
    window: f64,
    /// The window moves up to this as acknowledgements come, since a jump would be a burst.
    goal: f64,
    phase: Phase,
    round: Sample,
    /// A part of a round: a search cannot wait a whole one to see that it has gone too far.
    moment: Sample,
    last_round: Sample,
    rates: [f64; RATES_KEPT],
    /// The least round trip before the last dip, and since.
    least_rtts: [f64; 2],
    loss: Loss,
    ceiling: Option<Ceiling>,
    relief: Option<Relief>,
    last_dip: (Instant, u32),
}

#[derive(Debug, Clone, Copy)]
enum Phase {
    /// There is no queue, so the link has more to give.
    Search {
        growth: f64,
    },
    Cruise {
        empty_rounds: u32,
        /// The window when the queue grew too long, and the rounds for which it has been.
        yielding: Option<(f64, u32)>,
    },
    Compete(Cubic),
}

const CRUISE: Phase = Phase::Cruise { empty_rounds: 0, yielding: None };

/// The window that overflowed the queue, and the rounds since.
#[derive(Debug, Clone, Copy)]
struct Ceiling {
    window: f64,
    rounds: u32,
}

/// The window was lowered, and we wait to see the path without our queue.
#[derive(Debug, Clone, Copy)]
struct Relief {
    /// Rounds that still show the old window.
    stale_rounds: u32,
    cause: Cause,
}

#[derive(Debug, Clone, Copy)]
enum Cause {
    Delay,
    Loss { sent: f64, lost: f64 },
    Dip { resume: f64 },
}

impl Controller {
    pub fn new(now: Instant, packet_size: u16) -> Self {
        let packet = f64::from(packet_size);
        Self {
            packet,
            window: INITIAL_PACKETS * packet,
            goal: 0.0,
            phase: Phase::Search { growth: FASTEST_GROWTH },
            round: Sample::new(now),
            moment: Sample::new(now),
            last_round: Sample::new(now),
            rates: [0.0; RATES_KEPT],
            least_rtts: [f64::INFINITY; 2],
            loss: Loss::default(),
            ceiling: None,
            relief: None,
            last_dip: (now, 0),
        }
    }

    pub fn window(&self) -> u64 {
        self.window.max(LEAST_PACKETS * self.packet) as u64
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
        *self = Self { window: LEAST_PACKETS * self.packet, loss: self.loss, ..Self::new(now, self.packet as u16) };
    }

    /// One acknowledgement, of `bytes` of which the newest left at `sent`. `in_flight` is what remains.
    pub fn on_acked(&mut self, now: Instant, sent: Instant, bytes: u64, in_flight: u64) {
        let (bytes, rtt) = (bytes as f64, now.saturating_duration_since(sent).as_secs_f64().max(1e-6));
        for sample in [&mut self.round, &mut self.moment] {
            sample.acked += bytes;
            sample.least_rtt = sample.least_rtt.min(rtt);
            sample.peak_flight = sample.peak_flight.max(in_flight as f64 + bytes);
        }
        self.least_rtts[1] = self.least_rtts[1].min(rtt);
        self.grow(bytes);

        let base = self.base_rtt();
        if self.moment.age(now) >= (base / 8.0).max(JITTER) && self.moment.acked >= 8.0 * self.packet {
            self.end_moment(now);
        }
        if sent >= self.round.start && self.round.age(now) >= 2.0 * JITTER {
            self.end_round(now);
        }
    }

    fn base_rtt(&self) -> f64 {
        self.least_rtts[0].min(self.least_rtts[1])
    }

    /// The delay that our queue may add.
    fn allowance(&self) -> f64 {
        (self.base_rtt() * QUEUE_SHARE).max(JITTER)
    }

    /// A few packets more than the allowance. It favours the smaller of two flows, so they even out.
    fn bonus(&self) -> f64 {
        (self.window / self.packet).sqrt() * self.packet
    }

    fn grow(&mut self, acked: f64) {
        let (growth, limit) = match self.phase {
            Phase::Search { growth } => (growth, f64::INFINITY),
            _ => (((self.goal - self.window) / self.window * 2.0).clamp(0.01, 1.0), self.goal),
        };
        // A window that is not being used has not been tested.
        let in_use = self.round.peak_flight.max(self.last_round.peak_flight) * (1.5 + growth);
        self.window = self.window.max((self.window + acked * growth).min(limit).min(in_use));
    }

    fn end_moment(&mut self, now: Instant) {
        let moment = std::mem::replace(&mut self.moment, Sample::new(now));
        if !matches!(self.phase, Phase::Search { .. }) {
            return;
        }
        let queued = moment.least_rtt - self.base_rtt() > self.allowance() / 2.0;
        let flooded =
            moment.lost > 8.0 * self.packet && moment.lost > (self.loss.background() + 0.2) * moment.settled();
        if queued || flooded {
            let rate = moment.rate(now).max(self.best_rate());
            self.rates[0] = self.rates[0].max(rate.min(self.window / self.base_rtt()));
            self.phase = CRUISE;
            self.relieve(now, self.pipe(moment.least_rtt.min(self.base_rtt() + self.allowance())), Cause::Delay);
        }
    }

    fn best_rate(&self) -> f64 {
        self.rates.into_iter().fold(0.0, f64::max)
    }

    /// The window that carries the best recent rate when a round trip takes `rtt`.
    fn pipe(&self, rtt: f64) -> f64 {
        self.best_rate() * rtt / (1.0 - self.loss.background())
    }

    fn relieve(&mut self, now: Instant, window: f64, cause: Cause) {
        self.window = window.min(self.window).max(LEAST_PACKETS * self.packet);
        self.goal = self.window;
        self.relief = Some(Relief { stale_rounds: 1, cause });
        self.round = Sample::new(now);
    }

    fn end_round(&mut self, now: Instant) {
        let round = std::mem::replace(&mut self.round, Sample::new(now));
        let tested = std::mem::replace(&mut self.last_round, round).peak_flight.min(self.window);
        self.rates.rotate_right(1);
        self.rates[0] = round.rate(now);
        self.last_dip.1 += 1;
        let (sent, lost) = (round.settled() / self.packet, round.lost / self.packet);

        match self.relief.take() {
            Some(Relief { stale_rounds: rounds @ 1.., cause }) => {
                if let Cause::Dip { resume } = cause {
                    self.goal = resume;
                }
                self.relief = Some(Relief { stale_rounds: rounds - 1, cause });
            }
            Some(Relief { cause, .. }) => self.end_relief(cause, &round),
            None if matches!(self.phase, Phase::Search { growth: FASTEST_GROWTH }) => self.loss.learn(sent, lost),
            None if self.loss.is_ours(sent, lost) => self.on_overflow(now, &round),
            None if self.dip_is_due(now) => self.dip(now, &round),
            None => self.steer(now, &round, tested),
        }
    }

    fn end_relief(&mut self, cause: Cause, round: &Sample) {
        let drained = round.least_rtt - self.base_rtt() < self.allowance() / 2.0;
        if drained {
            self.loss.learn(round.settled() / self.packet, round.lost / self.packet);
        }
        match cause {
            // Sending less did not help, so the loss was the link's own.
            Cause::Loss { sent, lost } if !self.loss.stands_out(sent, lost) => self.ceiling = None,
            Cause::Dip { .. } if drained && matches!(self.phase, Phase::Compete(_)) => {
                self.phase = CRUISE;
                self.goal = self.pipe(self.base_rtt() + self.allowance());
                self.window = self.window.min(self.goal);
            }
            _ => {}
        }
    }

    fn on_overflow(&mut self, now: Instant, round: &Sample) {
        let cause = Cause::Loss { sent: round.settled() / self.packet, lost: round.lost / self.packet };
        if let Phase::Compete(cubic) = &mut self.phase {
            *cubic = cubic.after_loss(now, self.window / self.packet);
            let window = cubic.window(now) * self.packet;
            return self.relieve(now, window, cause);
        }
        let survived = round.acked / round.settled() / (1.0 - self.loss.background());
        let window = (self.window * survived).min(self.window) * 0.96;
        self.ceiling = Some(Ceiling { window, rounds: 0 });
        if matches!(self.phase, Phase::Search { .. }) {
            self.phase = CRUISE;
        }
        self.relieve(now, window, cause);
    }

    fn dip_is_due(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.last_dip.0).as_secs_f64() >= DIP_EVERY.0 && self.last_dip.1 >= DIP_EVERY.1
    }

    fn dip(&mut self, now: Instant, round: &Sample) {
        let resume = self.window;
        let window = self.window * self.base_rtt() / round.least_rtt * 0.9;
        self.least_rtts = [self.least_rtts[1], f64::INFINITY];
        self.last_dip = (now, 0);
        if matches!(self.phase, Phase::Search { .. }) {
            self.phase = CRUISE;
        }
        self.relieve(now, window.max(resume / 2.0), Cause::Dip { resume });
    }

    /// `tested` is the window that `round` shows the effect of.
    fn steer(&mut self, now: Instant, round: &Sample, tested: f64) {
        let (base, allowance, bonus) = (self.base_rtt(), self.allowance(), self.bonus());
        let queue = round.least_rtt - base;
        match &mut self.phase {
            Phase::Search { growth } => *growth = (*growth * 2.0).min(1.0),
            Phase::Compete(cubic) => {
                cubic.pass_round_trips(round.age(now) / round.least_rtt);
                self.goal = (cubic.window(now) * self.packet).min(self.window * 1.5);
            }
            Phase::Cruise { empty_rounds, yielding } => {
                let fitting = tested * (base + allowance) / round.least_rtt + bonus;
                let too_long = queue > 1.5 * (allowance + bonus / self.window * round.least_rtt);
                *yielding = too_long.then(|| yielding.map_or((self.window, 1), |(from, rounds)| (from, rounds + 1)));
                *empty_rounds = if queue < allowance / 4.0 { *empty_rounds + 1 } else { 0 };
                let (empty_rounds, yielding) = (*empty_rounds, *yielding);

                self.goal = (self.window + fitting) / 2.0;
                if queue < allowance {
                    self.goal = self.goal.max(self.window);
                }
                if let Some(ceiling) = &mut self.ceiling {
                    ceiling.rounds += 1;
                    let lift = 1.0 + (f64::from(ceiling.rounds) / 24.0).powi(3);
                    self.goal = self.goal.min(ceiling.window * lift + f64::from(ceiling.rounds) * self.packet / 2.0);
                    self.ceiling.take_if(|_| lift > 1.5);
                }
                self.window = self.window.min(self.goal);

                if let Some((from, 6..)) = yielding {
                    self.phase = Phase::Compete(Cubic::starting_at(now, from / self.packet));
                    self.ceiling = None;
                } else if empty_rounds >= 2 && self.ceiling.is_none() {
                    self.phase = Phase::Search { growth: SLOWEST_GROWTH };
                }
            }
        }
    }
}
