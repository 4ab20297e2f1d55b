use std::sync::Arc;
use std::time::Duration;

use eoj_protocol::limits::MIB;
use eoj_transport::{Connection, Traffic};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio::time::Instant;

use crate::bottleneck::{Wait, Waiter};
use crate::job::Pressure;
use crate::route::Route;

/// Bounds one connection's batches that have been read and not yet acknowledged.
///
/// Under loss nearly every batch waits on a retransmission, so they come to several windows. Any
/// more than that would only sit in memory, and be out of the processor's cache by its turn.
///
/// It must not keep the connection: QUIC keeps passes, and the two would never be freed.
pub struct InFlightLimiter {
    route: Arc<Route>,
    out: Mutex<Outstanding>,
    returned: Notify,
}

struct Outstanding {
    batches: usize,
    bytes: u64,
    /// Bytes acknowledged since an instant, and the best recent rate of that.
    lap: (u64, Instant),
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

impl InFlightLimiter {
    pub fn new(route: Arc<Route>) -> Self {
        let out = Outstanding { batches: 0, bytes: 0, lap: (0, Instant::now()), rate: 0.0 };
        Self { route, out: out.into(), returned: Notify::new() }
    }

    /// Waits for room for a batch. Safe to cancel.
    pub async fn enter(self: &Arc<Self>, connection: &Connection) -> InFlightPermit {
        let (shared, gauges) = (&self.route.shared, &self.route.gauges);
        let most_batches = shared.config.streams.map_or(usize::MAX, |streams| streams.get());
        let mut has_waited = false;
        loop {
            let returned = self.returned.notified();
            let Traffic { window, loss, .. } = connection.traffic();
            let most_bytes = (window as f64 * (1.5 + 1000.0 * loss).min(4.0)) as u64 + 3 * MIB;
            let (has_stream, pressure) = {
                let mut out = self.out.lock();
                let (has_stream, has_room) = (out.batches < most_batches, out.bytes < most_bytes);
                out.batches += usize::from(has_stream && has_room);
                let pressure = Pressure { has_backlog: has_waited || out.bytes > window, rate: out.rate };
                (has_stream, (has_stream && has_room).then_some(pressure))
            };
            if let Some(pressure) = pressure {
                let _waiter = gauges.wait(Wait::Acknowledgement);
                let mut permit = InFlightPermit { limiter: self.clone(), bytes: 0, pressure, _memory: None, _waiter };
                let _waiting = gauges.wait(Wait::Memory);
                permit._memory = shared.batches.clone().acquire_owned().await.ok();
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
        out.bytes = out.bytes + bytes - std::mem::replace(&mut self.bytes, bytes);
    }
}

impl Drop for InFlightPermit {
    // QUIC calls this with the connection locked, so it must not ask the connection anything.
    fn drop(&mut self) {
        let mut out = self.limiter.out.lock();
        out.bytes -= self.bytes;
        out.batches -= 1;
        out.lap.0 += self.bytes;
        let lap = out.lap.1.elapsed();
        if lap > Duration::from_millis(50) {
            out.rate = (out.lap.0 as f64 / lap.as_secs_f64()).max(out.rate * 0.99);
            out.lap = (0, Instant::now());
        }
        drop(out);
        self.limiter.returned.notify_waiters();
    }
}
