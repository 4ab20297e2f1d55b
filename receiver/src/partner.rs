use eoj_ledger::{Identity, PartnerRef};
use eoj_protocol::types::{PartnerName, PublicKey};
use eoj_protocol::wire::Version;

/// A partner that may send to us, as one of its connections knows it.
#[derive(Clone)]
pub struct Partner {
    pub name: PartnerName,
    pub key: PublicKey,
    pub identity: Identity,
    /// Of that connection.
    pub version: Version,
}

impl Partner {
    pub fn reference(&self) -> PartnerRef {
        PartnerRef { id: self.identity.id, key: self.key }
    }
}
