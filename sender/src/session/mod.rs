//! The connections to a partner, which of them carry the data, and what to do when they fail.

mod batch_memory;
mod chooser;
mod connections;
mod connector;
mod dialer;
mod discard;
mod error;
mod limiter;
mod order;
mod peer;
mod retry;
mod supervisor;

use std::sync::{Arc, Once};
use std::time::Duration;

pub use batch_memory::{BatchMemory, BatchPermit};
use connections::Connections;
use connector::Connector;
pub use connector::Network;
pub use dialer::Dialer;
pub use discard::DiscardBatch;
use eoj_agent::live::TroubleKind;
use eoj_protocol::types::{LedgerId, PublicKey};
use eoj_protocol::wire::CloseCode;
use eoj_transport::Connection;
pub use error::AttemptError;
use futures_util::future::{FutureExt, join_all};
pub use limiter::{InFlightLimits, InFlightPermit, Pressure};
pub use order::{Contender, SendOrder};
pub use retry::RetryPolicy;
use supervisor::Supervisor;
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::bottleneck::Gauges;
use crate::report::Reporter;

/// Connections to a partner. It lasts for as long as the first of them, and for as long as no batch is lost with another.
pub struct Session {
    connections: Arc<Connections>,
    connector: Arc<Connector>,
    _supervisor: AbortOnDropHandle<()>,
    _silence: AbortOnDropHandle<()>,
    /// Why the supervisor has ended it.
    verdict: parking_lot::Mutex<oneshot::Receiver<AttemptError>>,
    order: SendOrder,
    gauges: Arc<Gauges>,
    reporter: Arc<Reporter>,
    announced: Once,
}

impl Session {
    fn new(
        connections: Arc<Connections>,
        connector: Arc<Connector>,
        supervisor: Supervisor,
        gauges: Arc<Gauges>,
        reporter: Arc<Reporter>,
    ) -> Self {
        let (tell, verdict) = oneshot::channel();
        Self {
            _silence: AbortOnDropHandle::new(tokio::spawn(show_silence(connections.clone(), reporter.clone()))),
            connections,
            connector,
            _supervisor: AbortOnDropHandle::new(tokio::spawn(supervisor.run(tell))),
            verdict: verdict.into(),
            order: SendOrder::default(),
            gauges,
            reporter,
            announced: Once::new(),
        }
    }

    /// The one that carries the jobs.
    pub fn connection(&self) -> &Connection {
        self.connections.first().connection()
    }

    /// Its manifests are signed with this.
    pub fn own_key(&self) -> PublicKey {
        self.connections.first().own_key()
    }

    /// One of those that carry the data just now.
    pub fn carrier(&self) -> Connection {
        self.connections.carriers()[0].connection().clone()
    }

    /// The most bytes a second that it has carried lately.
    pub fn rate(&self) -> f64 {
        self.connections.carriers().iter().map(|peer| peer.rate()).sum()
    }

    pub fn gauges(&self) -> &Arc<Gauges> {
        &self.gauges
    }

    pub fn order(&self) -> &SendOrder {
        &self.order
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
        let closed = self.connection().closed().now_or_never();
        self.close("the sender has set the job aside").await;
        match (verdict.unwrap_or(error), closed) {
            (AttemptError::Transport(_), Some(eoj_transport::Error::Closed { code: CloseCode::TryAnother, .. }))
                if self.connector.follow_redirect() =>
            {
                AttemptError::Redirected
            }
            (error, _) => {
                if error.trouble() == Some(TroubleKind::Away) && self.connections.first().is_to_node() {
                    self.connector.avoid_node();
                }
                error
            }
        }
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

/// A live receiver answers pings several times a second, and a dead one's connection takes far longer to time out.
async fn show_silence(connections: Arc<Connections>, reporter: Arc<Reporter>) {
    let connection = connections.first().connection();
    let arrivals = || connections.all().iter().map(|each| each.traffic().arrivals).sum::<u64>();
    let mut is_silent = false;
    while connection.closed().now_or_never().is_none() {
        let before = arrivals();
        sleep(Duration::from_millis(1200) + connection.traffic().min_rtt * 4).await;
        if arrivals() == before && connection.closed().now_or_never().is_none() {
            is_silent = true;
            reporter.set_trouble(TroubleKind::Away, format!("{} has stopped answering", reporter.partner()));
        } else if is_silent && arrivals() != before {
            is_silent = false;
            reporter.clear_trouble(TroubleKind::Away);
        }
    }
}
