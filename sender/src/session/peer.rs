//! One connection to a receiver, from its hello on.

use std::sync::Arc;

use eoj_protocol::types::Invalid;
use eoj_protocol::wire::{Capabilities, CloseCode, Hello, Message, Welcome};
use eoj_transport::{Connection, Error};
use tokio::sync::watch;

use super::limiter::{InFlightLimiter, InFlightPermit};

/// Dropping it closes the connection.
pub struct PeerConnection {
    connection: Connection,
    limiter: Arc<InFlightLimiter>,
    /// A receiver that is full sends it only when the connection's turn has come.
    welcome: watch::Receiver<Option<Result<Welcome, Error>>>,
}

impl PeerConnection {
    pub async fn greet(connection: Connection, limiter: InFlightLimiter) -> Result<Self, Error> {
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

    pub fn rate(&self) -> f64 {
        self.limiter.rate()
    }

    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    pub async fn welcomed(&self) -> Result<Welcome, Error> {
        let answer = self.welcome.clone().wait_for(Option::is_some).await.ok().and_then(|answer| answer.clone());
        answer.unwrap_or(Err(Error::StreamEnded))
    }

    /// `sharers` is how many connections carry the data. Safe to cancel.
    pub async fn room_for_batch(&self, sharers: usize) -> (Connection, InFlightPermit) {
        // Without a welcome it has failed, which sending on it will show.
        _ = self.welcomed().await;
        (self.connection.clone(), self.limiter.acquire(&self.connection, sharers).await)
    }

    /// Whether it could be closed with no batch lost.
    pub fn is_drained(&self) -> bool {
        self.limiter.is_empty() && self.connection.traffic().unacknowledged == 0
    }
}

impl Drop for PeerConnection {
    fn drop(&mut self) {
        self.connection.close(CloseCode::Done, "the sender has stopped");
    }
}
