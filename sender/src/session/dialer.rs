use std::sync::Arc;
use std::time::{Duration, Instant};

use eoj_agent::State;
use eoj_protocol::types::{PartnerName, Transport};
use eoj_protocol::wire::Version;
use eoj_transport::{Congestion, Connect};
use parking_lot::Mutex;

use super::Session;
use super::chooser::{Chooser, Options};
use super::connections::Connections;
use super::connector::{Connector, Network};
use super::error::AttemptError;
use super::peer::PeerConnection;
use super::supervisor::Supervisor;
use crate::Error;
use crate::bottleneck::Gauges;
use crate::report::Reporter;

/// Opens sessions with one partner.
pub struct Dialer {
    state: Arc<State>,
    partner: PartnerName,
    connector: Arc<Connector>,
    /// What it learns in one session holds for the next.
    chooser: Arc<Mutex<Chooser>>,
    gauges: Arc<Gauges>,
    reporter: Arc<Reporter>,
}

impl Dialer {
    pub fn new(state: Arc<State>, network: Network, connect: Arc<dyn Connect>, reporter: Arc<Reporter>) -> Self {
        let (partner, gauges) = (reporter.partner(), Arc::<Gauges>::default());
        let chooser = Chooser::new(Options {
            is_background: network.tuning.congestion == Congestion::Background,
            fewest_connections: network.tuning.connections.into(),
            threads: tokio::runtime::Handle::current().metrics().num_workers(),
        });
        let connector = Arc::new(Connector::new(state.clone(), connect, network, gauges.clone()));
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
        let preferred = self.chooser.lock().begin_session(Instant::now());
        let mut first = self.connector.connect_first(preferred, timeout).await?;
        if self.may_prefer_tcp(&first) && self.connector.is_near_and_crowded(&first).await {
            first = self.change_to_tcp(first).await;
        }
        let connections = Arc::new(Connections::new(first, self.gauges.clone()));
        let supervisor = Supervisor::new(connections.clone(), self.connector.clone(), self.chooser.clone());
        Ok(Session::new(connections, self.connector.clone(), supervisor, self.gauges.clone(), self.reporter.clone()))
    }

    /// `Ok` with the reason if another try may help.
    pub fn explain(&self, error: AttemptError, waits_for_room: bool) -> Result<String, Error> {
        let (trouble, explained) = (error.trouble(), error.explain(self.partner(), &self.state, waits_for_room));
        match (trouble, &explained) {
            (Some(kind), Ok(reason)) => self.reporter.set_trouble(kind, reason),
            (Some(kind), Err(error)) => self.reporter.set_trouble(kind, error),
            (None, _) => {}
        }
        explained
    }

    fn may_prefer_tcp(&self, first: &PeerConnection) -> bool {
        let network = self.connector.network();
        // Release 1 has no TCP.
        let is_free = network.transport.is_none() && first.connection().version() > Version::V1;
        is_free && self.chooser.lock().may_prefer_tcp(network.tuning.throttle.limit(), Instant::now())
    }

    /// In a crowd no sender is fast enough for the chooser to move its data, though TCP would cost both ends far less.
    /// Nothing has been offered yet, so no job is interrupted.
    async fn change_to_tcp(&self, first: PeerConnection) -> PeerConnection {
        let over_tcp = match first.connection().transport() {
            Transport::Quic => match self.connector.connect_first_over_tcp().await {
                Some(over_tcp) => over_tcp,
                None => return first,
            },
            _ => first,
        };
        self.chooser.lock().keep_to_tcp();
        over_tcp
    }
}
