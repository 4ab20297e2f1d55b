//! A session's connections. The first carries the jobs, and all those of one transport carry the data.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use eoj_protocol::types::Transport;
use eoj_transport::Connection;
use futures_util::future::{FutureExt, select_all};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::limiter::InFlightPermit;
use super::peer::PeerConnection;
use crate::bottleneck::Gauges;

pub struct Connections {
    first: Arc<PeerConnection>,
    members: Mutex<Members>,
    batches: AtomicUsize,
    busy: Notify,
    gauges: Arc<Gauges>,
}

struct Members {
    /// The first is among them.
    all: Vec<Arc<PeerConnection>>,
    /// At least one of them has it.
    data_transport: Transport,
}

impl Connections {
    pub fn new(first: PeerConnection, gauges: Arc<Gauges>) -> Self {
        let first = Arc::new(first);
        let members = Members { all: vec![first.clone()], data_transport: first.connection().transport() };
        gauges.set_connections(vec![first.connection().clone()]);
        Self { first, members: members.into(), batches: 0.into(), busy: Notify::new(), gauges }
    }

    pub fn first(&self) -> &PeerConnection {
        &self.first
    }

    pub fn all(&self) -> Vec<Connection> {
        self.members.lock().all.iter().map(|peer| peer.connection().clone()).collect()
    }

    /// Those that carry the data. There is always one.
    pub fn carriers(&self) -> Vec<Arc<PeerConnection>> {
        let members = self.members.lock();
        members.all.iter().filter(|peer| peer.connection().transport() == members.data_transport).cloned().collect()
    }

    /// On whichever carrier has it first. Safe to cancel.
    pub async fn room_for_batch(&self) -> (Connection, InFlightPermit) {
        let (mut carriers, number) = (self.carriers(), self.batches.fetch_add(1, Relaxed));
        if number % 8 == 0 {
            self.busy.notify_one();
        }
        let count = carriers.len();
        carriers.rotate_left(number % count);
        select_all(carriers.iter().map(|peer| peer.room_for_batch(count).boxed())).await.0
    }

    /// Ready every few batches.
    pub async fn busy(&self) {
        self.busy.notified().await;
    }

    pub fn add(&self, peer: PeerConnection) {
        self.members.lock().all.push(Arc::new(peer));
        self.gauges.set_connections(self.all());
    }

    /// `false` if there is no connection of that transport. Batches that are on their way stay where they are.
    pub fn move_data_to(&self, transport: Transport) -> bool {
        let mut members = self.members.lock();
        let has_one = members.all.iter().any(|peer| peer.connection().transport() == transport);
        if has_one {
            members.data_transport = transport;
        }
        has_one
    }

    /// Lets go of those that are of no more use, and says whether there were any. It fails if one has taken batches with it.
    pub fn prune(&self) -> Result<bool, eoj_transport::Error> {
        let mut members = self.members.lock();
        let mut kept = vec![self.first.clone()];
        for peer in &members.all[1..] {
            let is_wanted = peer.connection().transport() == members.data_transport;
            match (peer.connection().closed().now_or_never(), peer.is_drained()) {
                (Some(error), false) => return Err(error),
                (None, is_drained) if is_wanted || !is_drained => kept.push(peer.clone()),
                _ => {}
            }
        }
        if kept.len() == members.all.len() {
            return Ok(false);
        }
        if kept.iter().all(|peer| peer.connection().transport() != members.data_transport) {
            members.data_transport = self.first.connection().transport();
        }
        members.all = kept;
        drop(members);
        self.gauges.set_connections(self.all());
        Ok(true)
    }
}
