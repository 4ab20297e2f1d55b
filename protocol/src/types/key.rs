use std::fmt;
use std::str::FromStr;

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair as _, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

use super::text_encoding;
use super::{Invalid, random_bytes};

const PUBLIC_PREFIX: &str = "eoj1";
const SECRET_PREFIX: &str = "eojsecret1";

/// A host's Ed25519 key: it proves the host in TLS, and signs its manifests and receipts.
pub struct KeyPair {
    seed: [u8; 32],
    signer: Ed25519KeyPair,
    public: PublicKey,
}

impl KeyPair {
    pub fn generate() -> Self {
        Self::from_seed(random_bytes())
    }

    pub fn from_seed(seed: [u8; 32]) -> Self {
        let signer = Ed25519KeyPair::from_seed_unchecked(&seed).expect("any 32 bytes are an Ed25519 seed");
        let public = signer.public_key().as_ref().try_into().expect("an Ed25519 public key has 32 bytes");
        Self { seed, signer, public: PublicKey(public) }
    }

    pub fn from_secret_word(text: &str) -> Result<Self, Invalid> {
        text_encoding::decode_array(SECRET_PREFIX, "a secret key", text).map(Self::from_seed)
    }

    pub fn secret_word(&self) -> String {
        text_encoding::encode(SECRET_PREFIX, &self.seed)
    }

    pub fn public(&self) -> PublicKey {
        self.public
    }

    pub fn sign(&self, message: &[u8]) -> Signature {
        Signature(self.signer.sign(message).as_ref().try_into().expect("an Ed25519 signature has 64 bytes"))
    }

    /// A secret that stays the same across restarts, and tells nothing about the key.
    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        blake3::derive_key(purpose, &self.seed)
    }

    /// RFC 8410, section 7.
    pub fn to_pkcs8(&self) -> Vec<u8> {
        [b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20".as_slice(), &self.seed].concat()
    }
}

impl Clone for KeyPair {
    fn clone(&self) -> Self {
        Self::from_seed(self.seed)
    }
}

/// Written as one word with a checksum, so that a slip of the clipboard is caught at once.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PublicKey(pub [u8; 32]);

impl PublicKey {
    /// RFC 8410, section 4.
    const SPKI_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

    pub fn verifies(&self, message: &[u8], signature: &Signature) -> bool {
        UnparsedPublicKey::new(&ED25519, self.0).verify(message, &signature.0).is_ok()
    }

    pub fn to_spki(self) -> Vec<u8> {
        [Self::SPKI_PREFIX, &self.0].concat()
    }

    pub fn from_spki(der: &[u8]) -> Option<Self> {
        der.strip_prefix(Self::SPKI_PREFIX)?.try_into().ok().map(Self)
    }
}

impl FromStr for PublicKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text_encoding::decode_array(PUBLIC_PREFIX, "a key from `eoj id`", text).map(Self)
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text_encoding::encode(PUBLIC_PREFIX, &self.0))
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature(#[serde(with = "serde_bytes")] pub [u8; 64]);

#[cfg(test)]
mod tests {
    use data_encoding::HEXLOWER;

    use super::*;

    #[test]
    fn matches_the_first_vector_of_rfc_8032() {
        let seed = HEXLOWER.decode(b"9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60").unwrap();
        let key = KeyPair::from_seed(seed.try_into().unwrap());
        let public = "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a";
        assert_eq!(HEXLOWER.encode(&key.public().0), public);
        assert!(HEXLOWER.encode(&key.sign(b"").0).starts_with("e5564300c360ac729086e2cc806e828a"));
    }

    #[test]
    fn keys_survive_their_written_form() {
        let key = KeyPair::from_seed([7; 32]);
        assert_eq!(key.public().to_string().parse(), Ok(key.public()));
        assert_eq!(KeyPair::from_secret_word(&key.secret_word()).unwrap().public(), key.public());
        assert!(key.secret_word().parse::<PublicKey>().is_err());
    }
}
