//! Works out what held a send back, by looking several times a second at what it is waiting for.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU64, AtomicUsize};
use std::time::Duration;

use eoj_agent::NetworkLoad;
use eoj_protocol::wire::BackpressureCause;
use eoj_transport::{Connection, Throttle, Usage};
use parking_lot::Mutex;
use tokio::time::Instant;

/// What held a send back for most of its time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Bottleneck {
    /// The network carried all that it could.
    Link,
    /// Reading the files, or waiting for a stream's writer.
    Source,
    /// The processors of this host, or of the receiver.
    Cpu,
    /// [`Config::bandwidth_limit`](crate::Config::bandwidth_limit).
    BandwidthLimit,
    /// [`Config::memory`](crate::Config::memory).
    Memory,
    /// [`Config::streams`](crate::Config::streams).
    Streams,
    /// Writing and flushing at the receiver.
    ReceiverDisk,
    /// The receiver's own rate limit.
    ReceiverBandwidthLimit,
    /// The receiver's memory limit, or this host's share of it.
    ReceiverMemory,
    /// The kernel at the receiver grants too small a socket buffer.
    ReceiverSocketBuffer,
}

/// What a batch or a job can be waiting for.
#[derive(Debug, Clone, Copy)]
pub enum Wait {
    Reading,
    Hashing,
    Memory,
    Streams,
    Credit,
    Acknowledgement,
    Durable,
}

#[derive(Default)]
pub struct Gauges {
    waiting: [AtomicUsize; 7],
    backpressure: AtomicU16,
    socket_buffer: AtomicU64,
    connections: Mutex<Vec<Connection>>,
}

/// Counts as one waiter until it is dropped.
pub struct Waiter(Arc<Gauges>, Wait);

impl Drop for Waiter {
    fn drop(&mut self) {
        self.0.waiting[self.1 as usize].fetch_sub(1, Relaxed);
    }
}

impl Gauges {
    pub fn wait(self: &Arc<Self>, wait: Wait) -> Waiter {
        self.waiting[wait as usize].fetch_add(1, Relaxed);
        Waiter(self.clone(), wait)
    }

    pub fn set_backpressure(&self, cause: BackpressureCause) {
        self.backpressure.store(cause.0, Relaxed);
    }

    pub fn set_socket_buffer(&self, bytes: u64) {
        self.socket_buffer.store(bytes, Relaxed);
    }

    /// Empty it when they end: their buffers lead back here, and would never be freed.
    pub fn set_connections(&self, connections: Vec<Connection>) {
        let _dropped_outside_the_lock = std::mem::replace(&mut *self.connections.lock(), connections);
    }

    /// Of all the connections together.
    pub fn usage(&self) -> Usage {
        let connections = self.connections.lock().clone();
        connections.iter().map(Connection::usage).sum()
    }
}

/// One look at a send. Rates and shares are since the last.
#[derive(Debug, Clone, Copy, Default)]
struct Look {
    /// The share of the bytes that were sent with more waiting behind them.
    backlog: f64,
    rate: f64,
    /// Whether most of them had waited in a queue on the way.
    is_queued: bool,
    network_threads: f64,
    is_saturated: bool,
    rate_limit: Option<f64>,
    socket_buffer: f64,
    backpressure: u16,
    waiting: [bool; 7],
}

impl Look {
    fn verdict(&self) -> Bottleneck {
        /// A receiver must be able to hold what comes while it is off the processor for this long.
        const SCHEDULING_DELAY: f64 = 0.008;
        let waits = |wait| self.waiting[wait as usize];
        match BackpressureCause(self.backpressure) {
            _ if self.rate_limit.is_some_and(|limit| self.rate > 0.8 * limit) => Bottleneck::BandwidthLimit,
            BackpressureCause::BANDWIDTH_LIMIT if waits(Wait::Credit) => Bottleneck::ReceiverBandwidthLimit,
            BackpressureCause::DISK if waits(Wait::Credit) && self.backlog < 0.5 => Bottleneck::ReceiverDisk,
            _ if self.is_saturated => Bottleneck::Cpu,
            // Packets cost about as much at both ends, so a receiver that ours do not keep busy is busy with others'.
            BackpressureCause::CPU if self.network_threads > 0.05 => Bottleneck::Cpu,
            // The socket is every sender's, so its drops may be another's doing.
            BackpressureCause::SOCKET_BUFFER
                if !self.is_queued && self.socket_buffer < self.rate * SCHEDULING_DELAY =>
            {
                Bottleneck::ReceiverSocketBuffer
            }
            _ if self.backlog >= 0.5 => Bottleneck::Link,
            _ if waits(Wait::Credit) => Bottleneck::ReceiverMemory,
            _ if waits(Wait::Streams) => Bottleneck::Streams,
            _ if waits(Wait::Memory) => Bottleneck::Memory,
            _ if waits(Wait::Reading) => Bottleneck::Source,
            _ if waits(Wait::Hashing) => Bottleneck::Cpu,
            // It is out for a moment, or very slow.
            _ if waits(Wait::Acknowledgement) && self.rate == 0.0 => Bottleneck::Link,
            // Everything has been sent, and waits to be flushed.
            _ if waits(Wait::Durable) || self.rate == 0.0 => Bottleneck::ReceiverDisk,
            _ => Bottleneck::Link,
        }
    }
}

/// The verdicts of a send's looks.
#[derive(Default)]
struct Votes {
    counts: HashMap<Bottleneck, u32>,
    /// The rate at which it last doubled. A climb is over once it has not done so for [`Self::FEWEST_LOOKS`].
    doubled_rate: f64,
    looks_since_doubling: u32,
    /// Those for the link up to then. On a long path they are many, and the link has since carried more.
    during_climb: u32,
}

impl Votes {
    /// A shorter send is mostly its start and its end.
    const FEWEST_LOOKS: u32 = 15;

    fn add(&mut self, verdict: Bottleneck, rate: f64) {
        if self.is_climbing() && rate > 2.0 * self.doubled_rate {
            self.doubled_rate = rate;
            self.looks_since_doubling = 0;
            self.during_climb = self.counts.get(&Bottleneck::Link).copied().unwrap_or(0);
        }
        self.looks_since_doubling += 1;
        *self.counts.entry(verdict).or_default() += 1;
    }

    fn winner(&self) -> Option<Bottleneck> {
        let weight = |&(&bottleneck, &count): &(&Bottleneck, &u32)| match bottleneck {
            Bottleneck::Link if !self.is_climbing() => count - self.during_climb,
            _ => count,
        };
        let most = self.counts.iter().max_by_key(weight).map(|(bottleneck, _)| *bottleneck);
        most.filter(|_| self.counts.values().sum::<u32>() >= Self::FEWEST_LOOKS)
    }

    fn is_climbing(&self) -> bool {
        self.looks_since_doubling < Self::FEWEST_LOOKS
    }
}

pub struct BottleneckTracker {
    throttle: Throttle,
    load: NetworkLoad,
    looked: Instant,
    usage: Usage,
    votes: Votes,
}

impl BottleneckTracker {
    pub const INTERVAL: Duration = Duration::from_millis(200);

    /// `throttle` is only asked for its present limit.
    pub fn new(throttle: Throttle) -> Self {
        Self {
            throttle,
            load: NetworkLoad::new(&tokio::runtime::Handle::current()),
            looked: Instant::now(),
            usage: Usage::default(),
            votes: Votes::default(),
        }
    }

    pub fn look(&mut self, gauges: &Gauges) {
        let (now, total, connections) = (Instant::now(), gauges.usage(), gauges.connections.lock().len());
        let (usage, elapsed) = (total.since(self.usage), now - self.looked);
        self.usage = total;
        self.looked = now;
        if connections == 0 {
            return;
        }
        // Pings and answers alone are no traffic.
        let acked = if usage.acked < 2000 { 0.0 } else { usage.acked as f64 };
        let look = Look {
            backlog: (usage.acked_with_backlog as f64).min(acked) / acked.max(1.0),
            rate: acked / elapsed.as_secs_f64().max(1e-3),
            is_queued: usage.acked_from_queue > usage.acked / 2,
            network_threads: self.load.threads(),
            is_saturated: self.load.is_saturated(connections),
            rate_limit: self.throttle.limit().map(|limit| limit as f64),
            socket_buffer: gauges.socket_buffer.load(Relaxed) as f64,
            backpressure: gauges.backpressure.load(Relaxed),
            waiting: std::array::from_fn(|i| gauges.waiting[i].load(Relaxed) > 0),
        };
        tracing::debug!(verdict = ?look.verdict(), ?look);
        self.votes.add(look.verdict(), look.rate);
    }

    pub fn verdict(&self) -> Option<Bottleneck> {
        self.votes.winner()
    }
}

#[cfg(test)]
mod tests {
    use super::Bottleneck::*;
    use super::*;

    #[test]
    fn the_climb_to_the_full_rate_counts_only_in_a_send_that_is_little_else() {
        let after_climb = |stretches: &[(Bottleneck, f64, usize)]| {
            let mut votes = Votes::default();
            for look in 0..35 {
                votes.add(Link, 40e3 * 1.2f64.powi(look));
            }
            for &(verdict, rate, looks) in stretches {
                (0..looks).for_each(|_| votes.add(verdict, rate));
            }
            votes.winner()
        };
        assert_eq!(after_climb(&[(Memory, 30e6, 25)]), Some(Memory));
        assert_eq!(after_climb(&[(Link, 30e6, 25), (ReceiverDisk, 0.0, 5)]), Some(Link));
        assert_eq!(after_climb(&[(ReceiverDisk, 0.0, 5)]), Some(Link));
        // A link that clears up late in a send has still held back most of it.
        assert_eq!(after_climb(&[(Link, 30e6, 100), (Cpu, 300e6, 25)]), Some(Link));
    }

    #[test]
    fn each_limit_is_told_from_the_others() {
        let flowing = Look { rate: 100e6, network_threads: 0.3, socket_buffer: 4e6, ..Look::default() };
        let full = Look { backlog: 1.0, ..flowing };
        let dropping = Look { backpressure: BackpressureCause::SOCKET_BUFFER.0, socket_buffer: 212e3, ..full };
        let waiting = |wait: Wait, backpressure: BackpressureCause| Look {
            waiting: std::array::from_fn(|i| i == wait as usize),
            backpressure: backpressure.0,
            ..flowing
        };
        for (look, verdict) in [
            (full, Link),
            (dropping, ReceiverSocketBuffer),
            (Look { is_queued: true, ..dropping }, Link),
            (Look { rate: 1e6, ..dropping }, Link),
            (Look { backpressure: BackpressureCause::NONE.0, ..dropping }, Link),
            (Look { backpressure: BackpressureCause::CPU.0, ..full }, Cpu),
            (Look { backpressure: BackpressureCause::CPU.0, network_threads: 0.01, ..full }, Link),
            (Look { is_saturated: true, ..full }, Cpu),
            (Look { rate_limit: Some(105e6), ..full }, BandwidthLimit),
            (Look { rate_limit: Some(500e6), ..full }, Link),
            (waiting(Wait::Reading, BackpressureCause::NONE), Source),
            (waiting(Wait::Memory, BackpressureCause::NONE), Memory),
            (waiting(Wait::Streams, BackpressureCause::NONE), Streams),
            (waiting(Wait::Credit, BackpressureCause::NONE), ReceiverMemory),
            (waiting(Wait::Credit, BackpressureCause::DISK), ReceiverDisk),
            (waiting(Wait::Credit, BackpressureCause::BANDWIDTH_LIMIT), ReceiverBandwidthLimit),
            (Look { rate: 0.0, ..waiting(Wait::Acknowledgement, BackpressureCause::NONE) }, Link),
            (Look { rate: 0.0, ..flowing }, ReceiverDisk),
        ] {
            assert_eq!(look.verdict(), verdict, "{look:?}");
        }
    }
}
