//! The connections to a partner, and what to do when they fail.

mod failure;
mod limiter;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::time::Duration;

use eoj_protocol::types::{Invalid, LedgerId};
use eoj_protocol::wire::{Capabilities, CloseCode, Hello, Message, Welcome};
use eoj_transport::{Connection, dial};
pub use failure::{AttemptError, RetryPolicy};
use futures_util::future::{join_all, select_all, try_join_all};
pub use limiter::{InFlightLimiter, InFlightPermit};
use tokio::sync::{Mutex, watch};

use crate::Event;
use crate::route::Route;

/// Its connections stand and fall together.
pub struct Session {
    pub route: Arc<Route>,
    /// Held by the job that is sending its chunks for the first time, so that jobs end one after another.
    pub send_lock: Mutex<()>,
    /// Never empty. All carry batches, and the first the jobs too.
    peers: Vec<PeerConnection>,
    next_peer: AtomicUsize,
    announced: Once,
}

struct PeerConnection {
    connection: Connection,
    limiter: Arc<InFlightLimiter>,
    /// A receiver that is full sends it only when the connection's turn has come.
    welcome: watch::Receiver<Option<Result<Welcome, eoj_transport::Error>>>,
}

impl Session {
    /// Does not wait for the receiver's welcome: offers may follow the hello at once.
    pub async fn open(route: &Arc<Route>, patience: Duration) -> Result<Arc<Self>, AttemptError> {
        let mut peers = vec![PeerConnection::open(route, patience).await?];
        let more = route.shared.config.connections.get() - 1;
        if more > 0 {
            // The others are of no use without the first, and must not take the last seats from it.
            peers[0].welcomed().await?;
            peers.extend(try_join_all((0..more).map(|_| PeerConnection::open(route, patience))).await?);
        }
        route.gauges.set_connections(peers.iter().map(|peer| peer.connection.clone()).collect());
        Ok(Arc::new(Self {
            route: route.clone(),
            peers,
            next_peer: 0.into(),
            send_lock: Mutex::new(()),
            announced: Once::new(),
        }))
    }

    /// The one that carries the jobs.
    pub fn connection(&self) -> &Connection {
        &self.peers[0].connection
    }

    /// Waits until some connection has room for a batch. Safe to cancel.
    pub async fn enter(&self) -> (&Connection, InFlightPermit) {
        let first = self.next_peer.fetch_add(1, Relaxed) % self.peers.len();
        let in_turn = self.peers[first..].iter().chain(&self.peers[..first]);
        select_all(in_turn.map(|peer| Box::pin(peer.enter()))).await.0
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
            let (partner, known_as) = (self.route.partner.to_string(), welcome.your_name.to_string());
            self.route.shared.state.ledger.saw(&self.route.partner);
            self.route.gauges.set_socket_buffer(welcome.socket_buffer);
            self.route.report(Event::Connected { partner, address: self.connection().address(), known_as });
        });
        Ok(welcome.ledger)
    }

    pub async fn close_for(&self, failure: &AttemptError) {
        if let AttemptError::Transport(eoj_transport::Error::Protocol(why)) = failure {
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
        self.route.gauges.set_connections(Vec::new());
    }
}

impl PeerConnection {
    async fn open(route: &Arc<Route>, patience: Duration) -> Result<Self, AttemptError> {
        let (shared, addresses) = (&route.shared, std::slice::from_ref(&route.address));
        let (connection, _) = dial(addresses, &shared.state.key, route.key, &shared.tuning, patience)
            .await
            .map_err(AttemptError::Dial)?;
        let (mut send, mut receive) = connection.open_control().await?;
        send.send(&Message::Hello(Hello { capabilities: Capabilities::default(), join: None })).await?;
        let (welcomed, welcome) = watch::channel(None);
        tokio::spawn(async move {
            welcomed.send_replace(Some(receive.receive().await.and_then(|message| match message {
                Message::Welcome(welcome) => Ok(welcome),
                other => Err(Invalid(format!("it answered the hello with {}", other.name())).into()),
            })));
        });
        Ok(Self { connection, limiter: Arc::new(InFlightLimiter::new(route.clone())), welcome })
    }

    async fn welcomed(&self) -> Result<Welcome, eoj_transport::Error> {
        let answer = self.welcome.clone().wait_for(Option::is_some).await.ok().and_then(|answer| answer.clone());
        answer.unwrap_or(Err(eoj_transport::Error::StreamEnded))
    }

    async fn enter(&self) -> (&Connection, InFlightPermit) {
        // Without a welcome it has failed, which sending on it will show.
        _ = self.welcomed().await;
        (&self.connection, self.limiter.enter(&self.connection).await)
    }
}

impl Drop for PeerConnection {
    fn drop(&mut self) {
        self.connection.close(CloseCode::Done, "the sender has stopped");
    }
}
