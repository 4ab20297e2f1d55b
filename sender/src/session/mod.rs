//! One connection to a partner, and what to do when it fails.

mod gate;
mod setback;

use std::sync::Arc;
use std::time::Duration;

use eoj_protocol::transport::{self, Connection, dial};
use eoj_protocol::types::{Invalid, LedgerId};
use eoj_protocol::wire::{Capabilities, CloseCode, Hello, Message};
pub use gate::{Gate, Pass};
pub use setback::{Patience, Setback};
use tokio::sync::{Mutex, watch};

use crate::Event;
use crate::route::Route;

pub struct Session {
    pub route: Arc<Route>,
    pub connection: Connection,
    pub gate: Arc<Gate>,
    /// Held by the job that is sending its chunks for the first time, so that jobs end one after another.
    pub first_pass: Mutex<()>,
    welcome: watch::Receiver<Option<Result<LedgerId, transport::Error>>>,
}

impl Session {
    /// Does not wait for the receiver's welcome: offers may follow the hello at once.
    pub async fn open(route: &Arc<Route>, patience: Duration) -> Result<Arc<Self>, Setback> {
        let shared = &route.shared;
        let addresses = std::slice::from_ref(&route.address);
        let (connection, _) =
            dial(addresses, &shared.state.key, route.key, &shared.tuning, patience).await.map_err(Setback::Dial)?;
        let (mut send, mut receive) = connection.open_control().await?;
        send.send(&Message::Hello(Hello { capabilities: Capabilities::default(), join: None })).await?;

        let (welcomed, welcome) = watch::channel(None);
        let (reporting, address) = (route.clone(), connection.address());
        tokio::spawn(async move {
            welcomed.send_replace(Some(receive.receive().await.and_then(|message| match message {
                Message::Welcome(welcome) => {
                    let (partner, known_as) = (reporting.partner.to_string(), welcome.your_name.to_string());
                    reporting.report(Event::Connected { partner, address, known_as });
                    Ok(welcome.ledger)
                }
                other => Err(Invalid(format!("it answered the hello with {}", other.name())).into()),
            })));
        });
        let gate = Arc::new(Gate::new(route.clone()));
        Ok(Arc::new(Self { route: route.clone(), connection, gate, first_pass: Mutex::new(()), welcome }))
    }

    /// Waits for the welcome, and gives the id of the receiver's ledger.
    pub async fn welcomed(&self) -> Result<LedgerId, transport::Error> {
        let answer = self.welcome.clone().wait_for(Option::is_some).await.ok().and_then(|answer| answer.clone());
        answer.unwrap_or(Err(transport::Error::StreamEnded))
    }

    pub async fn close(&self, setback: &Setback) {
        if let Setback::Transport(transport::Error::Protocol(why)) = setback {
            self.connection.close(CloseCode::BrokeProtocol, &why.0);
        }
        self.connection.hang_up("the sender has set the job aside").await;
    }
}
