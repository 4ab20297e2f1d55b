use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use eoj_protocol::limits::{MAX_BATCH_DATA, MIB};
use eoj_protocol::types::Transport;
use eoj_transport::{Connection, Traffic};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::batch_memory::{BatchMemory, BatchPermit};
use crate::bottleneck::{Gauges, Wait, Waiter};

/// What keeps the workers busy while the transport takes a batch.
const READ_AHEAD: u64 = 3 * MIB;

#[derive(Clone)]
pub struct InFlightLimits {
    /// On one connection.
    most_batches: usize,
    memory: Arc<BatchMemory>,
}

/// What a connection looks like as a batch is begun.
#[derive(Debug, Clone, Copy)]
pub struct Pressure {
    /// Whether batches are queued for it, so that the workers have time to spare.
    pub has_backlog: bool,
    /// The most bytes a second that it has carried lately.
    pub rate: f64,
}

/// Bounds one connection's batches that have been read, and that the transport has not let go of.
///
/// Any more than it needs would only sit in memory, and be out of the processor's cache by their turn.
///
/// It must not keep the connection: that keeps permits, and the two would never be freed.
pub struct InFlightLimiter {
    limits: InFlightLimits,
    gauges: Arc<Gauges>,
    out: Mutex<Outstanding>,
    returned: Notify,
}

struct Outstanding {
    batches: usize,
    bytes: u64,
    sample_began: Instant,
    bytes_in_sample: u64,
    /// The best of the recent samples, in bytes acknowledged a second.
    rate: f64,
}

/// Goes with a batch's buffer, which QUIC drops when all of it is acknowledged, and TCP when the kernel has a copy.
pub struct InFlightPermit {
    limiter: Arc<InFlightLimiter>,
    bytes: u64,
    pub pressure: Pressure,
    /// `None` only while it is dropped.
    memory: Option<BatchPermit>,
    _waiter: Waiter,
}

impl InFlightLimits {
    pub fn new(streams: Option<NonZeroUsize>, memory: u64) -> Self {
        Self { most_batches: streams.map_or(usize::MAX, NonZeroUsize::get), memory: BatchMemory::new(memory) }
    }

    /// Within the same memory.
    pub fn with_streams(&self, streams: Option<NonZeroUsize>) -> Self {
        Self { most_batches: streams.map_or(usize::MAX, NonZeroUsize::get), memory: self.memory.clone() }
    }

    pub fn memory(&self) -> &Arc<BatchMemory> {
        &self.memory
    }
}

impl InFlightLimiter {
    pub fn new(limits: InFlightLimits, gauges: Arc<Gauges>) -> Self {
        let out = Outstanding { batches: 0, bytes: 0, sample_began: Instant::now(), bytes_in_sample: 0, rate: 0.0 };
        Self { limits, gauges, out: out.into(), returned: Notify::new() }
    }

    pub fn rate(&self) -> f64 {
        self.out.lock().rate
    }

    pub fn is_empty(&self) -> bool {
        self.out.lock().batches == 0
    }

    /// Waits for room for a batch, on one of `sharers` connections. Safe to cancel.
    pub async fn acquire(self: &Arc<Self>, connection: &Connection, sharers: usize) -> InFlightPermit {
        let mut has_waited = false;
        loop {
            let returned = self.returned.notified();
            let lack = match self.try_acquire(connection, sharers, has_waited) {
                Ok(permit) => return permit,
                Err(lack) => lack,
            };
            let _waiting = lack.map(|lack| self.gauges.wait(lack));
            returned.await;
            has_waited |= !matches!(lack, Some(Wait::Memory));
        }
    }

    /// The error says what is lacking, unless that is only room on the link.
    fn try_acquire(
        self: &Arc<Self>,
        connection: &Connection,
        sharers: usize,
        has_waited: bool,
    ) -> Result<InFlightPermit, Option<Wait>> {
        let (transport, traffic) = (connection.transport(), connection.traffic());
        let mut out = self.out.lock();
        if out.batches >= self.limits.most_batches {
            return Err(Some(Wait::Streams));
        }
        if out.bytes >= most_bytes(transport, traffic, sharers as u64) {
            return Err(None);
        }
        let memory = self.limits.memory.try_take(out.batches).ok_or(Some(Wait::Memory))?;
        out.batches += 1;
        let has_backlog = match transport {
            Transport::Quic => has_waited || out.bytes > traffic.window,
            _ => traffic.unacknowledged > traffic.window,
        };
        let pressure = Pressure { has_backlog, rate: out.rate * sharers as f64 };
        drop(out);
        let _waiter = self.gauges.wait(Wait::Acknowledgement);
        Ok(InFlightPermit { limiter: self.clone(), bytes: 0, pressure, memory: Some(memory), _waiter })
    }
}

fn most_bytes(transport: Transport, Traffic { window, loss, .. }: Traffic, sharers: u64) -> u64 {
    match transport {
        // Under loss nearly every batch waits on a retransmission, so they come to several windows.
        Transport::Quic => (window as f64 * (1.5 + 1000.0 * loss).min(4.0)) as u64 + READ_AHEAD,
        // A batch cannot move to another connection, so a slow one must not have many waiting.
        _ => (2 * window).min(READ_AHEAD / sharers).max(2 * MAX_BATCH_DATA as u64),
    }
}

impl InFlightPermit {
    pub fn set_bytes(&mut self, bytes: u64) {
        let mut out = self.limiter.out.lock();
        out.bytes = out.bytes + bytes - self.bytes;
        self.bytes = bytes;
    }
}

impl Drop for InFlightPermit {
    // QUIC calls this with the connection locked, so it must not ask the connection anything.
    fn drop(&mut self) {
        // First, so that whoever is woken finds it free.
        self.memory = None;
        let mut out = self.limiter.out.lock();
        out.bytes -= self.bytes;
        out.batches -= 1;
        out.bytes_in_sample += self.bytes;
        let elapsed = out.sample_began.elapsed();
        if elapsed > Duration::from_millis(50) {
            out.rate = (out.bytes_in_sample as f64 / elapsed.as_secs_f64()).max(out.rate * 0.99);
            out.sample_began = Instant::now();
            out.bytes_in_sample = 0;
        }
        drop(out);
        self.limiter.returned.notify_waiters();
    }
}
