use std::sync::Arc;

use eoj_protocol::limits::MIB;
use eoj_protocol::transport::Connection;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit};

use crate::route::Route;

/// Bounds the batches that have been read and not yet acknowledged.
///
/// Under loss nearly every batch waits on a retransmission, so they come to several windows. Any
/// more than that would only sit in memory.
pub struct Gate {
    route: Arc<Route>,
    out: Mutex<Outstanding>,
    returned: Notify,
}

#[derive(Default)]
struct Outstanding {
    batches: usize,
    bytes: u64,
}

/// Goes with a batch's buffer, which QUIC drops when the receiver has acknowledged all of it.
pub struct Pass {
    gate: Arc<Gate>,
    bytes: u64,
    /// Counted as progress at that moment.
    pub progress: u64,
    _memory: Option<OwnedSemaphorePermit>,
}

impl Gate {
    pub fn new(route: Arc<Route>) -> Self {
        Self { route, out: Mutex::default(), returned: Notify::new() }
    }

    /// Waits for room for a batch. Safe to cancel.
    ///
    /// The gate must not keep the connection: QUIC keeps passes, and the two would never be freed.
    pub async fn enter(self: &Arc<Self>, connection: &Connection) -> Pass {
        let shared = &self.route.shared;
        let most_batches = shared.config.streams.map_or(usize::MAX, |streams| streams.get());
        loop {
            let returned = self.returned.notified();
            let most_bytes = 4 * connection.traffic().window + 2 * MIB;
            let has_room = {
                let mut out = self.out.lock();
                let has_room = out.batches < most_batches && out.bytes < most_bytes;
                out.batches += usize::from(has_room);
                has_room
            };
            if has_room {
                let mut pass = Pass { gate: self.clone(), bytes: 0, progress: 0, _memory: None };
                pass._memory = shared.batches.clone().acquire_owned().await.ok();
                return pass;
            }
            returned.await;
        }
    }
}

impl Pass {
    pub fn set_bytes(&mut self, bytes: u64) {
        let mut out = self.gate.out.lock();
        out.bytes = out.bytes + bytes - std::mem::replace(&mut self.bytes, bytes);
    }
}

impl Drop for Pass {
    // QUIC calls this with the connection locked, so it must not ask the connection anything.
    fn drop(&mut self) {
        self.set_bytes(0);
        self.gate.out.lock().batches -= 1;
        self.gate.route.tally.add_done(self.progress);
        self.gate.returned.notify_waiters();
    }
}
