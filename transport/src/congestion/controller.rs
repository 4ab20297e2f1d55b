use std::time::{Duration, Instant};

use super::ceiling::{Ceiling, Overflow};
use super::concession::Concession;
use super::floor::{Floor, Pressure};
use super::loss::{Loss, LossRuns};
use super::pacer::Pacer;
use super::parameters::{
    ACK_DELAY, BANDWIDTH_ROUNDS, BONUS_PACKETS, CEILING_SHARE, FALLEN_SHARE, INITIAL_WINDOW, LASTING_ROUNDS,
    LOSS_DELAY, LOSS_EVIDENCE, MAX_HOLD, MEMORY, MIN_PROBE_SHARE, MIN_QUEUE, MIN_ROUND, OVERLOAD, PACING_GAIN,
    PROBE_INTERVAL, PROBE_SHARE, SMALL_WINDOW, STARTUP_GROWTH, TIMER_NOISE,
};
use super::path::Path;
use super::sample::{Ack, Sample};
use super::startup::Startup;
use super::target::QueueTarget;
use super::{Bandwidth, Bytes, Priority};

/// Time is counted in *rounds*. A round ends when a packet sent during it is acknowledged, so what
/// a round shows is the effect of the window in the round before.
#[derive(Debug, Clone)]
pub struct Controller {
    priority: Priority,
    packet: Bytes,
    /// Our part of a packet, where several connections together take one flow's share.
    segment: Bytes,
    mode: Mode,
    startup: Startup,
    window: Bytes,
    pacer: Pacer,

    path: Path,
    loss: Loss,
    target: QueueTarget,
    ceiling: Option<Ceiling>,
    concession: Concession,
    floor: Floor,

    runs: LossRuns,
    /// Packets sent before this show an earlier window or an outage, and are left out of the rounds.
    fresh_from: Instant,
    round: Option<Sample>,
    last_round: Option<Sample>,
    last_probe: Option<Instant>,
    last_delay_probe: Option<Instant>,
    /// The round trip that the last probe for delay could not move.
    unmoved_rtt: Option<Duration>,
    best_since_probe: Bandwidth,
    /// The least round trip when startup ended, until a far shorter one shows that others had a queue then.
    first_min_rtt: Option<Duration>,
}

#[derive(Debug, Clone, Copy)]
enum Mode {
    /// The window grows with every acknowledgement, until the link is full.
    Startup,
    /// What startup sent too much leaves the queue, and shows how deep that is.
    Drain { since: Instant },
    /// The window follows the model. It counts the rounds in a row in which it has yielded to delay.
    Cruise { yielding_rounds: u32 },
    /// Sends less than the link carries, to see what loss and delay it has without our queue.
    ProbeDown(Probe),
}

#[derive(Debug, Clone, Copy)]
struct Probe {
    cause: ProbeCause,
    until: Instant,
    rate_before: Bandwidth,
}

#[derive(Debug, Clone, Copy)]
enum ProbeCause {
    Loss(ExcessLoss),
    /// The round trip stayed at this, although we yielded.
    Delay(Duration),
    /// The link's own loss is due to be measured again.
    Age,
}

/// Loss that has stayed above what the link was known to lose by itself.
#[derive(Debug, Clone, Copy)]
struct ExcessLoss {
    loss_rate: f64,
    is_marked: bool,
    window: Bytes,
    delivery_rate: Bandwidth,
    rtt: Duration,
}

impl Controller {
    pub fn new(now: Instant, packet: Bytes, priority: Priority, connections: u16) -> Self {
        let segment = packet * (1.0 / f64::from(connections.max(1)));
        Self {
            priority,
            packet,
            segment,
            mode: Mode::Startup,
            startup: Startup::default(),
            window: (segment * INITIAL_WINDOW).max(packet * 4.0),
            pacer: Pacer::default(),
            path: Path::default(),
            loss: Loss::default(),
            target: QueueTarget::new(priority),
            ceiling: None,
            concession: Concession::new(priority),
            floor: Floor::new(segment),
            runs: LossRuns::default(),
            fresh_from: now,
            round: None,
            last_round: None,
            last_probe: None,
            // A small flow cannot tell others' queue from a longer route, so it is in no hurry to try.
            last_delay_probe: (priority == Priority::Background).then_some(now),
            unmoved_rtt: None,
            best_since_probe: Bandwidth::default(),
            first_min_rtt: None,
        }
    }

    /// What may be in flight at this moment. `now` is asked only if the answer depends on it.
    pub fn window(&self, now: impl FnOnce() -> Instant) -> Bytes {
        self.pacer.window(self.window, self.packet, now)
    }

    /// When the window opens with no acknowledgement. It changes with each send.
    pub fn wake_up(&self) -> Option<Instant> {
        self.pacer.wake_up(self.packet)
    }

    pub fn set_packet_size(&mut self, packet: Bytes) {
        self.segment = self.segment * packet.ratio(self.packet);
        self.packet = packet;
    }

    pub fn on_sent(&mut self, now: Instant, bytes: Bytes) {
        if self.last_round.is_some() {
            self.pacer.on_sent(now, bytes, self.usual_rtt(), self.path.bandwidth(), self.packet);
        }
    }

    /// Comes before the [`on_ack`](Self::on_ack) that it is a part of.
    pub fn on_packet_acked(&mut self, now: Instant, sent: Instant) {
        self.runs.on_packet_acked(now, sent);
    }

    /// `sent` is when the newest of the lost packets was sent.
    pub fn on_loss(&mut self, sent: Instant, bytes: Bytes) {
        self.pacer.on_loss(bytes);
        let starts_a_run = self.runs.starts_a_run(sent);
        let Some(round) = self.round.as_mut().filter(|_| starts_a_run) else { return };
        // More than this at once is an unbroken run too.
        let bytes = bytes.min(round.last.bytes.min(round.acked) * 2.0 + self.packet * LOSS_EVIDENCE);
        round.add_loss(bytes);
        if let Mode::Startup = self.mode {
            self.startup.on_loss(bytes);
        }
    }

    pub fn on_ecn_mark(&mut self) {
        if let Some(round) = &mut self.round {
            round.is_marked = true;
        }
    }

    pub fn on_ack(&mut self, ack: Ack) {
        let is_outage = self.pacer.silence(ack.now) > 2 * self.usual_rtt() + MIN_ROUND;
        self.pacer.on_ack(ack);
        self.path.add_rtt(ack.rtt());
        if ack.sent < self.fresh_from {
            return;
        }
        let Some(mut round) = self.round else {
            self.round = Some(Sample::after(ack));
            return;
        };
        // An outage says nothing about the path, so the model is kept and the rate is back at once.
        if is_outage && matches!(self.mode, Mode::Cruise { .. } | Mode::ProbeDown(_)) {
            return self.restart_round(ack.now);
        }
        round.add(ack);
        self.round = Some(round);
        match self.mode {
            Mode::Startup => self.start_up(&round),
            Mode::Drain { since } => return self.drain(since, &round),
            Mode::Cruise { .. } | Mode::ProbeDown(_) => {}
        }
        if round.spans_a_round_trip() && round.duration() >= MIN_ROUND && !matches!(self.mode, Mode::Drain { .. }) {
            self.end_round(&round);
        }
    }

    // The model.

    fn cruising_window(&self) -> Bytes {
        let window = self.modelled_window().min(self.cap().unwrap_or(Bytes::MAX)).max(self.packet);
        match self.priority {
            Priority::Normal => window.max(self.floor.window()),
            Priority::Background => window,
        }
    }

    fn modelled_window(&self) -> Bytes {
        self.carrying(self.path.bandwidth(), self.path.base_rtt() + self.target.aim(&self.path)) + self.bonus()
    }

    /// A few packets more, which favour the smaller of two flows, so that they even out.
    fn bonus(&self) -> Bytes {
        let segments = (self.path.bandwidth() * self.path.base_rtt()).ratio(self.segment);
        let bonus = self.segment * (segments.sqrt() + BONUS_PACKETS.min(segments / 2.0) + 2.0);
        let fits_a_short_queue = self.path.bandwidth() * (self.target.get(&self.path) / 2) + self.segment * 2.0;
        match self.priority {
            Priority::Background => self.packet * 2.0,
            Priority::Normal if self.target.is_short() => bonus.min(fits_a_short_queue),
            Priority::Normal => bonus,
        }
    }

    /// The lower of the ceiling and what the concession leaves.
    fn cap(&self) -> Option<Bytes> {
        let conceded = self.concession.share().map(|share| self.floor.share(share));
        self.ceiling.map(|ceiling| ceiling.window()).into_iter().chain(conceded).min()
    }

    /// The window that delivers `rate` when a round trip takes `rtt`.
    fn carrying(&self, rate: Bandwidth, rtt: Duration) -> Bytes {
        rate * rtt * (1.0 / (1.0 - self.loss.random_rate()))
    }

    fn usual_rtt(&self) -> Duration {
        self.last_round.map_or(Duration::ZERO, |round| round.mean_rtt()).max(self.path.base_rtt()) + TIMER_NOISE
    }

    // Rounds.

    /// Leaves out the packets sent before `time`. Their losses show later than their acknowledgements do.
    fn restart_round(&mut self, time: Instant) {
        self.fresh_from = time + self.path.base_rtt().mul_f32(LOSS_DELAY - 1.0);
        self.round = None;
    }

    fn end_round(&mut self, round: &Sample) {
        self.round = Some(Sample::after(round.last));
        let is_app_limited = round.is_app_limited(self.window);
        let was_probing = matches!(self.mode, Mode::ProbeDown(_));
        self.measure(round, is_app_limited);
        match self.mode {
            Mode::Startup if round.is_marked || round.is_flood(2.0 * OVERLOAD) => self.end_startup(round.last.now),
            Mode::Startup | Mode::Drain { .. } => {}
            Mode::Cruise { yielding_rounds } => self.cruise(round, yielding_rounds, is_app_limited),
            Mode::ProbeDown(probe) => self.end_probe_round(round, probe),
        }
        // At a cap even short bursts overflow.
        let is_capped = self.cap().is_some_and(|cap| cap < self.window * (1.0 / FALLEN_SHARE));
        // And a short queue cannot take a window that grows at a stroke.
        let has_jumped = self.target.is_short() && was_probing;
        self.pacer.set_rate(
            round.last.now,
            (!is_app_limited && (is_capped || has_jumped))
                .then(|| self.window / self.path.smoothed_rtt() * PACING_GAIN),
        );
        self.last_round = Some(*round);
        self.trace(round);
    }

    fn measure(&mut self, round: &Sample, is_app_limited: bool) {
        match self.mode {
            Mode::Cruise { .. } if !is_app_limited => {
                self.path.add_rate(round.delivery_rate());
                // Others' bursts move a short queue up and down, and allowing for that as jitter would fill it.
                let is_others =
                    self.floor.has_yielded() && self.target.fits_a_short_queue(self.path.queue(round.mean_rtt()));
                if !is_others || self.path.jitter() > TIMER_NOISE {
                    self.path.add_to_jitter(round);
                }
            }
            _ => self.path.raise_bandwidth(round.delivery_rate()),
        }
        // The few packets of a handshake or a ping are small, and are answered at once.
        let is_data = !is_app_limited && !matches!(self.mode, Mode::Startup);
        if is_data || round.acked >= self.packet * LOSS_EVIDENCE {
            self.path.add_round_trips(round);
        }
    }

    fn trace(&self, round: &Sample) {
        tracing::debug!(
            megabits = round.delivery_rate().0 / 125_000,
            rtt = ?round.mean_rtt(),
            base_rtt = ?self.path.base_rtt(),
            lost = round.lost.ratio(self.packet).round(),
            window = self.window.ratio(self.packet).round(),
            mode = match self.mode {
                Mode::Startup => "startup",
                Mode::Drain { .. } => "drain",
                Mode::Cruise { .. } => "cruise",
                Mode::ProbeDown(_) => "probe down",
            },
        );
    }

    // Startup and drain.

    fn start_up(&mut self, round: &Sample) {
        let ack = round.last;
        if !self.startup.is_in_doubt() {
            // A window that is not being used has not been tested.
            let in_use = round.max_in_flight.max(self.last_round.map_or(Bytes::ZERO, |last| last.max_in_flight));
            let grown = self.window + ack.bytes * STARTUP_GROWTH;
            self.window = self.window.max(grown.min(in_use * (2.0 * STARTUP_GROWTH)));
        }
        if let Some(full) = self.startup.on_ack(ack, self.path.min_rtt(), self.packet) {
            self.path.raise_bandwidth(full.delivery_rate());
            self.round = Some(full);
            self.end_startup(ack.now);
        }
    }

    fn end_startup(&mut self, now: Instant) {
        self.window = self.window.min(self.window_without_queue().max(self.packet * 2.0));
        self.mode = Mode::Drain { since: now };
        self.first_min_rtt = Some(self.path.min_rtt());
    }

    fn window_without_queue(&self) -> Bytes {
        self.carrying(self.path.bandwidth(), self.path.min_rtt())
    }

    fn drain(&mut self, since: Instant, overshoot: &Sample) {
        // The link is busy until the overshoot has left it, and idle for a while after that.
        if overshoot.duration() > self.path.min_rtt() / 2 {
            self.path.raise_bandwidth(overshoot.delivery_rate());
        }
        if overshoot.last.sent < since {
            return;
        }
        if overshoot.is_flood(OVERLOAD) {
            let rtt = overshoot.mean_rtt();
            let fits = self.path.bandwidth() * rtt;
            self.keep_under(overshoot.last.now, Overflow { window: fits, fits, rtt });
        }
        // A policer's bucket lets the start go faster than the link.
        if !self.ceiling.is_some_and(|ceiling| ceiling.is_policed()) {
            self.floor.start(self.path.bandwidth(), overshoot.mean_rtt());
        }
        self.resume_cruising();
        self.restart_round(since);
        self.trace(overshoot);
    }

    // Cruising.

    fn resume_cruising(&mut self) {
        self.mode = Mode::Cruise { yielding_rounds: 0 };
        self.window = self.cruising_window();
    }

    fn cruise(&mut self, round: &Sample, yielding_rounds: u32, is_app_limited: bool) {
        let (queue, target) = (self.path.queue(round.mean_rtt()), self.target.get(&self.path));
        let pressure = Pressure {
            is_lossy: self.loss.stands_out(round, self.packet),
            is_queued: queue > target.mul_f64(1.25) + round.time_for(self.bonus() + self.packet) + TIMER_NOISE,
        };
        let is_on_floor = self.priority == Priority::Normal && self.window <= self.floor.window();
        let usual = self.path.min_rtt() + self.path.jitter() + target;
        if self.path.knows_its_jitter() && self.first_min_rtt.take_if(|first| *first > usual).is_some() {
            self.floor.on_late_start();
        }
        if !is_app_limited {
            self.floor.end_round(round, self.window, self.path.bandwidth(), pressure);
        }
        if pressure.is_lossy && !self.loss.is_lossy() {
            self.make_room(round, queue);
        }
        // On the floor it is other traffic that overflows, and the floor answers to that.
        if let Some(loss_rate) = self.loss.lasting_excess(round, self.packet).filter(|_| !is_on_floor) {
            return self.on_excess_loss(round, loss_rate);
        }
        if is_app_limited {
            self.window = self.window.max(self.cruising_window());
            return;
        }

        // A short queue would overflow before the old rates had aged out.
        if self.priority == Priority::Normal && self.target.is_short() && queue > 2 * target + self.path.jitter() {
            self.path.lower_bandwidth(self.recent_rate(round));
        }
        self.best_since_probe = self.best_since_probe.max(self.path.bandwidth());
        let is_falling = self.floor.has_yielded() && self.path.bandwidth() < self.best_since_probe * FALLEN_SHARE;
        let is_yielding = pressure.is_queued || (queue > target && is_falling);
        let yielding_rounds = if is_yielding { yielding_rounds.saturating_add(1) } else { 0 };
        if self.priority == Priority::Background && self.is_pushed(round) {
            self.concession.concede(self.window.ratio(self.floor.share(1.0)).min(1.0));
        }
        if let Some(ceiling) = &mut self.ceiling {
            ceiling.advance(round.duration(), &self.path);
        }
        self.concession.advance(round.duration());
        let is_tested = self.cap().is_none_or(|cap| cap > self.modelled_window());
        self.target.end_round(round.last.now, queue, is_tested, &self.path);
        self.mode = Mode::Cruise { yielding_rounds };
        // Our own bursts make that much of a queue, and a background flow would yield to them without end.
        let is_noise = self.priority == Priority::Background && queue < TIMER_NOISE * 3 / 2;
        let least = if is_noise { self.window.min(self.cap().unwrap_or(Bytes::MAX)) } else { Bytes::ZERO };
        self.window = self.cruising_window().max(least);
        self.probe_if_due(round, yielding_rounds);
    }

    /// Whether others have kept a queue for two rounds, and taken some of our rate.
    fn is_pushed(&self, round: &Sample) -> bool {
        let shorter_rtt = self.last_round.map_or(Duration::ZERO, |last| last.mean_rtt()).min(round.mean_rtt());
        let our_packets = self.packet * 3.0 / self.floor.peak_rate();
        let our_queue = self.target.get(&self.path) + 2 * self.path.jitter() + TIMER_NOISE + our_packets;
        // Until the jitter is known it would pass for a queue, but a short queue overflows before then.
        let can_tell = self.path.knows_its_jitter() || self.target.is_short();
        can_tell && self.floor.has_yielded() && self.path.queue(shorter_rtt) > our_queue
    }

    /// The delivery rate of `round`, or of the one before if that was better.
    fn recent_rate(&self, round: &Sample) -> Bandwidth {
        let last_rate = self.last_round.map(|last| last.delivery_rate()).unwrap_or_default();
        round.delivery_rate().max(last_rate)
    }

    /// Loss while we take less than the link has is likely another flow looking for room.
    fn make_room(&mut self, round: &Sample, queue: Duration) {
        let is_clearly_queued = queue > (self.target.get(&self.path) / 2).max(2 * TIMER_NOISE).max(self.path.jitter());
        if is_clearly_queued
            && self.loss.is_rare()
            && self.path.knows_its_jitter()
            && (self.target.is_short() || self.floor.has_yielded())
        {
            self.target.shorten(round.last.now, queue, &self.path);
        }
        let share = self.window.ratio(self.floor.share(1.0)) * (1.0 - round.loss_rate());
        // An outage takes more than a newcomer does.
        let is_outage = round.delivery_rate() < self.path.bandwidth() * MIN_PROBE_SHARE;
        if share < CEILING_SHARE && !is_outage && self.ceiling.is_some_and(|ceiling| ceiling.is_policed()) {
            self.concession.on_unexplained_loss(share);
        }
    }

    /// Loss has stayed at `loss_rate`, which is more than the link was known to lose by itself.
    fn on_excess_loss(&mut self, round: &Sample, loss_rate: f64) {
        let (now, window) = (round.last.now, self.window.min(round.max_in_flight + self.packet));
        let fuller = self.last_round.filter(|last| last.delivered_window() > round.delivered_window());
        let fuller = fuller.unwrap_or(*round);
        let excess = ExcessLoss {
            loss_rate,
            is_marked: fuller.is_marked,
            window,
            delivery_rate: fuller.delivery_rate(),
            rtt: fuller.mean_rtt(),
        };
        let overflow = self.overflow(excess);
        self.path.lower_bandwidth(round.delivery_rate().max(self.path.bandwidth() * MIN_PROBE_SHARE));
        if self.ceiling.is_some_and(|ceiling| ceiling.expects_overflow_at(window)) {
            self.keep_under(now, overflow);
            self.resume_cruising();
            return self.restart_round(now);
        }
        self.probe_down(round, self.probing_window(overflow.fits), loss_probe_end(round), ProbeCause::Loss(excess));
    }

    fn overflow(&self, excess: ExcessLoss) -> Overflow {
        // Jitter can make a round deliver less than its loss explains.
        let least = excess.window * (1.0 - 2.0 * self.loss.overflow_in(excess.loss_rate));
        let fits = self.carrying(excess.delivery_rate, excess.rtt).max(least).min(excess.window);
        Overflow { window: excess.window, fits, rtt: excess.rtt }
    }

    fn keep_under(&mut self, now: Instant, overflow: Overflow) {
        let ceiling = Ceiling::new(self.ceiling, overflow, &self.path);
        if !ceiling.is_policed() {
            self.target.shorten(now, self.path.queue(overflow.rtt), &self.path);
        }
        self.ceiling = Some(ceiling);
    }

    // Probing down.

    fn probe_if_due(&mut self, round: &Sample, yielding_rounds: u32) {
        let now = round.last.now;
        let interval = match self.priority {
            Priority::Background => MEMORY,
            // The end of any probe can overflow a short queue at others' cost, and the delay may well be that queue.
            Priority::Normal if self.target.fits_a_short_queue(self.path.queue(round.mean_rtt())) => MAX_HOLD,
            Priority::Normal => PROBE_INTERVAL,
        };
        let interval = interval.max(round.duration() * 3 * LASTING_ROUNDS);
        let is_due = |last: Option<Instant>| last.is_none_or(|last| now.saturating_duration_since(last) > interval);
        if yielding_rounds > BANDWIDTH_ROUNDS as u32 + 1 && is_due(self.last_delay_probe) {
            self.last_delay_probe = Some(now);
            // Deep enough to move a queue that is mostly others', and to show newcomers the path without it.
            let without_queue = self.carrying(round.delivery_rate(), self.path.min_rtt());
            let window = without_queue * (MIN_PROBE_SHARE / 2.0);
            self.probe_down(round, window, now + round.duration() * 4, ProbeCause::Delay(round.mean_rtt()));
        } else if self.loss.is_lossy() && is_due(self.last_probe) {
            self.probe_down(
                round,
                self.probing_window(round.delivered_window()),
                loss_probe_end(round),
                ProbeCause::Age,
            );
        }
    }

    /// `fits` is the window that is known to get through.
    fn probing_window(&self, fits: Bytes) -> Bytes {
        self.window_without_queue().clamp(fits * MIN_PROBE_SHARE, fits * PROBE_SHARE)
    }

    fn probe_down(&mut self, round: &Sample, window: Bytes, until: Instant, cause: ProbeCause) {
        let rate_before = self.recent_rate(round);
        self.window = window.max(self.packet);
        self.mode = Mode::ProbeDown(Probe { cause, until, rate_before });
        self.last_probe = Some(round.last.now);
        self.best_since_probe = rate_before;
        self.restart_round(round.last.now);
    }

    fn end_probe_round(&mut self, round: &Sample, probe: Probe) {
        // While there is a queue, or delivery has not fallen, the link is still full and the loss may be overflow.
        let is_empty = self.path.queue(round.mean_rtt()) < 2 * TIMER_NOISE + round.time_for(self.packet * 2.0);
        if is_empty && round.delivery_rate() < probe.rate_before * FALLEN_SHARE && round.loss_rate() < 2.0 * OVERLOAD {
            self.loss.learn(round, self.packet);
        }
        let is_over = round.last.now >= probe.until;
        match probe.cause {
            ProbeCause::Delay(before) if self.is_unmoved(round, before) => {
                if !is_over {
                    return;
                }
                // Sending less changed nothing, so the delay is a longer route.
                // A small flow hardly moves even a queue, so it must see the same twice.
                let is_small = probe.rate_before * before < self.packet * SMALL_WINDOW;
                let is_repeated =
                    self.unmoved_rtt.is_some_and(|earlier| earlier.abs_diff(round.mean_rtt()) < ACK_DELAY);
                self.unmoved_rtt = Some(round.mean_rtt());
                if is_repeated || !is_small {
                    self.path.rebase(round);
                }
            }
            ProbeCause::Loss(_) | ProbeCause::Age if !is_over => return,
            ProbeCause::Loss(excess) => {
                let is_ours = excess.is_marked || self.loss.overflow_in(excess.loss_rate) > excess.loss_rate / 4.0;
                if is_ours {
                    self.keep_under(round.last.now, self.overflow(excess));
                }
            }
            ProbeCause::Delay(_) => self.unmoved_rtt = None,
            ProbeCause::Age => {}
        }
        self.resume_cruising();
    }

    /// Whether the round trip is still `before`, and not because others keep a queue full.
    fn is_unmoved(&self, round: &Sample, before: Duration) -> bool {
        let noise = self.path.queue(before) / 10 + self.path.jitter().saturating_sub(MIN_QUEUE) / 2;
        (before.saturating_sub(noise)..before + noise + ACK_DELAY).contains(&round.mean_rtt())
            && !self.loss.stands_out(round, self.packet)
    }
}

/// Late enough for a probe to meet the loss of `round` again, if that is the link's own.
fn loss_probe_end(round: &Sample) -> Instant {
    let rounds = (2.0 * LOSS_EVIDENCE / f64::from(round.loss_runs.max(1))).clamp(1.5, 4.0);
    round.last.now + round.mean_rtt().mul_f32(LOSS_DELAY) + round.duration().mul_f64(rounds)
}
