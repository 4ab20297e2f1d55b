//! A ticket travels in the first connection id. quinn sets a connection up before it shows any of the handshake, and a
//! sender's settings are not a receiver's. The handshake covers that id all the same (RFC 9000, section 7.3).

use eoj_protocol::types::random_bytes;
use eoj_protocol::wire::Ticket;
use quinn::ConnectionId;

const PREFIX: &[u8] = b"eoj/2b";

/// Each try needs an id of its own.
pub fn to_id(ticket: Ticket) -> ConnectionId {
    ConnectionId::new(&[PREFIX, &ticket.0, &random_bytes::<6>()].concat())
}

pub fn from_id(id: ConnectionId) -> Option<Ticket> {
    id.strip_prefix(PREFIX)?.first_chunk().copied().map(Ticket)
}
