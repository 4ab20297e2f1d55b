//! The usual AES-128-GCM suite, with *ring* sealing the packets.
//!
//! AWS-LC uses the wide AES instructions only together with AVX-512. On a processor without that, *ring*
//! takes a third less time for each packet. rustls's own `ring` feature is no way to get it: with two
//! providers compiled in, the default config builder panics in any program that embeds eoj.

use std::sync::LazyLock;

use ring::aead::{self, AES_128_GCM, Aad, LessSafeKey, UnboundKey};
use rustls::crypto::CipherSuiteCommon;
use rustls::crypto::aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256;
use rustls::crypto::cipher::{AeadKey, Iv, Nonce};
use rustls::quic::{self, HeaderProtectionKey, Tag};
use rustls::{Error, SupportedCipherSuite, Tls13CipherSuite};

pub fn aes_128_gcm() -> SupportedCipherSuite {
    static SUITE: LazyLock<Tls13CipherSuite> = LazyLock::new(|| {
        let &Tls13CipherSuite { ref common, hkdf_provider, aead_alg, .. } = stock().suite;
        Tls13CipherSuite { common: CipherSuiteCommon { ..*common }, hkdf_provider, aead_alg, quic: Some(&Algorithm) }
    });
    SupportedCipherSuite::Tls13(&SUITE)
}

fn stock() -> quic::Suite {
    TLS13_AES_128_GCM_SHA256.tls13().and_then(Tls13CipherSuite::quic_suite).expect("QUIC requires this suite")
}

struct Algorithm;

impl quic::Algorithm for Algorithm {
    fn packet_key(&self, key: AeadKey, iv: Iv) -> Box<dyn quic::PacketKey> {
        let key = UnboundKey::new(&AES_128_GCM, key.as_ref()).expect("rustls derives a key of the length asked for");
        Box::new(PacketKey { key: LessSafeKey::new(key), iv })
    }

    fn header_protection_key(&self, key: AeadKey) -> Box<dyn HeaderProtectionKey> {
        stock().quic.header_protection_key(key)
    }

    fn aead_key_len(&self) -> usize {
        AES_128_GCM.key_len()
    }
}

struct PacketKey {
    key: LessSafeKey,
    iv: Iv,
}

impl PacketKey {
    /// QUIC never uses a packet number twice.
    fn nonce(&self, packet: u64) -> aead::Nonce {
        aead::Nonce::assume_unique_for_key(Nonce::new(&self.iv, packet).0)
    }
}

impl quic::PacketKey for PacketKey {
    fn encrypt_in_place(&self, packet: u64, header: &[u8], payload: &mut [u8]) -> Result<Tag, Error> {
        let sealed = self.key.seal_in_place_separate_tag(self.nonce(packet), Aad::from(header), payload);
        sealed.map(|tag| tag.as_ref().into()).or(Err(Error::EncryptError))
    }

    fn decrypt_in_place<'a>(&self, packet: u64, header: &[u8], payload: &'a mut [u8]) -> Result<&'a [u8], Error> {
        let opened = self.key.open_in_place(self.nonce(packet), Aad::from(header), payload);
        opened.map(|plain| &*plain).or(Err(Error::DecryptError))
    }

    fn tag_len(&self) -> usize {
        AES_128_GCM.tag_len()
    }

    // Both limits are from RFC 9001, section 6.6.
    fn confidentiality_limit(&self) -> u64 {
        1 << 23
    }

    fn integrity_limit(&self) -> u64 {
        1 << 52
    }
}

#[cfg(test)]
mod tests {
    use rustls::Side;

    use super::*;

    fn keys(suite: quic::Suite, side: Side) -> quic::Keys {
        suite.keys(b"a connection", side, quic::Version::V1)
    }

    fn ours() -> quic::Suite {
        aes_128_gcm().tls13().unwrap().quic_suite().unwrap()
    }

    fn seal(suite: quic::Suite, packet: u64, plain: &[u8]) -> Vec<u8> {
        let mut bytes = plain.to_vec();
        let tag = keys(suite, Side::Client).local.packet.encrypt_in_place(packet, b"header", &mut bytes).unwrap();
        [&bytes, tag.as_ref()].concat()
    }

    fn open(packet: u64, header: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let key = keys(ours(), Side::Server).remote.packet;
        key.decrypt_in_place(packet, header, &mut sealed.to_vec()).ok().map(Vec::from)
    }

    #[test]
    fn packets_and_limits_are_those_of_the_stock_suite() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in (0..300).chain([1425, 8945]) {
            let (packet, plain) = (random.u64(..1 << 62), Vec::from_iter((0..length).map(|_| random.u8(..))));
            let sealed = seal(stock(), packet, &plain);
            assert_eq!(seal(ours(), packet, &plain), sealed);
            assert_eq!(open(packet, b"header", &sealed), Some(plain));
        }
        let limits = |suite| {
            let key = keys(suite, Side::Client).local.packet;
            (key.tag_len(), key.confidentiality_limit(), key.integrity_limit())
        };
        assert_eq!(limits(ours()), limits(stock()));
    }

    #[test]
    fn a_packet_that_is_changed_cut_or_renumbered_does_not_open() {
        let sealed = seal(ours(), 7, &[1; 40]);
        for at in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[at] ^= 1;
            assert_eq!((open(7, b"header", &changed), open(7, b"header", &sealed[..at])), (None, None));
        }
        assert_eq!((open(8, b"header", &sealed), open(7, b"Header", &sealed)), (None, None));
    }
}
