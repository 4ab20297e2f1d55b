use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use eoj_protocol::types::{Invalid, KeyPair};
use eoj_protocol::wire::CloseCode;
use quinn::{Endpoint, ServerConfig, TokioRuntime, VarInt};

use super::socket::Socket;
use super::{Connection, ReceiveBuffer, settings, tls};
use crate::Error;

pub struct Listener {
    endpoint: Endpoint,
    address: SocketAddr,
    receive_buffer: Arc<ReceiveBuffer>,
}

impl Listener {
    pub fn bind(address: SocketAddr, key: &KeyPair) -> io::Result<Self> {
        let mut config = ServerConfig::with_crypto(tls::server(key));
        config
            .transport_config(Arc::new(settings::receiver()))
            .max_incoming(1024)
            .incoming_buffer_size(16 << 10)
            .incoming_buffer_size_total(4 << 20);
        let (socket, receive_buffer) = Socket::for_receiver(address)?;
        let endpoint =
            Endpoint::new_with_abstract_socket(settings::endpoint(key), Some(config), socket, Arc::new(TokioRuntime))?;
        Ok(Self { address: endpoint.local_addr()?, endpoint, receive_buffer: receive_buffer.into() })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn receive_buffer(&self) -> &Arc<ReceiveBuffer> {
        &self.receive_buffer
    }

    /// `None` once the socket has failed or been closed.
    pub async fn accept(&self) -> Option<Handshake> {
        self.endpoint.accept().await.map(Handshake)
    }

    /// Tells every peer, and gives the news a moment to leave.
    pub async fn close(&self, reason: &str) {
        self.endpoint.close(VarInt::from_u32(CloseCode::TryLater as u32), reason.as_bytes());
        _ = tokio::time::timeout(Duration::from_millis(200), self.endpoint.wait_idle()).await;
    }
}

/// A host's first packet. It has cost us nothing yet.
pub struct Handshake(quinn::Incoming);

impl Handshake {
    pub fn address(&self) -> SocketAddr {
        super::connection::canonical(self.0.remote_address())
    }

    /// Whether the host has shown that it can receive at its address.
    pub fn is_validated(&self) -> bool {
        self.0.remote_address_validated()
    }

    /// Makes the host come back with proof of its address, which a forged one cannot.
    pub fn ask_for_validation(self) {
        _ = self.0.retry();
    }

    /// Says nothing, so that the host tries again by itself.
    pub fn put_off(self) {
        self.0.ignore();
    }

    pub async fn finish(self) -> Result<Connection, Error> {
        let connection = self.0.await?;
        let peer = tls::peer_key(&connection).ok_or_else(|| Invalid::new("it showed no key"))?;
        Ok(Connection::new(connection, peer)?)
    }
}
