use serde::{Deserialize, Serialize};

use crate::types::InviteSecret;
use crate::types::{LedgerId, PartnerName};

/// The sender's first message on a connection. Offers may follow it without waiting for the answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub capabilities: Capabilities,
    pub join: Option<Join>,
}

/// Asks to become a partner, on the strength of an invite.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Join {
    pub secret: InviteSecret,
    /// Used when the invite gave the sender no name.
    pub host_name: PartnerName,
}

/// The receiver's answer to a partner. A stranger's connection is closed instead.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    pub capabilities: Capabilities,
    pub ledger: LedgerId,
    /// What the receiver calls the sender.
    pub your_name: PartnerName,
    /// The bytes of socket buffer that its kernel granted, so that the sender can say when that is the limit.
    pub socket_buffer: u64,
}

/// A bit for each addition to the protocol that a peer understands. None is defined, and unknown ones are ignored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capabilities(pub u64);

/// Why a connection was closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CloseCode {
    Done = 0,
    NotTrusted = 1,
    BadInvite = 2,
    BrokeProtocol = 3,
    /// The peer is stopping, full or failing. Any code that we do not know reads as this one.
    TryLater = 4,
}

impl From<u64> for CloseCode {
    fn from(code: u64) -> Self {
        let known = [Self::Done, Self::NotTrusted, Self::BadInvite, Self::BrokeProtocol];
        known.into_iter().find(|&known| known as u64 == code).unwrap_or(Self::TryLater)
    }
}
