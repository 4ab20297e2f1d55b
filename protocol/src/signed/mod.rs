//! The two statements that hosts sign: the sender's manifest and the receiver's receipt.

mod manifest;
mod receipt;

use std::marker::PhantomData;

pub use manifest::{Content, Manifest, ManifestEntry};
pub use receipt::{Outcome, Receipt};
use serde::{Deserialize, Serialize};

use crate::codec::{Extensible, Version};
use crate::types::{Hash, Invalid, KeyPair, PublicKey, Signature};

pub trait Statement: Extensible {
    /// Goes under the signature, so that one made for another purpose cannot pass for this.
    const LABEL: &'static str;
}

/// A statement in the bytes that were signed. Keeping those lets it verify even when it has extensions we do not know.
///
/// One with no extension is signed as version 1, which every release can check. One with any is signed as version 2,
/// so that release 1 refuses it, where it would overlook them.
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
        let version = if statement.extensions().is_empty() { Version::V1 } else { Version::V2 };
        let bytes = statement.to_latest();
        let signature = key.sign(&Self::message(version, Hash::of(&bytes)));
        Self { bytes, signature, statement: PhantomData }
    }

    pub fn verify(&self, signer: PublicKey) -> Result<T, Invalid> {
        let digest = self.digest();
        let is_signed_as = |version: &Version| signer.verifies(&Self::message(*version, digest), &self.signature);
        match [Version::V1, Version::V2].into_iter().find(is_signed_as) {
            Some(version) => T::from_version(&self.bytes, version),
            None => Err(Invalid(format!("the signature is not from {signer}"))),
        }
    }

    /// Its body alone: for finding the key to check it with, and for what was checked before it was stored.
    pub fn unchecked(&self) -> Result<T, Invalid> {
        // Version 1 lets any bytes follow the body.
        T::from_version(&self.bytes, Version::V2).or_else(|_| T::from_version(&self.bytes, Version::V1))
    }

    pub fn digest(&self) -> Hash {
        Hash::of(&self.bytes)
    }

    fn message(version: Version, digest: Hash) -> Vec<u8> {
        [version.name().as_bytes(), b" ", T::LABEL.as_bytes(), b"\0", &digest.0].concat()
    }
}
