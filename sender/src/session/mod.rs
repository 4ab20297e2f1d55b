//! The connections to a partner, and what to do when they fail.

mod gate;
mod setback;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use eoj_protocol::transport::{self, Connection, ControlReceiver, dial};
use eoj_protocol::types::{Invalid, LedgerId};
use eoj_protocol::wire::{Capabilities, CloseCode, Hello, Message};
use futures_util::future::{join_all, select_all, try_join_all};
pub use gate::{Gate, Pass};
pub use setback::{Patience, Setback};
use tokio::sync::{Mutex, watch};

use crate::Event;
use crate::route::Route;

/// Its connections stand and fall together.
pub struct Session {
    pub route: Arc<Route>,
    /// Held by the job that is sending its chunks for the first time, so that jobs end one after another.
    pub first_pass: Mutex<()>,
    /// Never empty. All carry batches, and the first the jobs too.
    lanes: Vec<(Connection, Arc<Gate>)>,
    next_lane: AtomicUsize,
    welcome: watch::Receiver<Option<Result<LedgerId, transport::Error>>>,
}

impl Session {
    /// Does not wait for the receiver's welcome: offers may follow the hello at once.
    pub async fn open(route: &Arc<Route>, patience: Duration) -> Result<Arc<Self>, Setback> {
        let others = try_join_all((1..route.shared.config.connections.get()).map(|_| connect(route, patience)));
        let ((first, mut receive), others) = tokio::try_join!(connect(route, patience), others)?;

        let (welcomed, welcome) = watch::channel(None);
        let (reporting, address) = (route.clone(), first.address());
        tokio::spawn(async move {
            welcomed.send_replace(Some(receive.receive().await.and_then(|message| match message {
                Message::Welcome(welcome) => {
                    let (partner, known_as) = (reporting.partner.to_string(), welcome.your_name.to_string());
                    reporting.gauges.set_socket_buffer(welcome.socket_buffer);
                    reporting.report(Event::Connected { partner, address, known_as });
                    Ok(welcome.ledger)
                }
                other => Err(Invalid(format!("it answered the hello with {}", other.name())).into()),
            })));
        });
        let connections: Vec<_> =
            std::iter::once(first).chain(others.into_iter().map(|(connection, _)| connection)).collect();
        route.gauges.set_connections(connections.clone());
        let lanes =
            connections.into_iter().map(|connection| (connection, Arc::new(Gate::new(route.clone())))).collect();
        Ok(Arc::new(Self { route: route.clone(), lanes, next_lane: 0.into(), first_pass: Mutex::new(()), welcome }))
    }

    /// The one that carries the jobs.
    pub fn connection(&self) -> &Connection {
        &self.lanes[0].0
    }

    /// Waits until some connection has room for a batch. Safe to cancel.
    pub async fn enter(&self) -> (&Connection, Pass) {
        let first = self.next_lane.fetch_add(1, Relaxed) % self.lanes.len();
        let in_turn = self.lanes[first..].iter().chain(&self.lanes[..first]);
        select_all(
            in_turn.map(|(connection, gate)| Box::pin(async move { (connection, gate.enter(connection).await) })),
        )
        .await
        .0
    }

    /// Ready when a connection other than the first has ended. The jobs see the first's end for themselves.
    pub async fn lane_lost(&self) -> transport::Error {
        match &self.lanes[1..] {
            [] => std::future::pending().await,
            others => select_all(others.iter().map(|(connection, _)| Box::pin(connection.closed()))).await.0,
        }
    }

    /// Waits for the welcome, and gives the id of the receiver's ledger.
    pub async fn welcomed(&self) -> Result<LedgerId, transport::Error> {
        let answer = self.welcome.clone().wait_for(Option::is_some).await.ok().and_then(|answer| answer.clone());
        answer.unwrap_or(Err(transport::Error::StreamEnded))
    }

    pub async fn close_for(&self, setback: &Setback) {
        if let Setback::Transport(transport::Error::Protocol(why)) = setback {
            self.connection().close(CloseCode::BrokeProtocol, &why.0);
        }
        self.close("the sender has set the job aside").await;
    }

    pub async fn close(&self, reason: &str) {
        join_all(self.lanes.iter().map(|(connection, _)| connection.hang_up(reason))).await;
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.route.gauges.set_connections(Vec::new());
        self.lanes.iter().for_each(|(connection, _)| connection.close(CloseCode::Done, "the sender has stopped"));
    }
}

async fn connect(route: &Route, patience: Duration) -> Result<(Connection, ControlReceiver), Setback> {
    let (shared, addresses) = (&route.shared, std::slice::from_ref(&route.address));
    let (connection, _) =
        dial(addresses, &shared.state.key, route.key, &shared.tuning, patience).await.map_err(Setback::Dial)?;
    let (mut send, receive) = connection.open_control().await?;
    send.send(&Message::Hello(Hello { capabilities: Capabilities::default(), join: None })).await?;
    Ok((connection, receive))
}
