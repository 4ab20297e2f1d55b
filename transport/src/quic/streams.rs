use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use eoj_disk::{Buffer, Buffers};
use eoj_protocol::types::Invalid;
use eoj_protocol::wire::Batch;
use quinn::{RecvStream, SendStream};

use crate::{AckGuard, Error};

pub(super) fn control((send, receive): (SendStream, RecvStream)) -> (StreamWriter, StreamReader) {
    // Ahead of all batches. This fails only on a stream that has ended, which its first use reports.
    _ = send.set_priority(1);
    (StreamWriter(send), StreamReader(receive))
}

pub struct StreamWriter(SendStream);

impl StreamWriter {
    pub async fn write(&mut self, bytes: Bytes) -> Result<(), Error> {
        Ok(self.0.write_chunk(bytes).await?)
    }
}

pub struct StreamReader(RecvStream);

impl StreamReader {
    /// At least one byte, and no more than `most`.
    pub async fn read(&mut self, most: usize) -> Result<Bytes, Error> {
        Ok(self.0.read_chunk(most, true).await?.ok_or(Error::StreamEnded)?.bytes)
    }
}

pub struct BatchSender {
    pub(super) stream: SendStream,
    /// The connection's count of bytes.
    pub(super) unacknowledged: Arc<AtomicU64>,
}

/// A batch's data, which quinn holds until the peer has acknowledged all of it.
struct Unacknowledged {
    data: Bytes,
    count: Arc<AtomicU64>,
    _guard: AckGuard,
}

impl BatchSender {
    pub async fn send(mut self, header: Vec<u8>, data: Bytes, guard: AckGuard) -> Result<(), Error> {
        // Older batches go first. After 2^30 of them the order is wrong for a moment, which does no harm.
        _ = self.stream.set_priority(-((self.stream.id().index() % (1 << 30)) as i32));
        self.unacknowledged.fetch_add(data.len() as u64, Relaxed);
        let data = Bytes::from_owner(Unacknowledged { data, count: self.unacknowledged, _guard: guard });
        Ok(self.stream.write_all_chunks(&mut [header.into(), data]).await?)
    }
}

impl AsRef<[u8]> for Unacknowledged {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Unacknowledged {
    fn drop(&mut self) {
        self.count.fetch_sub(self.data.len() as u64, Relaxed);
    }
}

pub struct BatchReceiver {
    pub(super) stream: RecvStream,
    pub(super) buffers: Buffers,
}

impl BatchReceiver {
    /// Bytes are taken as they come, in any order. Left with QUIC, each packet behind a lost one
    /// would pin a far larger allocation.
    pub async fn read(&mut self, moved: impl Fn()) -> Result<(Buffer, usize), Error> {
        let mut buffer = self.buffers.take();
        let (mut received, mut end) = (0, 0);
        let mut start = [0; 8];
        let mut start_received = 0;
        while start_received < start.len() || received < Batch::length(start)? {
            let chunk = self.stream.read_chunk(usize::MAX, false).await?.ok_or(Error::StreamEnded)?;
            let offset = usize::try_from(chunk.offset).unwrap_or(usize::MAX);
            let place = buffer.get_mut(offset..).and_then(|rest| rest.get_mut(..chunk.bytes.len()));
            place.ok_or_else(|| Invalid::new("a batch runs past the limit"))?.copy_from_slice(&chunk.bytes);
            received += chunk.bytes.len();
            moved();
            end = end.max(offset + chunk.bytes.len());
            for (to, from) in start.iter_mut().skip(offset).zip(chunk.bytes) {
                *to = from;
                start_received += 1;
            }
        }
        if end != Batch::length(start)? {
            return Err(Invalid::new("a batch runs past its length").into());
        }
        Ok((buffer, end))
    }
}

impl Drop for BatchReceiver {
    fn drop(&mut self) {
        // Reading the end, if it has come, spares the peer a request to stop sending.
        _ = futures_util::FutureExt::now_or_never(self.stream.read_chunk(1, false));
    }
}
