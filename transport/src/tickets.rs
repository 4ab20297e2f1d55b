//! The connections that this host has asked others to dial, and on which it is to be the sender.

use std::collections::HashMap;
use std::sync::Arc;

use eoj_protocol::types::PublicKey;
use eoj_protocol::wire::{CloseCode, Ticket};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{Connection, Tuning};

/// Of one listener. Clones share them.
#[derive(Clone, Default)]
pub struct Tickets(Arc<Mutex<HashMap<Ticket, Expected>>>);

struct Expected {
    peer: PublicKey,
    tuning: Tuning,
    arrived: oneshot::Sender<Connection>,
}

/// The ticket is void once this is dropped.
pub struct Issued {
    pub ticket: Ticket,
    tickets: Tickets,
    arrival: oneshot::Receiver<Connection>,
}

impl Tickets {
    pub fn issue(&self, peer: PublicKey, tuning: Tuning) -> Issued {
        let (ticket, (arrived, arrival)) = (Ticket::generate(), oneshot::channel());
        self.0.lock().insert(ticket, Expected { peer, tuning, arrived });
        Issued { ticket, tickets: self.clone(), arrival }
    }

    /// A connection is set up by this before its peer is known.
    pub(crate) fn tuning_for(&self, ticket: Ticket) -> Option<Tuning> {
        self.0.lock().get(&ticket).map(|expected| expected.tuning.clone())
    }

    pub(crate) fn redeem(&self, ticket: Ticket, connection: Connection) {
        let mut all = self.0.lock();
        let is_expected = all.get(&ticket).is_some_and(|expected| expected.peer == connection.peer());
        match is_expected.then(|| all.remove(&ticket)).flatten() {
            Some(expected) => _ = expected.arrived.send(connection),
            None => connection.close(CloseCode::Done, "this connection is no longer wanted"),
        }
    }
}

impl Issued {
    pub async fn arrival(mut self) -> Option<Connection> {
        (&mut self.arrival).await.ok()
    }
}

impl Drop for Issued {
    fn drop(&mut self) {
        self.tickets.0.lock().remove(&self.ticket);
    }
}
