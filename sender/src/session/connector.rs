//! Makes single connections to one partner.

use std::sync::Arc;
use std::time::Duration;

use eoj_agent::State;
use eoj_protocol::types::{Address, Transport};
use eoj_transport::{Connection, DialError, Transports, Tuning, dial};
use parking_lot::Mutex;

use super::error::AttemptError;
use super::limiter::{InFlightLimiter, InFlightLimits};
use super::peer::PeerConnection;
use crate::bottleneck::Gauges;
use crate::destination::Destination;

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
    network: Network,
    destination: Destination,
    gauges: Arc<Gauges>,
    /// The partner's, with the one that answered last in front.
    addresses: Mutex<Vec<Address>>,
}

impl Connector {
    pub fn new(state: Arc<State>, network: Network, destination: Destination, gauges: Arc<Gauges>) -> Self {
        Self { addresses: Mutex::new(destination.addresses.clone()), state, network, destination, gauges }
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    /// It does not wait for the welcome. `sharers` QUIC connections take one flow's share of a busy link together.
    pub async fn connect(
        &self,
        transports: Transports,
        sharers: u16,
        timeout: Duration,
    ) -> Result<PeerConnection, AttemptError> {
        let connection = self.dial(transports, sharers, timeout).await.map_err(AttemptError::Dial)?;
        let limiter = InFlightLimiter::new(self.network.limits.clone(), self.gauges.clone());
        Ok(PeerConnection::greet(connection, limiter).await?)
    }

    /// Whether a handshake gets through.
    pub async fn answers_over(&self, transport: Transport, timeout: Duration) -> bool {
        self.dial(Transports::Only(transport), 1, timeout).await.is_ok()
    }

    async fn dial(&self, transports: Transports, sharers: u16, timeout: Duration) -> Result<Connection, DialError> {
        let addresses = self.addresses.lock().clone();
        let tuning = Tuning { connections: sharers, ..self.network.tuning.clone() };
        let (connection, answered) =
            dial(&addresses, &self.state.key, self.destination.key, &tuning, transports, timeout).await?;
        self.addresses.lock().sort_by_key(|address| address != answered);
        Ok(connection)
    }
}
