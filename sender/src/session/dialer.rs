use std::sync::Arc;
use std::time::Duration;

use eoj_agent::State;
use eoj_protocol::types::PartnerName;
use eoj_transport::{Tuning, dial};
use futures_util::future::try_join_all;

use super::connections::{PeerConnection, Session};
use super::error::AttemptError;
use super::limiter::{InFlightLimiter, InFlightLimits};
use crate::Error;
use crate::bottleneck::Gauges;
use crate::destination::Destination;
use crate::report::Reporter;

/// What all of a sender's connections share.
#[derive(Clone)]
pub struct Network {
    pub tuning: Tuning,
    pub limits: InFlightLimits,
}

/// Opens sessions with one partner.
pub struct Dialer {
    state: Arc<State>,
    network: Network,
    destination: Destination,
    gauges: Arc<Gauges>,
    reporter: Arc<Reporter>,
}

impl Dialer {
    pub fn new(state: Arc<State>, network: Network, destination: Destination, reporter: Arc<Reporter>) -> Self {
        Self { state, network, destination, gauges: Arc::default(), reporter }
    }

    pub fn partner(&self) -> &PartnerName {
        &self.destination.name
    }

    pub fn gauges(&self) -> &Arc<Gauges> {
        &self.gauges
    }

    /// Does not wait for the receiver's welcome: offers may follow the hello at once.
    pub async fn open(&self, timeout: Duration) -> Result<Session, AttemptError> {
        let mut peers = vec![self.connect(timeout).await?];
        let count = self.network.tuning.connections;
        if count > 1 {
            // The others are of no use without the first, and must not take the receiver's last room from it.
            peers[0].welcomed().await?;
            peers.extend(try_join_all((1..count).map(|_| self.connect(timeout))).await?);
        }
        Ok(Session::new(peers, self.gauges.clone(), self.reporter.clone()))
    }

    /// `Ok` with the reason if another try may help.
    pub fn explain(&self, error: AttemptError, waits_for_room: bool) -> Result<String, Error> {
        error.explain(self.partner(), &self.state, waits_for_room)
    }

    async fn connect(&self, timeout: Duration) -> Result<PeerConnection, AttemptError> {
        let addresses = std::slice::from_ref(&self.destination.address);
        let dialing = dial(addresses, &self.state.key, self.destination.key, &self.network.tuning, timeout);
        let (connection, _) = dialing.await.map_err(AttemptError::Dial)?;
        let limiter = InFlightLimiter::new(self.network.limits.clone(), self.gauges.clone());
        Ok(PeerConnection::greet(connection, limiter).await?)
    }
}
