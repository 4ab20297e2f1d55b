use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use eoj_disk::Buffers;
use eoj_protocol::types::Hash;
use eoj_protocol::wire::{CloseCode, Ticket};
use quinn::{Endpoint, EndpointConfig, ServerConfig, VarInt};

use super::alarm::Alarm;
use super::closed::ClosedSocket;
use super::runtime::Runtime;
use super::socket::{self, Socket};
use super::{Connection, settings, ticket};
use crate::error::ConnectError;
use crate::tls::{self, Proven};
use crate::{Error, HostKeys, ReceiveBuffer, Throttle, Tuning};

pub struct ListenerConfig {
    endpoint: EndpointConfig,
    server: ServerConfig,
}

pub struct Listener {
    endpoint: Endpoint,
    socket: Arc<Socket>,
    config: Arc<ServerConfig>,
}

/// A host's first packet.
pub struct Incoming {
    pub inner: quinn::Incoming,
    socket: Arc<Socket>,
    config: Arc<ServerConfig>,
}

impl ListenerConfig {
    pub fn new(keys: &Arc<HostKeys>, node: Option<Hash>) -> Self {
        let mut server = ServerConfig::with_crypto(tls::server_for_quic(keys.clone()));
        server
            .transport_config(Arc::new(settings::receiver()))
            .max_incoming(1024)
            .incoming_buffer_size(16 << 10)
            .incoming_buffer_size_total(4 << 20);
        Self { endpoint: settings::endpoint(keys.get().current(), node), server }
    }
}

impl Listener {
    pub fn bind(
        address: SocketAddr,
        config: &ListenerConfig,
        throttle: Arc<Throttle>,
        receive_buffer: &ReceiveBuffer,
    ) -> io::Result<Self> {
        let socket = Socket::new(address, throttle, Some(receive_buffer))?;
        let (endpoint, server) = (config.endpoint.clone(), Some(config.server.clone()));
        let endpoint = Endpoint::new_with_abstract_socket(endpoint, server, socket.clone(), Arc::new(Runtime))?;
        Ok(Self { endpoint, socket, config: Arc::new(config.server.clone()) })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.endpoint.local_addr()
    }

    pub async fn accept(&self) -> Option<Incoming> {
        Some(Incoming {
            inner: self.endpoint.accept().await?,
            socket: self.socket.clone(),
            config: self.config.clone(),
        })
    }

    pub async fn close(&self, reason: &str) {
        self.endpoint.close(VarInt::from_u32(CloseCode::TryLater as u32), reason.as_bytes());
        self.endpoint.wait_idle().await;
    }

    /// quinn would keep it until each closed connection has waited out three time-outs, and those are long after a stall.
    pub fn release_port(self) {
        let Ok(former_address) = self.address() else { return };
        // Twice, since quinn goes on listening on the socket before the last.
        for _ in 0..2 {
            _ = self.endpoint.rebind_abstract(Arc::new(ClosedSocket { former_address }));
        }
    }
}

impl Incoming {
    pub fn ticket(&self) -> Option<Ticket> {
        ticket::from_id(self.inner.orig_dst_cid())
    }

    /// With `sending`, this end is the sender.
    pub async fn accept(self, buffers: Buffers, sending: Option<Tuning>) -> Result<(Connection, Proven), ConnectError> {
        let Self { inner, socket, mut config } = self;
        let alarm = Arc::new(Alarm::default());
        if let Some(tuning) = sending {
            let settings = settings::sender(&tuning, socket::largest_packet_to(inner.remote_address()), alarm.clone());
            Arc::make_mut(&mut config).transport_config(Arc::new(settings));
        }
        let failed = |why| ConnectError::Failed(Error::from(why).to_string());
        let connecting = socket.with_alarm(alarm, || inner.accept_with(config)).map_err(failed)?;
        Ok(Connection::new(connecting.await.map_err(failed)?, buffers)?)
    }
}
