//! How hosts tell each other of their new keys, at the start of a connection's first stream.

use std::sync::Arc;

use eoj_protocol::limits::SMALL_MESSAGE;
use eoj_protocol::types::Keyring;
use eoj_protocol::wire::{Message, NewKey, Version};
use eoj_transport::{Connection, ControlReceiver, ControlSender, Error};

use crate::{State, blocking};

/// Sends a hello, call or welcome, behind word of this host's new key if it has one.
pub async fn send_first(
    connection: &Connection,
    sender: &mut ControlSender,
    keyring: &Keyring,
    message: &Message,
) -> Result<(), Error> {
    if connection.version() > Version::V1
        && let Some(new_key) = NewKey::of(keyring)
    {
        sender.send(&Message::NewKey(new_key)).await?;
    }
    sender.send(message).await
}

/// The other end of [`send_first`]. By the time it returns, a partner's new key is in the ledger.
pub async fn receive_first(
    state: &Arc<State>,
    receiver: &mut ControlReceiver,
) -> Result<(Message, Option<NewKey>), Error> {
    let new_key = match receiver.receive_at_most(SMALL_MESSAGE).await? {
        Message::NewKey(new_key) => new_key,
        message => return Ok((message, None)),
    };
    let (state, offered) = (state.clone(), new_key.clone());
    let recorded = blocking(move || take_up(&state, &offered)).await;
    recorded.map_err(|error| Error::Lost(format!("its new key cannot be recorded: {error}")))?;
    Ok((receiver.receive_at_most(SMALL_MESSAGE).await?, Some(new_key)))
}

/// The signatures prove it, whoever has brought them.
fn take_up(state: &State, new_key: &NewKey) -> Result<(), eoj_disk::Error> {
    for old in new_key.old_keys() {
        // A stranger's claims cost no check and no write.
        let is_known = state.ledger.read(|tables| tables.partners().with_key(old))?.is_some();
        if is_known && new_key.follows(old) {
            state.ledger.commit(|tables| tables.partner_keys().take_up(old, new_key.key))?;
        }
    }
    Ok(())
}
