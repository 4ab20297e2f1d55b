//! TLS 1.3 with raw public keys (RFC 7250), both ways. There are no certificates and no authorities.

use std::sync::Arc;

use eoj_protocol::types::{KeyPair, PublicKey};
use eoj_protocol::wire::Version;
use parking_lot::Mutex;
use quinn::crypto::rustls::{HandshakeData, QuicClientConfig, QuicServerConfig};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme, version};

use super::cipher;

const FIXED: &str = "the TLS settings are fixed, and valid";

/// Where the verifier leaves a key that was not the expected one, for the error message.
pub type WrongKey = Arc<Mutex<Option<PublicKey>>>;

pub fn client(key: &KeyPair, expected: PublicKey, newest: Version, wrong: WrongKey) -> Arc<QuicClientConfig> {
    let mut config = rustls::ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&version::TLS13])
        .expect(FIXED)
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(OneKey { expected, wrong }))
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(certified(key))));
    config.alpn_protocols = protocols(newest);
    config.enable_sni = false;
    // A resumed session would skip the proof of the key.
    config.resumption = Resumption::disabled();
    Arc::new(config.try_into().expect(FIXED))
}

pub fn server(key: &KeyPair) -> Arc<QuicServerConfig> {
    let mut config = rustls::ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&version::TLS13])
        .expect(FIXED)
        .with_client_cert_verifier(Arc::new(AnyProvenKey))
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(certified(key))));
    config.alpn_protocols = protocols(Version::LATEST);
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Arc::new(config.try_into().expect(FIXED))
}

pub fn peer_key(connection: &quinn::Connection) -> Option<PublicKey> {
    PublicKey::from_spki(connection.peer_identity()?.downcast::<Vec<CertificateDer>>().ok()?.first()?)
}

/// QUIC's handshake fails unless both ends share one.
pub fn version(connection: &quinn::Connection) -> Option<Version> {
    let agreed = connection.handshake_data()?.downcast::<HandshakeData>().ok()?.protocol?;
    Version::ALL.into_iter().find(|version| version.name().as_bytes() == agreed)
}

fn protocols(newest: Version) -> Vec<Vec<u8>> {
    Version::ALL.into_iter().filter(|&version| version <= newest).map(|version| version.name().into()).collect()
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

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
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

    raw_key_methods!();
}
