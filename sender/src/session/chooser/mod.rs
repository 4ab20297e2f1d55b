//! Decides which transport carries the data, and on how many connections. It has no I/O and no clock.

use std::time::{Duration, Instant};

use eoj_protocol::limits::{KIB, MIB};
use eoj_protocol::types::Transport;
use eoj_transport::{SHORT_PATH, Usage};

/// A short path that carries this much within [`BURST_TIME`] has over 200 Mbit/s. From there up QUIC's cost for each packet counts.
const BURST: u64 = 4 * MIB;
const BURST_TIME: Duration = Duration::from_millis(140);
/// QUIC that is held under this many bytes a second is compared with TCP at once.
const TRICKLE: f64 = 400e3;
/// So it is under this, if it meets no queue. A slow link has one, and a firewall's limit mostly has not.
const TRICKLE_WITHOUT_QUEUE: f64 = 2e6;
/// Up to this it is compared after [`LONG_RUN`], when a trial costs little beside the whole.
const MOST_THROTTLED: f64 = 25e6;
const LONG_RUN: Duration = Duration::from_secs(30);
/// A background send that has this much may only be yielding.
const LEAST_IN_BACKGROUND: f64 = 16e3;
/// Links change, and TCP takes more of a shared one. So it must be this many times as fast.
const TRIAL_MARGIN: u64 = 3;
/// Linux's usual buffers let a TCP connection have 3 MB on its way. One that has this much is about to be held back.
const FULL_TCP_WINDOW: u64 = 2 * MIB;
const MOST_TCP_CONNECTIONS: usize = 16;
/// What TCP needs to reach its rate.
const ROUND_TRIPS_TO_START: u32 = 10;
/// Bytes a second at which a connection keeps most of a core busy.
const RATE_OF_A_CORE: f64 = 250e6;

pub struct Chooser {
    options: Options,
    quic: Standing,
    tcp: Standing,
    trials: Backoff,
    run: Option<Run>,
    /// Set while the data is on TCP for its speed, and not for want of UDP: what QUIC had when the data left it.
    quic_rate: Option<f64>,
}

#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub is_background: bool,
    pub fewest_connections: usize,
    /// Those that can serve connections.
    pub threads: usize,
}

/// Of the connections that carry the data, together.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub now: Instant,
    pub transport: Transport,
    pub connections: usize,
    pub usage: Usage,
    pub min_rtt: Duration,
    pub is_link_full: bool,
    pub window: u64,
    pub unacknowledged: u64,
    pub rate_limit: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// If it cannot be done, it is asked for again later.
    MoveTo(Transport),
    Trial(Trial),
}

/// A short run of TCP, beside a QUIC that may be throttled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Trial {
    pub time: Duration,
    /// What QUIC carried in such a time before.
    quic_bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Silent,
    Throttled,
}

#[derive(Default)]
struct Standing {
    /// For tries to connect, which cost little.
    dials: Backoff,
    /// For when it had a connection and was of no use.
    faults: Backoff,
}

#[derive(Default)]
struct Backoff {
    /// When the last pause ends, and its length.
    pause: Option<(Instant, Duration)>,
}

/// The time for which one transport has carried the data.
struct Run {
    last: Sample,
    wanted_connections: usize,
    /// Until then it gets no more: the newest are still finding their rate, or the link was full just now.
    settled_at: Instant,
    burst_start: Sample,
    period_start: Sample,
    /// Whether more has waited than the link took, at each sample of this period.
    has_backlog: bool,
    limited: Option<Limited>,
}

/// Periods in a row in which the link was the limit.
#[derive(Clone, Copy)]
struct Limited {
    since: Instant,
    has_queue: bool,
    /// The newest first.
    last_rates: [Option<f64>; 2],
}

pub fn other_than(transport: Transport) -> Transport {
    if transport == Transport::Quic { Transport::Tcp } else { Transport::Quic }
}

impl Chooser {
    pub fn new(options: Options) -> Self {
        let (quic, tcp) = Default::default();
        Self { options, quic, tcp, trials: Backoff::default(), run: None, quic_rate: None }
    }

    /// Gives the transport to try first.
    pub fn begin_session(&mut self, now: Instant) -> Transport {
        self.run = None;
        self.quic_rate = None;
        if self.quic.faults.is_over(now) { Transport::Quic } else { Transport::Tcp }
    }

    /// Whether TCP would be the better one on a short path.
    pub fn may_prefer_tcp(&self, rate_limit: Option<u64>, now: Instant) -> bool {
        rate_limit.is_none() && !self.options.is_background && self.tcp.faults.is_over(now)
    }

    /// The session has begun over TCP for its speed, before QUIC had carried anything.
    pub fn keep_to_tcp(&mut self) {
        self.quic_rate = Some(0.0);
    }

    /// Call it several times a second, and every few batches. It also gives how many connections should carry the data.
    pub fn decide(&mut self, sample: Sample, may_change: bool) -> (Option<Change>, usize) {
        // Rates from under another limit say nothing of the link.
        let is_same = |Run { last, .. }: &Run| {
            (last.transport, last.rate_limit) == (sample.transport, sample.rate_limit)
                && last.connections <= sample.connections
        };
        let mut run = self.run.take().filter(is_same).unwrap_or_else(|| Run::new(sample));
        self.standing(sample.transport).dials = Backoff::default();
        let (burst_rate, limited_rate) = (run.burst_rate(sample), run.limited_rate(sample));
        if sample.connections != run.last.connections {
            run.settled_at = sample.now + sample.min_rtt * ROUND_TRIPS_TO_START;
        }
        // A single connection fills its window at the start before any queue shows.
        if sample.is_link_full || (sample.connections == 1 && !sample.is_held_back_by_buffers()) {
            run.settled_at = run.settled_at.max(sample.now + sample.min_rtt * 3);
        }
        run.last = sample;
        run.wanted_connections = run.wanted_connections.max(self.connections_for(&run, burst_rate));
        let change = match sample.transport {
            _ if !may_change => None,
            Transport::Quic => self.change_from_quic(&run, burst_rate, limited_rate),
            _ => self.change_from_tcp(&run, limited_rate),
        };
        let wanted = run.wanted_connections;
        self.run = Some(run);
        (change, wanted)
    }

    /// It is left alone for a time, which grows each time that it fails again. The other takes over.
    pub fn give_up(&mut self, transport: Transport, fault: Fault, now: Instant) {
        let first_pause = Duration::from_secs(if fault == Fault::Silent { 5 } else { 30 });
        self.standing(transport).faults.pause(now, first_pause, Duration::from_secs(1800));
        self.standing(other_than(transport)).faults.cut_short(now);
        self.trials = Backoff::default();
    }

    fn change_from_quic(&mut self, run: &Run, burst_rate: Option<f64>, limited_rate: Option<f64>) -> Option<Change> {
        let Sample { now, min_rtt, rate_limit, .. } = run.last;
        if burst_rate.is_some() && min_rtt < SHORT_PATH && self.may_prefer_tcp(rate_limit, now) {
            self.quic_rate = burst_rate;
            return self.move_to(Transport::Tcp, now);
        }
        // One slow period may be the start, or an outage.
        let Limited { since, has_queue, last_rates: [Some(last), Some(before)] } = limited_rate.and(run.limited)?
        else {
            return None;
        };
        let rate = last.max(before);
        let is_suspect = match rate_limit {
            Some(limit) if rate * TRIAL_MARGIN as f64 > limit as f64 => false,
            _ if self.options.is_background => rate < LEAST_IN_BACKGROUND,
            _ if now - since >= LONG_RUN => rate < MOST_THROTTLED,
            _ if has_queue => rate < TRICKLE,
            _ => rate < TRICKLE_WITHOUT_QUEUE,
        };
        if !is_suspect || !self.trials.is_over(now) {
            return None;
        }
        self.trials.pause(now, Duration::from_secs(60), Duration::from_secs(3600));
        let time = (min_rtt * ROUND_TRIPS_TO_START).max(Duration::from_millis(500));
        Some(Change::Trial(Trial { time, quic_bytes: (rate * time.as_secs_f64()) as u64 }))
    }

    fn change_from_tcp(&mut self, run: &Run, limited_rate: Option<f64>) -> Option<Change> {
        let now = run.last.now;
        if let Some(quic_rate) = self.quic_rate {
            if limited_rate? > 0.7 * quic_rate {
                return None;
            }
            self.give_up(Transport::Tcp, Fault::Throttled, now);
            self.quic_rate = None;
        }
        self.move_to(Transport::Quic, now)
    }

    fn move_to(&mut self, transport: Transport, now: Instant) -> Option<Change> {
        let standing = self.standing(transport);
        if !standing.faults.is_over(now) || !standing.dials.is_over(now) {
            return None;
        }
        standing.dials.pause(now, Duration::from_secs(5), Duration::from_secs(20));
        Some(Change::MoveTo(transport))
    }

    fn connections_for(&self, run: &Run, burst_rate: Option<f64>) -> usize {
        let Options { is_background, fewest_connections, threads, .. } = self.options;
        if is_background {
            return fewest_connections;
        }
        let for_cores = burst_rate.map_or(0, |rate| (1 + (rate / RATE_OF_A_CORE) as usize).min(threads));
        let for_buffers = match run.last.connections {
            _ if run.last.now < run.settled_at || !run.last.is_held_back_by_buffers() => 0,
            1 => 4,
            // Without loss the buffers are all on the link, and a large step would overflow its queue.
            count if run.last.usage.lost < run.last.usage.acked / 1000 => count + (count / 4).max(1),
            count => count + count / 2,
        };
        fewest_connections.max(for_cores).max(for_buffers.min(MOST_TCP_CONNECTIONS))
    }

    fn standing(&mut self, transport: Transport) -> &mut Standing {
        if transport == Transport::Quic { &mut self.quic } else { &mut self.tcp }
    }
}

impl Sample {
    /// If not, more connections would only take more than one flow's share.
    fn is_held_back_by_buffers(&self) -> bool {
        let has_full_windows = self.window >= FULL_TCP_WINDOW * self.connections as u64;
        self.transport == Transport::Tcp && self.min_rtt >= SHORT_PATH && has_full_windows
    }
}

impl Trial {
    /// With the bytes that each has carried since the trial began.
    pub fn is_won(&self, over_tcp: u64, over_quic: u64) -> bool {
        over_tcp >= (TRIAL_MARGIN * self.quic_bytes.max(over_quic)).max(64 * KIB)
    }
}

impl Backoff {
    fn is_over(&self, now: Instant) -> bool {
        self.pause.is_none_or(|(end, _)| now >= end)
    }

    fn cut_short(&mut self, now: Instant) {
        self.pause = self.pause.map(|(end, length)| (end.min(now), length));
    }

    /// Each is four times the last, unless all has been well for as long as the longest.
    fn pause(&mut self, now: Instant, first: Duration, longest: Duration) {
        let recent = self.pause.filter(|&(end, _)| now < end + longest);
        let length = recent.map_or(first, |(_, last)| (last * 4).clamp(first, longest));
        self.pause = Some((now + length, length));
    }
}

impl Run {
    fn new(sample: Sample) -> Self {
        Self {
            last: sample,
            wanted_connections: 0,
            settled_at: sample.now,
            burst_start: sample,
            period_start: sample,
            has_backlog: true,
            limited: None,
        }
    }

    /// The rate of a burst that has just ended, if it was fast enough to count as one.
    fn burst_rate(&mut self, sample: Sample) -> Option<f64> {
        let (bytes, time) = (sample.usage.since(self.burst_start.usage).acked, sample.now - self.burst_start.now);
        if bytes < BURST && time <= BURST_TIME {
            return None;
        }
        self.burst_start = sample;
        (bytes >= BURST && time <= BURST_TIME).then(|| bytes as f64 / time.as_secs_f64().max(1e-4))
    }

    /// The rate of a period that has just ended, if the link was the limit throughout.
    fn limited_rate(&mut self, sample: Sample) -> Option<f64> {
        self.has_backlog &= match sample.transport {
            Transport::Quic => sample.unacknowledged > 2 * sample.window,
            _ => sample.unacknowledged > sample.window,
        };
        let (start, time) = (self.period_start, sample.now - self.period_start.now);
        if time < (sample.min_rtt * 8).max(Duration::from_secs(1)) {
            return None;
        }
        let usage = sample.usage.since(start.usage);
        // Where only small packets pass, a long offer is stuck before there is any batch.
        // A period in which nothing at all passes is an outage, and says nothing about a rate.
        let is_limited = (self.has_backlog || usage.lost > usage.acked) && usage.acked > 0;
        self.period_start = sample;
        self.has_backlog = true;
        let rate = is_limited.then(|| usage.acked as f64 / time.as_secs_f64());
        let (since, rate_before) =
            self.limited.map_or((start.now, None), |limited| (limited.since, limited.last_rates[0]));
        let has_queue = usage.acked_from_queue > usage.acked / 4;
        self.limited = is_limited.then_some(Limited { since, has_queue, last_rates: [rate, rate_before] });
        rate
    }
}

#[cfg(test)]
mod tests;
