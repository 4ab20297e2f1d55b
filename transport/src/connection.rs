use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use eoj_protocol::types::{Keyring, PublicKey, Transport};
use eoj_protocol::wire::{CloseCode, Version};

use crate::streams::{self, BatchReceiver, BatchSender, ByTransport, ControlReceiver, ControlSender, either};
use crate::tls::Proven;
use crate::{Error, HostKeys, Traffic, Usage, quic, tcp};

/// A connection to a host that has proved its key. Clones share it.
#[derive(Clone)]
pub struct Connection {
    inner: ByTransport<quic::Connection, tcp::Connection>,
    proven: Proven,
    /// Set if this end has dialled.
    own_keys: Option<Arc<Keyring>>,
}

impl Connection {
    pub(crate) fn over_quic((connection, proven): (quic::Connection, Proven)) -> Self {
        Self { inner: ByTransport::Quic(connection), proven, own_keys: None }
    }

    pub(crate) fn over_tcp((connection, proven): (tcp::Connection, Proven)) -> Self {
        Self { inner: ByTransport::Tcp(connection), proven, own_keys: None }
    }

    pub(crate) fn dialled_with(self, keyring: Arc<Keyring>) -> Self {
        Self { own_keys: Some(keyring), ..self }
    }

    /// The keys as they were when this end dialled, or else as they are now.
    pub fn own_keys(&self, keys: &HostKeys) -> Arc<Keyring> {
        self.own_keys.clone().unwrap_or_else(|| keys.get())
    }

    pub fn transport(&self) -> Transport {
        match &self.inner {
            ByTransport::Quic(_) => Transport::Quic,
            ByTransport::Tcp(connection) => connection.transport(),
        }
    }

    pub fn version(&self) -> Version {
        self.proven.version
    }

    pub fn peer(&self) -> PublicKey {
        self.proven.key
    }

    /// A proxy's, if the connection goes through one.
    pub fn address(&self) -> SocketAddr {
        canonical(either!(&self.inner, connection => connection.address()))
    }

    pub fn traffic(&self) -> Traffic {
        either!(&self.inner, connection => connection.traffic())
    }

    /// Through a pipe, which has no handshake, it waits for the first answer.
    pub async fn round_trip(&self) -> Result<Duration, Error> {
        match &self.inner {
            ByTransport::Quic(connection) => Ok(connection.traffic().min_rtt),
            ByTransport::Tcp(connection) => connection.round_trip().await,
        }
    }

    pub fn usage(&self) -> Usage {
        either!(&self.inner, connection => connection.usage())
    }

    pub async fn open_control(&self) -> Result<(ControlSender, ControlReceiver), Error> {
        let halves = match &self.inner {
            ByTransport::Quic(connection) => ByTransport::Quic(connection.open_stream().await?),
            ByTransport::Tcp(connection) => ByTransport::Tcp(connection.open_stream().await?),
        };
        Ok(streams::control(halves, self.version()))
    }

    /// Streams come in the order in which the peer opened them.
    pub async fn accept_control(&self) -> Result<(ControlSender, ControlReceiver), Error> {
        let halves = match &self.inner {
            ByTransport::Quic(connection) => ByTransport::Quic(connection.accept_stream().await?),
            ByTransport::Tcp(connection) => ByTransport::Tcp(connection.accept_stream().await?),
        };
        Ok(streams::control(halves, self.version()))
    }

    /// Waits until the receiver has room for another batch.
    pub async fn open_batch(&self) -> Result<BatchSender, Error> {
        Ok(BatchSender(match &self.inner {
            ByTransport::Quic(connection) => ByTransport::Quic(connection.open_batch().await?),
            ByTransport::Tcp(connection) => ByTransport::Tcp(connection.open_batch().await?),
        }))
    }

    pub async fn accept_batch(&self) -> Result<BatchReceiver, Error> {
        Ok(BatchReceiver(match &self.inner {
            ByTransport::Quic(connection) => ByTransport::Quic(connection.accept_batch().await?),
            ByTransport::Tcp(connection) => ByTransport::Tcp(connection.accept_batch().await?),
        }))
    }

    /// Lifts the limits on a stranger. From here on the count of streams bounds memory, and there
    /// is no shared window in which unread data could block a control message.
    pub fn admit(&self) {
        either!(&self.inner, connection => connection.admit());
    }

    /// Each stream that is allowed and not being read can hold [`BATCHES_IN_STREAM_WINDOW`](crate::BATCHES_IN_STREAM_WINDOW).
    pub fn allow_jobs(&self, at_once: u32) {
        either!(&self.inner, connection => connection.allow_streams(at_once));
    }

    /// Lowering it takes effect only as batches finish: credit once given cannot be taken back.
    pub fn allow_batches(&self, at_once: u32) {
        either!(&self.inner, connection => connection.allow_batches(at_once));
    }

    /// Does nothing if the connection has ended already.
    pub fn close(&self, code: CloseCode, reason: &str) {
        either!(&self.inner, connection => connection.close(code, reason));
    }

    /// Closes, and lets the news of that leave before the process might exit.
    pub async fn hang_up(&self, reason: &str) {
        either!(&self.inner, connection => connection.hang_up(reason).await);
    }

    pub async fn closed(&self) -> Error {
        either!(&self.inner, connection => connection.closed().await)
    }
}

/// A socket that takes both kinds of address shows IPv4 peers as `::ffff:a.b.c.d`.
pub fn canonical(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        ip if ip.is_ipv4() => SocketAddr::new(ip, address.port()),
        // With its zone, if it is link-local.
        _ => address,
    }
}
