use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Hash, random_bytes};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct InviteSecret(pub [u8; 16]);

impl InviteSecret {
    pub fn generate() -> Self {
        Self(random_bytes())
    }

    /// What the receiver keeps, so that a copy of its ledger lets nobody join.
    pub fn digest(&self) -> Hash {
        Hash::of_parts("eoj invite", [self.0.as_slice()])
    }
}

impl fmt::Debug for InviteSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("InviteSecret(..)")
    }
}
