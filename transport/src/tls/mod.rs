//! TLS 1.3 with raw public keys (RFC 7250), both ways. There are no certificates and no authorities.

mod cipher;

use std::ops::RangeInclusive;
use std::sync::Arc;

use eoj_protocol::types::{Hash, Invalid, KeyPair, PublicKey};
use eoj_protocol::wire::Version;
use parking_lot::Mutex;
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, NoServerSessionStorage, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme,
    version,
};

use crate::HostKeys;

const FIXED: &str = "the TLS settings are fixed, and valid";
const OVER_TCP: RangeInclusive<Version> = Version::V2..=Version::LATEST;

/// Over TCP, the ALPN of a connection that a receiver dials. Its first bytes are then a ticket.
pub const CALL_BACK: &[u8] = b"eoj/2+back";

/// Where the verifier leaves a key that was not the expected one, for the error message.
pub type WrongKey = Arc<Mutex<Option<PublicKey>>>;

/// What a handshake has settled.
#[derive(Debug, Clone, Copy)]
pub struct Proven {
    pub key: PublicKey,
    pub version: Version,
}

impl Proven {
    /// From the peer's certificates, which are raw keys here, and from ALPN.
    pub fn new(keys: Option<&[CertificateDer]>, protocol: Option<&[u8]>) -> Result<Self, Invalid> {
        let key = keys.and_then(|keys| PublicKey::from_spki(keys.first()?));
        let protocol = protocol.map(|name| name.strip_suffix(b"+back").unwrap_or(name));
        let version = Version::ALL.into_iter().find(|version| Some(version.name().as_bytes()) == protocol);
        Ok(Self {
            key: key.ok_or_else(|| Invalid::new("it showed no key"))?,
            version: version.ok_or_else(|| Invalid::new("it named no version of the protocol"))?,
        })
    }
}

pub fn client_for_quic(key: &KeyPair, expected: PublicKey, newest: Version, wrong: WrongKey) -> Arc<QuicClientConfig> {
    let mut config = client(key, OneKey { expected, wrong, schemes: vec![SignatureScheme::ED25519] });
    config.alpn_protocols = protocols(Version::V1..=newest);
    config.alpn_protocols.extend((newest > Version::V1).then(|| key_hint(expected)));
    config.enable_sni = false;
    Arc::new(config.try_into().expect(FIXED))
}

pub fn client_for_tcp(key: &KeyPair, expected: PublicKey, is_call_back: bool, wrong: WrongKey) -> Arc<ClientConfig> {
    // Only Ed25519 can prove the key. With the others on offer, a middlebox gets far enough to be seen for what it is.
    let schemes = provider().signature_verification_algorithms.supported_schemes();
    let mut config = client(key, OneKey { expected, wrong, schemes });
    config.alpn_protocols = if is_call_back { vec![CALL_BACK.into()] } else { protocols(OVER_TCP) };
    config.alpn_protocols.push(key_hint(expected));
    config.enable_secret_extraction = true;
    Arc::new(config)
}

pub fn server_for_quic(keys: Arc<HostKeys>) -> Arc<QuicServerConfig> {
    let mut config = server(keys);
    config.alpn_protocols = protocols(Version::V1..=Version::LATEST);
    Arc::new(config.try_into().expect(FIXED))
}

pub fn server_for_tcp(keys: Arc<HostKeys>) -> Arc<ServerConfig> {
    let mut config = server(keys);
    config.alpn_protocols = protocols(OVER_TCP);
    config.alpn_protocols.push(CALL_BACK.into());
    config.enable_secret_extraction = true;
    Arc::new(config)
}

fn client(key: &KeyPair, verifier: OneKey) -> ClientConfig {
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&version::TLS13])
        .expect(FIXED)
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(certified(key))));
    // A resumed session would skip the proof of the key.
    config.resumption = Resumption::disabled();
    config
}

fn server(keys: Arc<HostKeys>) -> ServerConfig {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&version::TLS13])
        .expect(FIXED)
        .with_client_cert_verifier(Arc::new(AnyProvenKey))
        .with_cert_resolver(Arc::new(ExpectedKey(keys)));
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    config
}

fn protocols(versions: RangeInclusive<Version>) -> Vec<Vec<u8>> {
    Version::ALL.into_iter().filter(|version| versions.contains(version)).map(|version| version.name().into()).collect()
}

/// Offered in ALPN and never chosen. It says which key the dialler knows the listener by.
fn key_hint(key: PublicKey) -> Vec<u8> {
    format!("eoj/key/{:.16}", Hash::of_parts("eoj key hint", [&key.0[..]]).to_string()).into()
}

fn provider() -> Arc<CryptoProvider> {
    use aws_lc_rs::cipher_suite::{TLS13_AES_256_GCM_SHA384, TLS13_CHACHA20_POLY1305_SHA256};
    let cipher_suites = vec![cipher::aes_128_gcm(), TLS13_AES_256_GCM_SHA384, TLS13_CHACHA20_POLY1305_SHA256];
    Arc::new(CryptoProvider { cipher_suites, ..aws_lc_rs::default_provider() })
}

fn certified(key: &KeyPair) -> Arc<CertifiedKey> {
    let signer = aws_lc_rs::sign::any_eddsa_type(&PrivatePkcs8KeyDer::from(key.to_pkcs8())).expect(FIXED);
    Arc::new(CertifiedKey::new(vec![key.public().to_spki().into()], signer))
}

fn parse(presented: &CertificateDer) -> Result<PublicKey, Error> {
    PublicKey::from_spki(presented).ok_or(CertificateError::BadEncoding.into())
}

/// The methods that rustls wants alike from both kinds of verifier.
macro_rules! raw_key_methods {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = provider().signature_verification_algorithms;
            verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signature, &algorithms)
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

#[derive(Debug)]
struct OneKey {
    expected: PublicKey,
    wrong: WrongKey,
    schemes: Vec<SignatureScheme>,
}

impl ServerCertVerifier for OneKey {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let key = parse(presented)?;
        if key != self.expected {
            *self.wrong.lock() = Some(key);
            return Err(CertificateError::ApplicationVerificationFailure.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.schemes.clone()
    }

    raw_key_methods!();
}

/// The handshake proves that the client holds its key. Whether that key is welcome is decided
/// afterwards, because a stranger may bring an invite.
#[derive(Debug)]
struct AnyProvenKey;

impl ClientCertVerifier for AnyProvenKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        parse(presented).map(|_| ClientCertVerified::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    raw_key_methods!();
}

/// Proves the host with whichever of its keys the dialler expects.
#[derive(Debug)]
struct ExpectedKey(Arc<HostKeys>);

impl ResolvesServerCert for ExpectedKey {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let keyring = self.0.reload();
        let offered: Vec<_> = hello.alpn().into_iter().flatten().collect();
        if offered == [Version::V1.name().as_bytes()] {
            return Some(certified(keyring.for_version_1()));
        }
        let expected = keyring.serving().find(|key| offered.contains(&key_hint(key.public()).as_slice()));
        Some(certified(expected.unwrap_or(keyring.current())))
    }

    fn only_raw_public_keys(&self) -> bool {
        true
    }
}
