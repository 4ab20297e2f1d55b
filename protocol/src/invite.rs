//! The one word that lets a sender find a receiver, know it, and become its partner.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::types::{Address, Invalid, InviteSecret, PartnerName, PublicKey};
use crate::wire::{at_most, decode, encode, text_encoding};

const PREFIX: &str = "eojinvite1";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invite {
    pub receiver: PublicKey,
    pub secret: InviteSecret,
    /// What the sender calls the receiver, unless it is told otherwise.
    pub name: PartnerName,
    #[serde(deserialize_with = "at_most::<_, _, { Invite::MAX_ADDRESSES }>")]
    pub addresses: Vec<Address>,
}

impl Invite {
    pub const MAX_ADDRESSES: usize = 8;
}

impl fmt::Display for Invite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text_encoding::encode(PREFIX, &encode(self)))
    }
}

impl FromStr for Invite {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        decode(&text_encoding::decode(PREFIX, "an invite from `eoj invite`", text)?)
    }
}
