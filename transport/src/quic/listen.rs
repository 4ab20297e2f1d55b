use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use eoj_disk::Buffers;
use eoj_protocol::types::KeyPair;
use eoj_protocol::wire::CloseCode;
use quinn::{Endpoint, EndpointConfig, Incoming, ServerConfig, TokioRuntime, VarInt};

use super::socket::Socket;
use super::{Connection, ReceiveBuffer, settings};
use crate::Error;
use crate::error::ConnectError;
use crate::tls::{self, Proven};

pub struct ListenerConfig {
    endpoint: EndpointConfig,
    server: ServerConfig,
}

pub struct Listener(Endpoint);

impl ListenerConfig {
    pub fn new(key: &KeyPair) -> Self {
        let mut server = ServerConfig::with_crypto(tls::server_for_quic(key));
        server
            .transport_config(Arc::new(settings::receiver()))
            .max_incoming(1024)
            .incoming_buffer_size(16 << 10)
            .incoming_buffer_size_total(4 << 20);
        Self { endpoint: settings::endpoint(key), server }
    }
}

impl Listener {
    pub fn bind(address: SocketAddr, config: &ListenerConfig, receive_buffer: &ReceiveBuffer) -> io::Result<Self> {
        let socket = Socket::for_receiver(address, receive_buffer)?;
        let (endpoint, server) = (config.endpoint.clone(), Some(config.server.clone()));
        Endpoint::new_with_abstract_socket(endpoint, server, socket, Arc::new(TokioRuntime)).map(Self)
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    pub async fn accept(&self) -> Option<Incoming> {
        self.0.accept().await
    }

    pub async fn close(&self, reason: &str) {
        self.0.close(VarInt::from_u32(CloseCode::TryLater as u32), reason.as_bytes());
        self.0.wait_idle().await;
    }
}

pub async fn accept(incoming: Incoming, buffers: Buffers) -> Result<(Connection, Proven), ConnectError> {
    let connection = incoming.await.map_err(|why| ConnectError::Failed(Error::from(why).to_string()))?;
    Ok(Connection::new(connection, buffers)?)
}
