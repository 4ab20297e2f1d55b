//! What the two ends of a login by ssh say to each other, before its pipe carries connections.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::line::FarFailure;
use crate::codec::{Extensible, encode};
use crate::types::{Hash, KeyPair, PartnerName, PublicKey, Signature};

/// The far end prints this first. What comes before it is a login script's.
pub const LOGIN_MARK: &[u8] = b"\neoj/2 over ssh\n";

/// The client's first message, which it sends without waiting for the mark.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Login {
    pub challenge: Challenge,
    pub host_name: PartnerName,
    /// The first and last that the far end may listen on, or 0 for any. With none, only the pipe is used.
    pub ports: Option<(u16, u16)>,
    pub operation: Operation,
}

/// The one thing that a login is for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    /// `run` is the same each time that one command is run.
    Send { folder: ByteBuf, run: Hash, is_dry_run: bool, keep_replaced_seconds: Option<u64> },
    /// One request for files, on a line through the pipe.
    Request,
    /// An invite, for the client under that name.
    Pair { name: Option<PartnerName> },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum LoginAnswer {
    Ready(Box<Ready>),
    Invite(String),
    Refused(FarFailure),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ready {
    pub challenge: Challenge,
    pub proof: KeyProof,
    /// Where ssh came in, as the far host sees itself.
    pub address: Option<IpAddr>,
    pub port: Option<u16>,
    /// Stands for the folder that a send goes to, however it was spelled.
    pub target: Hash,
}

/// A host's key, and what the other must sign. The pipe has no TLS, so this is how each proves its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Challenge {
    pub key: PublicKey,
    pub nonce: [u8; 16],
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyProof(Signature);

impl Challenge {
    pub fn new(key: PublicKey) -> Self {
        Self { key, nonce: crate::types::random_bytes() }
    }
}

impl KeyProof {
    pub fn new(key: &KeyPair, own: Challenge, other: Challenge) -> Self {
        Self(key.sign(&signed_text(own, other)))
    }

    pub fn is_from(&self, signer: Challenge, own: Challenge) -> bool {
        signer.key.verifies(&signed_text(signer, own), &self.0)
    }
}

fn signed_text(signer: Challenge, other: Challenge) -> Vec<u8> {
    [b"eoj/2 login\0".as_slice(), &encode(&(signer, other))].concat()
}

// These have no extension yet.
impl Extensible for Login {}
impl Extensible for LoginAnswer {}
impl Extensible for KeyProof {}
