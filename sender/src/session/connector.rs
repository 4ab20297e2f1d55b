//! Makes single connections to one partner.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use eoj_agent::State;
use eoj_protocol::types::Transport;
use eoj_protocol::wire::Placement;
use eoj_transport::{Connect, Connection, DialError, Transports, Tuning};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::error::AttemptError;
use super::limiter::{InFlightLimiter, InFlightLimits};
use super::peer::PeerConnection;
use crate::bottleneck::Gauges;

/// What a handshake takes beyond its round trips.
const TIME_TO_CONNECT: Duration = Duration::from_millis(20);
/// For QUIC or TCP to get through, while ssh's pipe carries the jobs.
const LONGEST_SEARCH: Duration = Duration::from_secs(10);
/// For a crowded receiver to answer. Past this, the session begins on the connection that it has.
const LONGEST_IN_CROWD: Duration = Duration::from_secs(2);
/// After so many, it stays with whichever node it comes to.
const MOST_REDIRECTS: u8 = 24;

/// What all of a sender's connections share.
#[derive(Clone)]
pub struct Network {
    pub tuning: Tuning,
    /// `None` if the sender is to choose.
    pub transport: Option<Transport>,
    pub limits: InFlightLimits,
}

pub struct Connector {
    state: Arc<State>,
    connect: Arc<dyn Connect>,
    network: Network,
    gauges: Arc<Gauges>,
    /// They go on while a session runs through the pipe.
    searches: Mutex<JoinSet<Result<Connection, DialError>>>,
    /// What they have found, for the next session.
    found: Mutex<Option<Connection>>,
    /// How many nodes of a group have sent it on since one last took it.
    redirects: AtomicU8,
}

impl Connector {
    pub fn new(state: Arc<State>, connect: Arc<dyn Connect>, network: Network, gauges: Arc<Gauges>) -> Self {
        Self {
            state,
            connect,
            network,
            gauges,
            searches: Mutex::default(),
            found: Mutex::default(),
            redirects: AtomicU8::new(0),
        }
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    /// For a new session. It does not wait for the welcome.
    pub async fn connect_first(&self, preferred: Transport, timeout: Duration) -> Result<PeerConnection, AttemptError> {
        let found = self.found.lock().take();
        let connection = match (found, self.network.transport) {
            (Some(connection), _) => Ok(connection),
            (None, None) if self.connect.has_pipe() => self.dial_with_pipe(preferred, timeout).await,
            (None, only) => {
                let transports = only.map_or(Transports::Prefer(preferred), Transports::Only);
                self.connect.connect(&self.network.tuning, transports, timeout).await
            }
        };
        self.greet(connection, self.placement()).await
    }

    /// Only a sender that is near waits for the welcome, which says so.
    pub async fn is_near_and_crowded(&self, first: &PeerConnection) -> bool {
        if self.network.tuning.proxy.is_some() || !self.connect.is_near(first.connection()).await {
            return false;
        }
        matches!(timeout(LONGEST_IN_CROWD, first.welcomed()).await, Ok(Ok(welcome)) if welcome.is_crowded)
    }

    /// To take the place of a first connection over QUIC.
    pub async fn connect_first_over_tcp(&self) -> Option<PeerConnection> {
        self.greet(self.dial(Transport::Tcp, 1, LONGEST_IN_CROWD).await, self.placement()).await.ok()
    }

    pub fn may_have_other_nodes(&self) -> bool {
        self.connect.may_have_other_nodes()
    }

    /// A node of a group has taken the session.
    pub fn keep_to_node(&self) {
        self.redirects.store(0, Relaxed);
        self.connect.keep_to_node();
    }

    /// It has gone silent, or is stopping.
    pub fn avoid_node(&self) {
        self.connect.avoid_node();
    }

    /// `false` if it had not offered to be sent on.
    pub fn follow_redirect(&self) -> bool {
        self.avoid_node();
        let count = |redirects| (redirects < MOST_REDIRECTS).then_some(redirects + 1);
        self.redirects.fetch_update(Relaxed, Relaxed, count).is_ok()
    }

    /// Makes a further connection of a session. `sharers` QUIC connections take one flow's share of a busy link together.
    pub async fn connect(
        &self,
        transport: Transport,
        sharers: u16,
        timeout: Duration,
    ) -> Result<PeerConnection, AttemptError> {
        self.greet(self.dial(transport, sharers, timeout).await, Placement::Further).await
    }

    /// Whether a handshake gets through.
    pub async fn answers_over(&self, transport: Transport, timeout: Duration) -> bool {
        self.dial(transport, 1, timeout).await.is_ok()
    }

    /// For a session through the pipe. If a faster transport gets through after all, the next session has it.
    pub async fn find_better_than_pipe(&self) -> Option<Transport> {
        let mut searches = std::mem::take(&mut *self.searches.lock());
        loop {
            if let Ok(Ok(connection)) = searches.join_next().await? {
                return Some(self.found.lock().insert(connection).transport());
            }
        }
    }

    /// Tries all three at once. A port that a firewall hides gives no answer, so QUIC and TCP get only as long as their
    /// handshakes should take.
    async fn dial_with_pipe(&self, preferred: Transport, timeout: Duration) -> Result<Connection, DialError> {
        let mut searches = JoinSet::new();
        for transport in [Transport::Quic, Transport::Tcp].into_iter().skip_while(|&transport| transport != preferred) {
            let (connect, tuning) = (self.connect.clone(), self.network.tuning.clone());
            searches.spawn(async move { connect.connect(&tuning, Transports::Only(transport), LONGEST_SEARCH).await });
        }
        let mut through_pipe = std::pin::pin!(async {
            let pipe = self.dial(Transport::Ssh, 1, timeout).await?;
            let opened = Instant::now();
            let rtt = pipe.round_trip().await.map_err(|why| DialError::Failed(why.to_string()))?;
            sleep_until(opened + rtt * 9 / 4 + TIME_TO_CONNECT).await;
            Ok(pipe)
        });
        let mut second_best = None;
        loop {
            tokio::select! {
                biased;
                Some(searched) = searches.join_next() => match searched {
                    Ok(Ok(connection)) if connection.transport() == preferred => return Ok(connection),
                    Ok(Ok(connection)) => second_best = Some(connection),
                    _ => {}
                },
                pipe = &mut through_pipe => {
                    if let Some(connection) = second_best {
                        return Ok(connection);
                    }
                    *self.searches.lock() = searches;
                    return pipe;
                }
            }
        }
    }

    fn placement(&self) -> Placement {
        let redirects = self.redirects.load(Relaxed);
        let is_free = redirects < MOST_REDIRECTS && self.may_have_other_nodes();
        if is_free { Placement::Free { redirects } } else { Placement::Fixed }
    }

    async fn dial(&self, transport: Transport, sharers: u16, timeout: Duration) -> Result<Connection, DialError> {
        let tuning = Tuning { connections: sharers, ..self.network.tuning.clone() };
        self.connect.connect(&tuning, Transports::Only(transport), timeout).await
    }

    async fn greet(
        &self,
        connection: Result<Connection, DialError>,
        placement: Placement,
    ) -> Result<PeerConnection, AttemptError> {
        let limiter = InFlightLimiter::new(self.network.limits.clone(), self.gauges.clone());
        Ok(PeerConnection::greet(self.state.clone(), connection.map_err(AttemptError::Dial)?, placement, limiter)
            .await?)
    }
}
