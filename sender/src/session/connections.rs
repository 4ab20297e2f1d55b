use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};

use eoj_protocol::types::{Invalid, LedgerId};
use eoj_protocol::wire::{Capabilities, CloseCode, Hello, Message, Welcome};
use eoj_transport::Connection;
use futures_util::future::{join_all, select_all};
use tokio::sync::{Mutex, MutexGuard, watch};

use super::error::AttemptError;
use super::limiter::{InFlightLimiter, InFlightPermit};
use crate::bottleneck::Gauges;
use crate::report::Reporter;

/// Its connections stand and fall together.
pub struct Session {
    /// Never empty. All carry batches, and the first the jobs too.
    peers: Vec<PeerConnection>,
    next_peer: AtomicUsize,
    send_lock: Mutex<()>,
    gauges: Arc<Gauges>,
    reporter: Arc<Reporter>,
    announced: Once,
}

pub struct PeerConnection {
    connection: Connection,
    limiter: Arc<InFlightLimiter>,
    /// A receiver that is full sends it only when the connection's turn has come.
    welcome: watch::Receiver<Option<Result<Welcome, eoj_transport::Error>>>,
}

impl Session {
    pub(super) fn new(peers: Vec<PeerConnection>, gauges: Arc<Gauges>, reporter: Arc<Reporter>) -> Self {
        gauges.set_connections(peers.iter().map(|peer| peer.connection.clone()).collect());
        Self { peers, next_peer: 0.into(), send_lock: Mutex::new(()), gauges, reporter, announced: Once::new() }
    }

    /// The one that carries the jobs.
    pub fn connection(&self) -> &Connection {
        &self.peers[0].connection
    }

    pub fn gauges(&self) -> &Arc<Gauges> {
        &self.gauges
    }

    /// Held by the job that is sending its chunks for the first time, so that jobs end one after another.
    pub async fn lock_for_sending(&self) -> MutexGuard<'_, ()> {
        self.send_lock.lock().await
    }

    /// On whichever connection has it first. Safe to cancel.
    pub async fn room_for_batch(&self) -> (&Connection, InFlightPermit) {
        let first = self.next_peer.fetch_add(1, Relaxed) % self.peers.len();
        let in_turn = self.peers[first..].iter().chain(&self.peers[..first]);
        select_all(in_turn.map(|peer| Box::pin(peer.room_for_batch()))).await.0
    }

    /// Ready when a connection other than the first has ended. The jobs see the first's end for themselves.
    pub async fn connection_lost(&self) -> eoj_transport::Error {
        match &self.peers[1..] {
            [] => std::future::pending().await,
            others => select_all(others.iter().map(|peer| Box::pin(peer.connection.closed()))).await.0,
        }
    }

    /// Waits for the welcome, and gives the id of the receiver's ledger.
    pub async fn welcomed(&self) -> Result<LedgerId, eoj_transport::Error> {
        let welcome = self.peers[0].welcomed().await?;
        self.announced.call_once(|| {
            self.gauges.set_socket_buffer(welcome.socket_buffer);
            self.reporter.connected(self.connection().address(), welcome.your_name.to_string());
        });
        Ok(welcome.ledger)
    }

    pub async fn close_for(&self, error: &AttemptError) {
        if let AttemptError::Transport(eoj_transport::Error::Protocol(why)) = error {
            self.connection().close(CloseCode::BrokeProtocol, &why.0);
        }
        self.close("the sender has set the job aside").await;
    }

    pub async fn close(&self, reason: &str) {
        join_all(self.peers.iter().map(|peer| peer.connection.hang_up(reason))).await;
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.gauges.set_connections(Vec::new());
    }
}

impl PeerConnection {
    pub async fn greet(connection: Connection, limiter: InFlightLimiter) -> Result<Self, eoj_transport::Error> {
        let (mut send, mut receive) = connection.open_control().await?;
        send.send(&Message::Hello(Hello { capabilities: Capabilities::default(), join: None })).await?;
        let (welcomed, welcome) = watch::channel(None);
        tokio::spawn(async move {
            welcomed.send_replace(Some(receive.receive().await.and_then(|message| match message {
                Message::Welcome(welcome) => Ok(welcome),
                other => Err(Invalid(format!("it answered the hello with {}", other.name())).into()),
            })));
        });
        Ok(Self { connection, limiter: Arc::new(limiter), welcome })
    }

    pub async fn welcomed(&self) -> Result<Welcome, eoj_transport::Error> {
        let answer = self.welcome.clone().wait_for(Option::is_some).await.ok().and_then(|answer| answer.clone());
        answer.unwrap_or(Err(eoj_transport::Error::StreamEnded))
    }

    async fn room_for_batch(&self) -> (&Connection, InFlightPermit) {
        // Without a welcome it has failed, which sending on it will show.
        _ = self.welcomed().await;
        (&self.connection, self.limiter.acquire(&self.connection).await)
    }
}

impl Drop for PeerConnection {
    fn drop(&mut self) {
        self.connection.close(CloseCode::Done, "the sender has stopped");
    }
}
