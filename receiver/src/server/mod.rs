//! Connections: who may have one, and how their batches reach the workers.

mod batches;
mod greeting;
mod peer;
mod slots;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use eoj_protocol::wire::CloseCode;
use eoj_transport::Listener;
pub use peer::Peer;
pub use slots::{BatchCredit, Share};
use tokio::sync::Semaphore;

use crate::shared::Shared;

/// Hosts that have not yet shown themselves to be partners. Past a quarter of this, a host must
/// first prove its address.
const MOST_STRANGERS: usize = 256;
/// Partners past [`BatchCredit`] wait on an open connection, up to this many in all, and half as many each.
const MOST_CONNECTIONS: usize = 1024;

/// Returns only if the socket fails.
pub async fn accept(shared: &Arc<Shared>, listener: &Listener) {
    let strangers = Arc::new(Semaphore::new(MOST_STRANGERS));
    let connections = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Some(handshake) = listener.accept().await {
        if strangers.available_permits() < MOST_STRANGERS * 3 / 4 && !handshake.is_validated() {
            handshake.ask_for_validation();
            continue;
        }
        let (Ok(stranger), Ok(counted)) =
            (strangers.clone().try_acquire_owned(), connections.clone().try_acquire_owned())
        else {
            handshake.put_off();
            continue;
        };
        let (serving, socket_buffer) = (shared.clone(), listener.receive_buffer().size() as u64);
        shared.tasks.spawn(async move {
            let greeted = greeting::greet(&serving, handshake, socket_buffer).await;
            drop(stranger);
            if let Some(greeted) = greeted {
                let inbox = greeted.sender.inbox.clone();
                if inbox.connections.fetch_add(1, Relaxed) < MOST_CONNECTIONS / 2 {
                    Peer::serve(serving, greeted).await;
                } else {
                    greeted.connection.close(CloseCode::TryLater, "this host has too many connections to the receiver");
                }
                inbox.connections.fetch_sub(1, Relaxed);
            }
            drop(counted);
        });
    }
}
