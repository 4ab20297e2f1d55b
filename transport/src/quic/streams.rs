use bytes::Bytes;
use eoj_protocol::types::Invalid;
use eoj_protocol::wire::{Batch, Frame, FrameHeader, Message, Version};
use quinn::{RecvStream, SendStream};

use crate::Error;

pub(super) fn control((send, receive): (SendStream, RecvStream), version: Version) -> (ControlSender, ControlReceiver) {
    // Ahead of all batches. This fails only on a stream that has ended, which its first use reports.
    _ = send.set_priority(1);
    (
        ControlSender { stream: send, version },
        ControlReceiver { stream: receive, version, header: None, bytes: Vec::new() },
    )
}

/// Dropping it ends the stream cleanly, after what was sent.
pub struct ControlSender {
    stream: SendStream,
    version: Version,
}

impl ControlSender {
    /// Not safe to cancel, unless the stream is dropped with it.
    pub async fn send(&mut self, message: &Message) -> Result<(), Error> {
        self.send_bytes(message.to_bytes(self.version)?).await
    }

    pub async fn send_bytes(&mut self, frame: Bytes) -> Result<(), Error> {
        Ok(self.stream.write_chunk(frame).await?)
    }
}

/// All of its methods are safe to cancel.
pub struct ControlReceiver {
    stream: RecvStream,
    version: Version,
    header: Option<FrameHeader>,
    bytes: Vec<u8>,
}

impl ControlReceiver {
    /// The length of the next frame, so that the caller can find memory for it first.
    pub async fn next_length(&mut self) -> Result<usize, Error> {
        self.header().await.map(FrameHeader::length)
    }

    pub async fn receive(&mut self) -> Result<Message, Error> {
        self.receive_at_most(usize::MAX).await
    }

    /// For where the caller expects less than the cap for any kind.
    pub async fn receive_at_most(&mut self, limit: usize) -> Result<Message, Error> {
        loop {
            let header = self.header().await?;
            if header.length() > limit {
                return Err(
                    Invalid(format!("a message of {} bytes, where {limit} is the most", header.length())).into()
                );
            }
            self.fill(header.length()).await?;
            self.header = None;
            if let Some(message) = (Frame { header, body: &std::mem::take(&mut self.bytes) }).message(self.version)? {
                return Ok(message);
            }
        }
    }

    async fn header(&mut self) -> Result<FrameHeader, Error> {
        if let Some(header) = self.header {
            return Ok(header);
        }
        self.fill(FrameHeader::SIZE).await?;
        let header = FrameHeader::parse(std::array::from_fn(|i| self.bytes[i]))?;
        self.bytes.clear();
        Ok(*self.header.insert(header))
    }

    /// The buffer grows as bytes come, never by what a header claims.
    async fn fill(&mut self, length: usize) -> Result<(), Error> {
        while self.bytes.len() < length {
            let chunk = self.stream.read_chunk(length - self.bytes.len(), true).await?.ok_or(Error::StreamEnded)?;
            self.bytes.extend_from_slice(&chunk.bytes);
        }
        Ok(())
    }
}

pub struct BatchSender(pub(super) SendStream);

impl BatchSender {
    /// Returns once QUIC has the bytes. It holds `data` until the peer has acknowledged all of it.
    pub async fn send(mut self, header: Vec<u8>, data: Bytes) -> Result<(), Error> {
        // Older batches go first. After 2^30 of them the order is wrong for a moment, which does no harm.
        _ = self.0.set_priority(-((self.0.id().index() % (1 << 30)) as i32));
        Ok(self.0.write_all_chunks(&mut [header.into(), data]).await?)
    }
}

/// The sender gets its credit for this stream back at [`finish`](Self::finish), or on a drop.
pub struct BatchReceiver(pub(super) RecvStream);

impl BatchReceiver {
    /// Reads the batch into `buffer`, and returns its length. It calls `moved` whenever bytes come.
    ///
    /// Bytes are taken as they come, in any order. Left with QUIC, each packet behind a lost one
    /// would pin a far larger allocation.
    pub async fn read(&mut self, buffer: &mut [u8], moved: impl Fn()) -> Result<usize, Error> {
        let (mut received, mut end) = (0, 0);
        let mut start = [0; 8];
        let mut start_received = 0;
        while start_received < start.len() || received < Batch::length(start)? {
            let chunk = self.0.read_chunk(usize::MAX, false).await?.ok_or(Error::StreamEnded)?;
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
        Ok(end)
    }

    pub fn finish(mut self) {
        // Reading the end, if it has come, spares the peer a request to stop sending.
        _ = futures_util::FutureExt::now_or_never(self.0.read_chunk(1, false));
    }
}
