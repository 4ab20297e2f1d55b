use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use eoj_disk::system;
use eoj_protocol::types::{PartnerId, Transport};
use eoj_protocol::wire::CloseCode;
use eoj_transport::Listener;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::task::TaskTracker;

use super::batches::BatchStreams;
use super::controls::ControlStreams;
use super::greeting::{Greeted, Greeter};
use super::strangers::TcpStrangers;
use crate::memory::{Budget, CreditPool, MemoryPlan};
use crate::peer::{PartnerState, Peer};

/// Hosts on UDP that have not yet shown themselves to be partners. Past a quarter of this, a host must
/// first prove its address.
const MOST_STRANGERS: usize = 256;
/// Partners that [`CreditPool`] has no slot for wait on an open connection, up to this many in all, and half as many each.
const MOST_CONNECTIONS: usize = 1024;
/// A connection with no job, or with batches that never end, keeps memory from the others.
const LONGEST_IDLE: Duration = Duration::from_secs(20);
/// Credit cannot be taken back. So while others wait for some, a connection that leaves its own unused for this long is
/// closed. It comes back with a single slot.
const LONGEST_UNUSED_CREDIT: Duration = Duration::from_secs(2);

pub struct Server {
    greeter: Greeter,
    controls: ControlStreams,
    batches: BatchStreams,
    credit: Arc<CreditPool>,
    jobs: Budget,
    offers: Budget,
    partners: Mutex<HashMap<PartnerId, Arc<PartnerState>>>,
}

impl Server {
    pub fn new(
        greeter: Greeter,
        controls: ControlStreams,
        batches: BatchStreams,
        credit: Arc<CreditPool>,
        memory: &MemoryPlan,
    ) -> Self {
        let (jobs, offers) = (Budget::new(memory.jobs), Budget::new(memory.offers));
        Self { greeter, controls, batches, credit, jobs, offers, partners: Mutex::default() }
    }

    /// Returns only if a socket fails.
    pub async fn run(self: Arc<Self>, listener: &Listener, tasks: &TaskTracker) {
        let connections = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        tokio::select! {
            () = self.accept_quic(listener, &connections, tasks) => {}
            () = self.accept_tcp(listener, &connections, tasks) => {}
            never = self.release_idle_buffers() => match never {},
        }
    }

    async fn accept_quic(self: &Arc<Self>, listener: &Listener, connections: &Arc<Semaphore>, tasks: &TaskTracker) {
        let strangers = Arc::new(Semaphore::new(MOST_STRANGERS));
        while let Some(handshake) = listener.accept(Transport::Quic).await {
            if strangers.available_permits() < MOST_STRANGERS * 3 / 4 && !handshake.is_validated() {
                handshake.ask_for_validation();
                continue;
            }
            let (Ok(stranger), Ok(counted)) =
                (strangers.clone().try_acquire_owned(), connections.clone().try_acquire_owned())
            else {
                handshake.put_off();
                continue;
            };
            let (server, socket_buffer) = (self.clone(), listener.receive_buffer().size() as u64);
            tasks.spawn(async move {
                let greeted = server.greeter.greet(handshake, socket_buffer, || {}).await;
                drop(stranger);
                if let Some(greeted) = greeted {
                    server.serve_within_share(greeted, MOST_CONNECTIONS / 2).await;
                }
                drop(counted);
            });
        }
    }

    async fn accept_tcp(self: &Arc<Self>, listener: &Listener, connections: &Arc<Semaphore>, tasks: &TaskTracker) {
        // Each takes a file descriptor, and the jobs need most of those.
        let most = (system::open_file_limit() as usize / 4).clamp(16, MOST_CONNECTIONS);
        let (sockets, strangers) = (Arc::new(Semaphore::new(most)), Arc::new(TcpStrangers::new(most / 4)));
        while let Some(handshake) = listener.accept(Transport::Tcp).await {
            let place = strangers.admit(handshake.address().ip(), Instant::now());
            let (Some(place), Ok(socket), Ok(counted)) =
                (place, sockets.clone().try_acquire_owned(), connections.clone().try_acquire_owned())
            else {
                handshake.put_off();
                continue;
            };
            let (server, socket_buffer) = (self.clone(), listener.receive_buffer().size() as u64);
            tasks.spawn(async move {
                let greeted = tokio::select! {
                    greeted = server.greeter.greet(handshake, socket_buffer, || place.note_begun()) => greeted,
                    () = place.evicted() => None,
                };
                drop(place);
                if let Some(greeted) = greeted {
                    server.serve_within_share(greeted, most / 2).await;
                }
                drop((socket, counted));
            });
            // One that was evicted gets to close its socket.
            tokio::task::yield_now().await;
        }
    }

    async fn release_idle_buffers(&self) -> Infallible {
        loop {
            sleep(Duration::from_secs(1)).await;
            if self.credit.is_idle() {
                self.batches.release_buffers();
            }
        }
    }

    async fn serve_within_share(&self, greeted: Greeted, most_connections: usize) {
        let new_state = || Arc::new(PartnerState::new(self.credit.share(), self.jobs.share(), self.offers.share()));
        let state = self.partners.lock().entry(greeted.partner.identity.id).or_insert_with(new_state).clone();
        if state.connections.fetch_add(1, Relaxed) < most_connections {
            self.serve(greeted, &state).await;
        } else {
            greeted.connection.close(CloseCode::TryLater, "this host has too many connections to the receiver");
        }
        state.connections.fetch_sub(1, Relaxed);
    }

    async fn serve(&self, Greeted { connection, partner, welcome }: Greeted, state: &Arc<PartnerState>) {
        let mut credit = tokio::select! {
            credit = self.credit.admit(&state.credit) => credit,
            _ = connection.closed() => return,
        };
        connection.admit();
        let peer = Arc::new(Peer::new(connection, partner, state.clone()));
        let supervise = async {
            tokio::select! {
                (code, reason) = self.reason_to_close(&peer) => peer.connection().close(code, reason),
                _ = peer.connection().closed() => {}
            }
        };
        // Each of these ends when the connection does.
        let (batches, controls) =
            (self.batches.serve(&peer, &mut credit.batches), self.controls.serve(&peer, &mut credit.offers));
        tokio::join!(batches, controls, welcome.send(), supervise);
    }

    /// Waits until the connection has gone idle, or its partner is no longer one.
    async fn reason_to_close(&self, peer: &Peer) -> (CloseCode, &'static str) {
        loop {
            for _ in 0..4 {
                sleep(Duration::from_millis(250)).await;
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
            if let Some(reason) = self.greeter.check_again(peer.partner()).await {
                return reason;
            }
        }
    }
}
