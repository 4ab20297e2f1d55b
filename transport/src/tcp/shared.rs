//! What a connection's driver and its users have in common.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::task::{Context, Poll};

use eoj_disk::Buffer;
use eoj_protocol::wire::CloseCode;
use parking_lot::Mutex;
use tokio::sync::{SetOnce, oneshot};

use super::frame::{Kind, PIECE};
use super::mux::Mux;
use crate::Error;

pub struct Shared {
    pub mux: Mutex<Mux>,
    pub ended: SetOnce<Error>,
    /// Set once the socket has taken the last frame, or has failed.
    pub written: SetOnce<()>,
    /// Reads from the socket that brought any bytes, and those of them that were for a batch.
    pub reads: Arc<AtomicU64>,
    pub batch_reads: AtomicU64,
}

/// A batch that has begun to come. It gives the buffer, and the batch's length.
pub type Arrival = oneshot::Receiver<(Buffer, usize)>;

impl Shared {
    pub fn new(mux: Mux, reads: Arc<AtomicU64>) -> Self {
        Self { mux: Mutex::new(mux), ended: SetOnce::new(), written: SetOnce::new(), reads, batch_reads: 0.into() }
    }

    /// Waits until `step` is ready. What came before the connection ended can still be had.
    pub async fn poll<T>(&self, mut step: impl FnMut(&mut Mux, &Context) -> Poll<T>) -> Result<T, Error> {
        tokio::select! {
            biased;
            ready = poll_fn(|cx| step(&mut self.mux.lock(), cx)) => Ok(ready),
            error = self.ended.wait() => Err(error.clone()),
        }
    }

    pub fn check(&self) -> Result<(), Error> {
        self.ended.get().cloned().map_or(Ok(()), Err)
    }

    /// Only the first end counts.
    pub fn end(&self, error: Error) {
        _ = self.ended.set(error);
    }

    /// The same, and tells the peer.
    pub fn close(&self, error: Error, code: CloseCode, reason: &str) {
        // The lock keeps the driver from seeing the end without the frame.
        let mut mux = self.mux.lock();
        if self.ended.set(error).is_ok() {
            mux.output.push(Kind::Close, code as u64, &reason.as_bytes()[..reason.len().min(PIECE)]);
        }
    }
}
