//! A receiver's ports, and the hosts that come to them.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use eoj_disk::Buffers;
use eoj_protocol::types::{KeyPair, Transport};
use futures_util::future::{FutureExt, join_all, select_all};
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::connection::canonical;
use crate::streams::ByTransport;
use crate::{Connection, Error, ReceiveBuffer, quic, tcp, tls};

pub struct Listener {
    quic_config: quic::ListenerConfig,
    tcp_config: Arc<ServerConfig>,
    quic: Vec<quic::Listener>,
    tcp: Vec<TcpListener>,
    buffers: Buffers,
    receive_buffer: Arc<ReceiveBuffer>,
    /// Each TCP connection watches it, until its last frame has been written.
    closing: watch::Sender<String>,
}

/// A host that has come, and has cost us no work yet.
pub struct Handshake {
    inner: ByTransport<Box<quinn::Incoming>, TcpHandshake>,
    address: SocketAddr,
    buffers: Buffers,
}

struct TcpHandshake {
    socket: TcpStream,
    config: Arc<ServerConfig>,
    closing: watch::Receiver<String>,
}

impl Listener {
    pub fn new(key: &KeyPair) -> Self {
        Self {
            quic_config: quic::ListenerConfig::new(key),
            tcp_config: tls::server_for_tcp(key),
            quic: Vec::new(),
            tcp: Vec::new(),
            buffers: Buffers::default(),
            receive_buffer: Arc::default(),
            closing: watch::Sender::default(),
        }
    }

    /// Adds a port, and gives its address, which has the number that the system chose for port 0.
    pub fn bind(&mut self, address: SocketAddr, transport: Transport) -> io::Result<SocketAddr> {
        if transport == Transport::Quic {
            self.quic.push_mut(quic::Listener::bind(address, &self.quic_config, &self.receive_buffer)?).address()
        } else {
            self.tcp.push_mut(tcp::bind(address)?).local_addr()
        }
    }

    /// Those that batches are read into.
    pub fn buffers(&self) -> &Buffers {
        &self.buffers
    }

    pub fn receive_buffer(&self) -> &Arc<ReceiveBuffer> {
        &self.receive_buffer
    }

    /// From any port of that transport. `None` once a socket has failed or been closed. Safe to cancel.
    pub async fn accept(&self, transport: Transport) -> Option<Handshake> {
        let ports: Vec<_> = match transport {
            Transport::Quic => self.quic.iter().map(|port| self.accept_quic(port).boxed()).collect(),
            _ => self.tcp.iter().map(|port| self.accept_tcp(port).map(Some).boxed()).collect(),
        };
        if ports.is_empty() { std::future::pending().await } else { select_all(ports).await.0 }
    }

    /// Tells every peer, and gives the news a moment to leave.
    pub async fn close(self, reason: &str) {
        drop(self.tcp);
        self.closing.send_replace(reason.into());
        let quic = join_all(self.quic.iter().map(|port| port.close(reason)));
        _ = timeout(Duration::from_millis(200), async { tokio::join!(quic, self.closing.closed()) }).await;
    }

    async fn accept_quic(&self, port: &quic::Listener) -> Option<Handshake> {
        let incoming = port.accept().await?;
        Some(self.handshake(incoming.remote_address(), ByTransport::Quic(incoming.into())))
    }

    async fn accept_tcp(&self, port: &TcpListener) -> Handshake {
        loop {
            match port.accept().await {
                Ok((socket, address)) => {
                    let (config, closing) = (self.tcp_config.clone(), self.closing.subscribe());
                    return self.handshake(address, ByTransport::Tcp(TcpHandshake { socket, config, closing }));
                }
                // It is about one host, or a lack of file descriptors or memory, and passes.
                Err(error) => {
                    tracing::debug!("cannot accept a TCP connection: {error}");
                    sleep(Duration::from_millis(50)).await;
                }
            }
        }
    }

    fn handshake(&self, address: SocketAddr, inner: ByTransport<Box<quinn::Incoming>, TcpHandshake>) -> Handshake {
        Handshake { inner, address: canonical(address), buffers: self.buffers.clone() }
    }
}

impl Handshake {
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Whether the host has shown that it can receive at its address.
    pub fn is_validated(&self) -> bool {
        match &self.inner {
            ByTransport::Quic(incoming) => incoming.remote_address_validated(),
            ByTransport::Tcp(_) => true,
        }
    }

    /// Makes the host come back with proof of its address, which a forged one cannot.
    pub fn ask_for_validation(self) {
        if let ByTransport::Quic(incoming) = self.inner {
            _ = incoming.retry();
        }
    }

    /// Gives no reason, so that the host tries again by itself.
    pub fn put_off(self) {
        if let ByTransport::Quic(incoming) = self.inner {
            incoming.ignore();
        }
    }

    /// Over TCP, it calls `begun` once the host has sent a first message that makes sense.
    pub async fn finish(self, begun: impl FnOnce()) -> Result<Connection, Error> {
        let connected = match self.inner {
            ByTransport::Quic(incoming) => quic::accept(*incoming, self.buffers).await.map(Connection::over_quic),
            ByTransport::Tcp(TcpHandshake { socket, config, closing }) => {
                tcp::accept(socket, config, self.buffers, closing, begun).await.map(Connection::over_tcp)
            }
        };
        connected.map_err(|why| Error::Lost(why.to_string()))
    }
}
