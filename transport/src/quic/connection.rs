use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use eoj_disk::Buffers;
use eoj_protocol::types::Invalid;
use eoj_protocol::wire::CloseCode;
use quinn::VarInt;
use quinn::crypto::rustls::HandshakeData;
use rustls::pki_types::CertificateDer;

use super::streams::{self, BatchReceiver, BatchSender, StreamReader, StreamWriter};
use super::{meter, socket};
use crate::tls::Proven;
use crate::{Error, Traffic, Usage};

/// What QUIC adds to a full packet of a batch: 11 bytes of header, 16 of tag, and about 7 for the frame.
const PACKET_OVERHEAD: f64 = 34.0;

#[derive(Clone)]
pub struct Connection {
    inner: quinn::Connection,
    buffers: Buffers,
    unacknowledged: Arc<AtomicU64>,
}

impl Connection {
    pub(super) fn new(inner: quinn::Connection, buffers: Buffers) -> Result<(Self, Proven), Invalid> {
        let keys = inner.peer_identity().and_then(|keys| keys.downcast::<Vec<CertificateDer>>().ok());
        let protocol = inner.handshake_data().and_then(|data| data.downcast::<HandshakeData>().ok()?.protocol);
        let proven = Proven::new(keys.as_deref().map(Vec::as_slice), protocol.as_deref())?;
        Ok((Self { inner, buffers, unacknowledged: Arc::default() }, proven))
    }

    pub fn address(&self) -> SocketAddr {
        self.inner.remote_address()
    }

    pub fn traffic(&self) -> Traffic {
        let stats = self.inner.stats();
        Traffic {
            rtt: stats.path.rtt,
            min_rtt: stats.path.min_rtt,
            is_link_full: stats.path.rtt > stats.path.min_rtt * 9 / 8,
            window: stats.path.cwnd,
            unacknowledged: self.unacknowledged.load(Relaxed),
            arrivals: stats.udp_rx.datagrams,
            loss: stats.path.lost_packets as f64 / stats.path.sent_packets.max(1) as f64,
            mtu: stats.path.current_mtu.saturating_add(socket::header_bytes(self.address()) as u16),
            data_share: 1.0 - PACKET_OVERHEAD / f64::from(stats.path.current_mtu),
        }
    }

    pub fn usage(&self) -> Usage {
        meter::usage(&self.inner)
    }

    pub async fn open_stream(&self) -> Result<(StreamWriter, StreamReader), Error> {
        Ok(streams::control(self.inner.open_bi().await?))
    }

    pub async fn accept_stream(&self) -> Result<(StreamWriter, StreamReader), Error> {
        Ok(streams::control(self.inner.accept_bi().await?))
    }

    pub async fn open_batch(&self) -> Result<BatchSender, Error> {
        Ok(BatchSender { stream: self.inner.open_uni().await?, unacknowledged: self.unacknowledged.clone() })
    }

    pub async fn accept_batch(&self) -> Result<BatchReceiver, Error> {
        Ok(BatchReceiver { stream: self.inner.accept_uni().await?, buffers: self.buffers.clone() })
    }

    pub fn admit(&self) {
        self.inner.set_receive_window(VarInt::MAX);
    }

    pub fn allow_streams(&self, at_once: u32) {
        self.inner.set_max_concurrent_bi_streams(at_once.into());
    }

    pub fn allow_batches(&self, at_once: u32) {
        self.inner.set_max_concurrent_uni_streams(at_once.into());
    }

    pub fn close(&self, code: CloseCode, reason: &str) {
        if self.inner.close_reason().is_none() {
            self.inner.close(VarInt::from_u32(code as u32), reason.as_bytes());
        }
    }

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
