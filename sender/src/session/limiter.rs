use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use eoj_protocol::limits::{MAX_BATCH, MIB};
use eoj_transport::{Connection, Traffic};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::bottleneck::{Gauges, Wait, Waiter};

#[derive(Clone)]
pub struct InFlightLimits {
    /// On one connection.
    most_batches: usize,
    /// A permit for each batch in memory, on any connection.
    memory: Arc<Semaphore>,
}

/// What a connection looks like as a batch is begun.
#[derive(Debug, Clone, Copy)]
pub struct Pressure {
    /// Whether batches are queued for it, so that the workers have time to spare.
    pub has_backlog: bool,
    /// The most bytes a second that it has carried lately.
    pub rate: f64,
}

/// Bounds one connection's batches that have been read and not yet acknowledged.
///
/// Under loss nearly every batch waits on a retransmission, so they come to several windows. Any
/// more than that would only sit in memory, and be out of the processor's cache by its turn.
///
/// It must not keep the connection: QUIC keeps permits, and the two would never be freed.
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

/// Goes with a batch's buffer, which QUIC drops when the receiver has acknowledged all of it.
pub struct InFlightPermit {
    limiter: Arc<InFlightLimiter>,
    bytes: u64,
    pub pressure: Pressure,
    _memory: Option<OwnedSemaphorePermit>,
    _waiter: Waiter,
}

impl InFlightLimits {
    pub fn new(streams: Option<NonZeroUsize>, memory: u64) -> Self {
        let batches = (memory / MAX_BATCH as u64).min(1 << 16) as usize;
        Self { most_batches: streams.map_or(usize::MAX, NonZeroUsize::get), memory: Arc::new(Semaphore::new(batches)) }
    }
}

impl InFlightLimiter {
    pub fn new(limits: InFlightLimits, gauges: Arc<Gauges>) -> Self {
        let out = Outstanding { batches: 0, bytes: 0, sample_began: Instant::now(), bytes_in_sample: 0, rate: 0.0 };
        Self { limits, gauges, out: out.into(), returned: Notify::new() }
    }

    /// Waits for room for a batch. Safe to cancel.
    pub async fn acquire(self: &Arc<Self>, connection: &Connection) -> InFlightPermit {
        let gauges = &self.gauges;
        let mut has_waited = false;
        loop {
            let returned = self.returned.notified();
            let Traffic { window, loss, .. } = connection.traffic();
            let most_bytes = (window as f64 * (1.5 + 1000.0 * loss).min(4.0)) as u64 + 3 * MIB;
            let (has_stream, pressure) = {
                let mut out = self.out.lock();
                let (has_stream, has_room) = (out.batches < self.limits.most_batches, out.bytes < most_bytes);
                out.batches += usize::from(has_stream && has_room);
                let pressure = Pressure { has_backlog: has_waited || out.bytes > window, rate: out.rate };
                (has_stream, (has_stream && has_room).then_some(pressure))
            };
            if let Some(pressure) = pressure {
                let _waiter = gauges.wait(Wait::Acknowledgement);
                let mut permit = InFlightPermit { limiter: self.clone(), bytes: 0, pressure, _memory: None, _waiter };
                let _waiting = gauges.wait(Wait::Memory);
                permit._memory = self.limits.memory.clone().acquire_owned().await.ok();
                return permit;
            }
            let _waiting = (!has_stream).then(|| gauges.wait(Wait::Streams));
            returned.await;
            has_waited = true;
        }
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
