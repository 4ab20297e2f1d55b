use serde::{Deserialize, Serialize};

use crate::codec::{Extensible, PeerTooOld, Version, at_most};
use crate::types::{Keyring, PublicKey, Signature};

/// A host that has replaced its key says so ahead of its hello, call or welcome.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewKey {
    pub key: PublicKey,
    /// One for each earlier key that a partner may still know it by.
    #[serde(deserialize_with = "at_most::<_, _, { Keyring::MOST_EARLIER }>")]
    successions: Vec<Succession>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Succession {
    old: PublicKey,
    by_old: Signature,
    /// Or a partner could name another's key as its own.
    by_new: Signature,
}

impl NewKey {
    /// `None` if the host has no replaced key.
    pub fn of(keyring: &Keyring) -> Option<Self> {
        let new = keyring.current();
        let successions: Vec<_> = keyring
            .replaced()
            .iter()
            .map(|old| {
                let statement = statement(old.public(), new.public());
                Succession { old: old.public(), by_old: old.sign(&statement), by_new: new.sign(&statement) }
            })
            .collect();
        (!successions.is_empty()).then(|| Self { key: new.public(), successions })
    }

    /// The keys that it claims to follow. Check each with [`follows`](Self::follows).
    pub fn old_keys(&self) -> impl Iterator<Item = PublicKey> {
        self.successions.iter().map(|succession| succession.old)
    }

    pub fn follows(&self, old: PublicKey) -> bool {
        let statement = statement(old, self.key);
        self.successions.iter().find(|succession| succession.old == old).is_some_and(|succession| {
            old != self.key
                && old.verifies(&statement, &succession.by_old)
                && self.key.verifies(&statement, &succession.by_new)
        })
    }
}

impl Extensible for NewKey {
    fn to_version(&self, version: Version) -> Result<Vec<u8>, PeerTooOld> {
        if version == Version::V1 { Err(PeerTooOld { feature: "a new key" }) } else { Ok(self.to_latest()) }
    }
}

fn statement(old: PublicKey, new: PublicKey) -> Vec<u8> {
    [b"eoj/2 new key\0".as_slice(), &old.0, &new.0].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::KeyPair;

    #[test]
    fn a_new_key_needs_the_signatures_of_both_keys() {
        let [old, new, other] = [1, 2, 3].map(|seed| KeyPair::from_seed([seed; 32]));
        assert_eq!(NewKey::of(&Keyring::new(old.clone())), None);
        let genuine = NewKey::of(&Keyring::new(old.clone()).with_new_key(new, false)).unwrap();
        assert!(genuine.follows(old.public()) && !genuine.follows(other.public()));

        let statement = statement(old.public(), other.public());
        for signer in [&old, &other] {
            let signature = signer.sign(&statement);
            let succession = Succession { old: old.public(), by_old: signature.clone(), by_new: signature };
            assert!(!NewKey { key: other.public(), successions: vec![succession] }.follows(old.public()));
        }
    }
}
