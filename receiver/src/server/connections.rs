use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use eoj_agent::State;
use eoj_agent::network::Greeted;
use eoj_protocol::types::PartnerId;
use eoj_protocol::wire::CloseCode;
use eoj_transport::ReceiveBuffer;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::batches::BatchStreams;
use super::controls::ControlStreams;
use crate::memory::{Budget, CreditPool, MemoryPlan};
use crate::peer::{PartnerState, Peer};

/// A connection with no job, or with batches that never end, keeps memory from the others.
const LONGEST_IDLE: Duration = Duration::from_secs(20);
/// Credit cannot be taken back. So while others wait for some, a connection that leaves its own unused for this long is
/// closed. It comes back with a single slot.
const LONGEST_UNUSED_CREDIT: Duration = Duration::from_secs(2);
/// With more connections than this, it tells senders that it is crowded.
const CROWD: usize = 4;

/// Serves the connections on which jobs come, whichever end has dialled.
pub struct Server {
    state: Arc<State>,
    receive_buffer: Arc<ReceiveBuffer>,
    controls: ControlStreams,
    batches: BatchStreams,
    credit: Arc<CreditPool>,
    jobs: Budget,
    offers: Budget,
    partners: Mutex<HashMap<PartnerId, Arc<PartnerState>>>,
}

impl Server {
    pub fn new(
        state: Arc<State>,
        receive_buffer: Arc<ReceiveBuffer>,
        controls: ControlStreams,
        batches: BatchStreams,
        credit: Arc<CreditPool>,
        memory: &MemoryPlan,
    ) -> Self {
        let (jobs, offers) = (Budget::new(memory.jobs), Budget::new(memory.offers));
        Self { state, receive_buffer, controls, batches, credit, jobs, offers, partners: Mutex::default() }
    }

    pub async fn release_idle_buffers(&self) -> Infallible {
        loop {
            sleep(Duration::from_secs(1)).await;
            if self.credit.is_idle() {
                self.batches.release_buffers();
            }
        }
    }

    /// Returns once the connection has ended. One that [`CreditPool`] has no slot for waits here.
    pub async fn serve(&self, mut greeted: Greeted) {
        let (connection, partner) = (greeted.connection.clone(), greeted.host.clone());
        let new_state = || Arc::new(PartnerState::new(self.credit.share(), self.jobs.share(), self.offers.share()));
        let state = self.partners.lock().entry(partner.identity.id).or_insert_with(new_state).clone();
        let mut credit = tokio::select! {
            credit = self.credit.admit(&state.credit) => credit,
            _ = connection.closed() => return,
        };
        connection.admit();
        let peer = Arc::new(Peer::new(connection, partner, state.clone()));
        let is_crowded = self.credit.connections() > CROWD;
        // Its stream is dropped with it, and so counts no longer.
        let welcome = async move { greeted.welcome(self.receive_buffer.size() as u64, is_crowded).await };
        let supervise = async {
            tokio::select! {
                (code, reason) = self.reason_to_close(&peer) => peer.connection().close(code, reason),
                _ = peer.connection().closed() => {}
            }
        };
        // Each of these ends when the connection does.
        let (batches, controls) =
            (self.batches.serve(&peer, &mut credit.batches), self.controls.serve(&peer, &mut credit.offers));
        tokio::join!(batches, controls, welcome, supervise);
    }

    /// Waits until the connection has gone idle, or its partner is no longer one.
    async fn reason_to_close(&self, peer: &Peer) -> (CloseCode, &'static str) {
        loop {
            for _ in 0..4 {
                sleep(Duration::from_millis(250)).await;
                // Its sender has gone to another node, which waits for this one's partials.
                if self.state.node.is_some() && peer.is_long_silent() {
                    return (CloseCode::TryLater, "the connection was silent");
                }
                peer.count_packets();
            }
            let idle = peer.idleness();
            if idle.stalled > LONGEST_IDLE {
                return (CloseCode::TryLater, "a batch was begun and left idle");
            }
            if peer.is_replaced() {
                return (CloseCode::TryLater, "the connection was silent, and this host has made a new one");
            }
            if idle.without_job > LONGEST_IDLE {
                return (CloseCode::Done, "the connection was idle");
            }
            if idle.without_work > LONGEST_UNUSED_CREDIT && idle.credit > 1 && self.credit.is_wanted() {
                return (CloseCode::Done, "the connection was idle, and others are waiting");
            }
            if let Some(reason) = peer.partner().check_again(&self.state).await {
                return reason;
            }
        }
    }
}
