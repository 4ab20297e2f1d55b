//! Sessions, and what opens them.

use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use eoj_agent::State;
use eoj_protocol::types::{LedgerId, PartnerName};
use eoj_protocol::wire::CloseCode;
use eoj_transport::{Congestion, Connection, Transports};
use futures_util::future::join_all;
use tokio::sync::{Mutex, MutexGuard, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::chooser::{Chooser, Options};
use super::connections::Connections;
use super::connector::{Connector, Network};
use super::error::AttemptError;
use super::limiter::InFlightPermit;
use super::supervisor::Supervisor;
use crate::Error;
use crate::bottleneck::Gauges;
use crate::destination::Destination;
use crate::report::Reporter;

/// Opens sessions with one partner.
pub struct Dialer {
    state: Arc<State>,
    partner: PartnerName,
    connector: Arc<Connector>,
    /// What it learns in one session holds for the next.
    chooser: Arc<parking_lot::Mutex<Chooser>>,
    gauges: Arc<Gauges>,
    reporter: Arc<Reporter>,
}

/// Connections to a partner. It lasts for as long as the first of them, and for as long as no batch is lost with another.
pub struct Session {
    connections: Arc<Connections>,
    _supervisor: AbortOnDropHandle<()>,
    /// Why the supervisor has ended it.
    verdict: parking_lot::Mutex<oneshot::Receiver<AttemptError>>,
    send_lock: Mutex<()>,
    gauges: Arc<Gauges>,
    reporter: Arc<Reporter>,
    announced: Once,
}

impl Dialer {
    pub fn new(state: Arc<State>, network: Network, destination: Destination, reporter: Arc<Reporter>) -> Self {
        let (partner, gauges) = (destination.name.clone(), Arc::<Gauges>::default());
        let chooser = Chooser::new(Options {
            is_background: network.tuning.congestion == Congestion::Background,
            fewest_connections: network.tuning.connections.into(),
            threads: tokio::runtime::Handle::current().metrics().num_workers(),
        });
        let connector = Arc::new(Connector::new(state.clone(), network, destination, gauges.clone()));
        Self { state, partner, connector, chooser: Arc::new(chooser.into()), gauges, reporter }
    }

    pub fn partner(&self) -> &PartnerName {
        &self.partner
    }

    pub fn gauges(&self) -> &Arc<Gauges> {
        &self.gauges
    }

    /// Does not wait for the receiver's welcome: offers may follow the hello at once.
    pub async fn open(&self, timeout: Duration) -> Result<Session, AttemptError> {
        let network = self.connector.network();
        let preferred = self.chooser.lock().begin_session(Instant::now());
        let transports = network.transport.map_or(Transports::Prefer(preferred), Transports::Only);
        let first = self.connector.connect(transports, network.tuning.connections, timeout).await?;
        let connections = Arc::new(Connections::new(first, self.gauges.clone()));
        let supervisor = Supervisor::new(connections.clone(), self.connector.clone(), self.chooser.clone());
        let (tell, verdict) = oneshot::channel();
        Ok(Session {
            connections,
            _supervisor: AbortOnDropHandle::new(tokio::spawn(supervisor.run(tell))),
            verdict: verdict.into(),
            send_lock: Mutex::new(()),
            gauges: self.gauges.clone(),
            reporter: self.reporter.clone(),
            announced: Once::new(),
        })
    }

    /// `Ok` with the reason if another try may help.
    pub fn explain(&self, error: AttemptError, waits_for_room: bool) -> Result<String, Error> {
        error.explain(self.partner(), &self.state, waits_for_room)
    }
}

impl Session {
    /// The one that carries the jobs.
    pub fn connection(&self) -> &Connection {
        self.connections.first().connection()
    }

    /// One of those that carry the data just now.
    pub fn carrier(&self) -> Connection {
        self.connections.carriers()[0].connection().clone()
    }

    pub fn gauges(&self) -> &Arc<Gauges> {
        &self.gauges
    }

    /// Held by the job that is sending its chunks for the first time, so that jobs end one after another.
    pub async fn lock_for_sending(&self) -> MutexGuard<'_, ()> {
        self.send_lock.lock().await
    }

    /// Safe to cancel.
    pub async fn room_for_batch(&self) -> (Connection, InFlightPermit) {
        self.connections.room_for_batch().await
    }

    /// Waits for the welcome, and gives the id of the receiver's ledger.
    pub async fn welcomed(&self) -> Result<LedgerId, eoj_transport::Error> {
        let welcome = self.connections.first().welcomed().await?;
        self.announced.call_once(|| {
            self.gauges.set_socket_buffer(welcome.socket_buffer);
            let connection = self.connection();
            self.reporter.connected(connection.address(), connection.transport(), welcome.your_name.to_string());
        });
        Ok(welcome.ledger)
    }

    /// Gives what has really ended it. Its users see only that their connection was closed.
    pub async fn close_for(&self, error: AttemptError) -> AttemptError {
        if let AttemptError::Transport(eoj_transport::Error::Protocol(why)) = &error {
            self.connection().close(CloseCode::BrokeProtocol, &why.0);
        }
        let verdict = self.verdict.lock().try_recv().ok().filter(|verdict| !error.says_more_than(verdict));
        self.close("the sender has set the job aside").await;
        verdict.unwrap_or(error)
    }

    pub async fn close(&self, reason: &str) {
        join_all(self.connections.all().iter().map(|connection| connection.hang_up(reason))).await;
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.gauges.set_connections(Vec::new());
    }
}
