use std::net::SocketAddr;
use std::time::Duration;

use eoj_protocol::types::{Invalid, PublicKey};
use eoj_protocol::wire::{CloseCode, Version};
use quinn::VarInt;

use super::{BatchReceiver, BatchSender, ControlReceiver, ControlSender, Usage, socket, streams, tls};
use crate::Error;

/// What QUIC adds to a full packet of a batch: 11 bytes of header, 16 of tag, and about 7 for the frame.
const PACKET_OVERHEAD: f64 = 34.0;

/// A connection to a host that has proved its key. Clones share it.
#[derive(Debug, Clone)]
pub struct Connection {
    inner: quinn::Connection,
    peer: PublicKey,
    version: Version,
}

/// A connection's counters, and what it knows of its path.
#[derive(Debug, Clone, Copy, Default)]
pub struct Traffic {
    pub rtt: Duration,
    pub min_rtt: Duration,
    pub window: u64,
    pub packets_received: u64,
    /// The share of packets that were lost.
    pub loss: f64,
    /// The largest packet that the path is known to take, with the headers of IP and UDP.
    pub mtu: u16,
    /// The share of such a packet's QUIC bytes that are data.
    pub data_share: f64,
}

impl Connection {
    pub(super) fn new(inner: quinn::Connection, peer: PublicKey) -> Result<Self, Invalid> {
        let version = tls::version(&inner).ok_or_else(|| Invalid::new("it named no version of the protocol"))?;
        Ok(Self { inner, peer, version })
    }

    pub fn version(&self) -> Version {
        self.version
    }

    pub fn peer(&self) -> PublicKey {
        self.peer
    }

    pub fn address(&self) -> SocketAddr {
        canonical(self.inner.remote_address())
    }

    pub fn traffic(&self) -> Traffic {
        let stats = self.inner.stats();
        Traffic {
            rtt: stats.path.rtt,
            min_rtt: stats.path.min_rtt,
            window: stats.path.cwnd,
            packets_received: stats.udp_rx.datagrams,
            loss: stats.path.lost_packets as f64 / stats.path.sent_packets.max(1) as f64,
            mtu: stats.path.current_mtu.saturating_add(socket::header_bytes(self.address()) as u16),
            data_share: 1.0 - PACKET_OVERHEAD / f64::from(stats.path.current_mtu),
        }
    }

    pub fn usage(&self) -> Usage {
        Usage::of(&self.inner)
    }

    pub async fn open_control(&self) -> Result<(ControlSender, ControlReceiver), Error> {
        Ok(streams::control(self.inner.open_bi().await?, self.version))
    }

    /// Streams come in the order in which the peer opened them.
    pub async fn accept_control(&self) -> Result<(ControlSender, ControlReceiver), Error> {
        Ok(streams::control(self.inner.accept_bi().await?, self.version))
    }

    /// Waits until the receiver has room for another batch.
    pub async fn open_batch(&self) -> Result<BatchSender, Error> {
        Ok(BatchSender(self.inner.open_uni().await?))
    }

    pub async fn accept_batch(&self) -> Result<BatchReceiver, Error> {
        Ok(BatchReceiver(self.inner.accept_uni().await?))
    }

    /// Lifts the limits on a stranger. From here on the count of streams bounds memory, and there
    /// is no shared window in which unread data could block a control message.
    pub fn admit(&self) {
        self.inner.set_receive_window(VarInt::MAX);
    }

    /// Each stream that is allowed and not being read can hold as much memory as a batch.
    pub fn allow_jobs(&self, at_once: u32) {
        self.inner.set_max_concurrent_bi_streams(at_once.into());
    }

    /// Lowering it takes effect only as batches finish: credit once given cannot be taken back.
    pub fn allow_batches(&self, at_once: u32) {
        self.inner.set_max_concurrent_uni_streams(at_once.into());
    }

    /// Does nothing if the connection has ended already.
    pub fn close(&self, code: CloseCode, reason: &str) {
        if self.inner.close_reason().is_none() {
            self.inner.close(VarInt::from_u32(code as u32), reason.as_bytes());
        }
    }

    /// Closes, and lets the packet that says so leave before the process might exit.
    pub async fn hang_up(&self, reason: &str) {
        if self.inner.close_reason().is_some() {
            return;
        }
        let before = self.inner.stats().udp_tx.datagrams;
        self.close(CloseCode::Done, reason);
        let sent = || self.inner.stats().udp_tx.datagrams > before;
        for _ in 0..20 {
            tokio::time::sleep(Duration::from_millis(1)).await;
            if sent() {
                break;
            }
        }
    }

    pub async fn closed(&self) -> Error {
        self.inner.closed().await.into()
    }
}

/// A socket that takes both kinds of address shows IPv4 peers as `::ffff:a.b.c.d`.
pub(super) fn canonical(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        ip if ip.is_ipv4() => SocketAddr::new(ip, address.port()),
        // With its zone, if it is link-local.
        _ => address,
    }
}
