//! The two statements that hosts sign: the sender's manifest and the receiver's receipt.

mod manifest;
mod receipt;

use std::marker::PhantomData;

pub use manifest::{Content, Manifest, ManifestEntry};
pub use receipt::{Outcome, Receipt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::types::{Hash, Invalid, KeyPair, PublicKey, Signature};
use crate::wire::{decode, encode};

pub trait Statement: Serialize + DeserializeOwned {
    /// Goes under the signature, so that one made for another purpose cannot pass for this.
    const LABEL: &'static str;
}

/// A statement in the bytes that were signed. Keeping those lets it verify even when it has fields we do not know.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signed<T> {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    signature: Signature,
    #[serde(skip)]
    statement: PhantomData<T>,
}

impl<T: Statement> Signed<T> {
    pub fn new(statement: &T, key: &KeyPair) -> Self {
        let bytes = encode(statement);
        let signature = key.sign(&Self::message(Hash::of(&bytes)));
        Self { bytes, signature, statement: PhantomData }
    }

    pub fn verify(&self, signer: PublicKey) -> Result<T, Invalid> {
        if !signer.verifies(&Self::message(self.digest()), &self.signature) {
            return Err(Invalid(format!("the signature is not from {signer}")));
        }
        decode(&self.bytes)
    }

    /// For finding the key to check it with, and for what was checked before it was stored.
    pub fn unchecked(&self) -> Result<T, Invalid> {
        decode(&self.bytes)
    }

    pub fn digest(&self) -> Hash {
        Hash::of(&self.bytes)
    }

    fn message(digest: Hash) -> Vec<u8> {
        [T::LABEL.as_bytes(), b"\0", &digest.0].concat()
    }
}
