use serde::{Deserialize, Serialize};

use crate::codec::{Extensible, Extension, Tag, decode, encode};
use crate::types::{Invalid, InviteSecret, LedgerId, PartnerName};

/// The sender's first message on a connection. Offers may follow it without waiting for the answer.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub capabilities: Capabilities,
    pub join: Option<Join>,
    #[serde(skip)]
    pub placement: Placement,
}

/// What a node of a group needs to know of a connection, to spread the senders evenly.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placement {
    /// The sender has no other address.
    #[default]
    Fixed,
    /// It would try another, and has been sent on so many times already.
    Free { redirects: u8 },
    /// It only carries data, for a session that has its node.
    Further,
}

const PLACEMENT: Tag = Tag(2);

impl Extensible for Hello {
    fn extensions(&self) -> Vec<Extension> {
        let extension = || Extension { tag: PLACEMENT, feature: "groups", value: encode(&self.placement) };
        (self.placement != Placement::Fixed).then(extension).into_iter().collect()
    }

    fn read_extension(&mut self, tag: Tag, value: &[u8]) -> Result<bool, Invalid> {
        if tag == PLACEMENT {
            self.placement = decode(value)?;
        }
        Ok(tag == PLACEMENT)
    }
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
    /// In a group, it tells this node from the others, and from its own earlier runs.
    #[serde(skip)]
    pub node: Option<u64>,
    /// It has so many senders that what each costs it counts for more than what each could send alone.
    #[serde(skip)]
    pub is_crowded: bool,
}

const NODE: Tag = Tag(2);
const CROWDED: Tag = Tag(4);

impl Extensible for Welcome {
    fn extensions(&self) -> Vec<Extension> {
        let node = self.node.map(|node| Extension { tag: NODE, feature: "groups", value: encode(&node) });
        let crowded = self.is_crowded.then(|| Extension { tag: CROWDED, feature: "crowds", value: Vec::new() });
        node.into_iter().chain(crowded).collect()
    }

    fn read_extension(&mut self, tag: Tag, value: &[u8]) -> Result<bool, Invalid> {
        match tag {
            NODE => self.node = Some(decode(value)?),
            CROWDED => self.is_crowded = true,
            _ => return Ok(false),
        }
        Ok(true)
    }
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
    /// Another node of the group has fewer senders. Only for a hello with [`Placement::Free`].
    TryAnother = 5,
}

impl From<u64> for CloseCode {
    fn from(code: u64) -> Self {
        let known = [Self::Done, Self::NotTrusted, Self::BadInvite, Self::BrokeProtocol, Self::TryAnother];
        known.into_iter().find(|&known| known as u64 == code).unwrap_or(Self::TryLater)
    }
}
