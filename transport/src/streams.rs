//! Control streams and batches, over either transport.

use bytes::Bytes;
use eoj_disk::Buffer;
use eoj_protocol::types::Invalid;
use eoj_protocol::wire::{Batch, Frame, FrameHeader, Message, Version};

use crate::{AckGuard, Error, quic, tcp};

#[derive(Clone)]
pub enum ByTransport<Q, T> {
    Quic(Q),
    Tcp(T),
}

/// For a method that both transports have, under the same name.
macro_rules! either {
    ($value:expr, $inner:ident => $call:expr) => {
        match $value {
            ByTransport::Quic($inner) => $call,
            ByTransport::Tcp($inner) => $call,
        }
    };
}
pub(crate) use either;

type Halves = ByTransport<(quic::StreamWriter, quic::StreamReader), (tcp::StreamWriter, tcp::StreamReader)>;

pub fn control(halves: Halves, version: Version) -> (ControlSender, ControlReceiver) {
    let (writer, reader) = match halves {
        ByTransport::Quic((writer, reader)) => (ByTransport::Quic(writer), ByTransport::Quic(reader)),
        ByTransport::Tcp((writer, reader)) => (ByTransport::Tcp(writer), ByTransport::Tcp(reader)),
    };
    (
        ControlSender { stream: writer, version },
        ControlReceiver { stream: reader, version, header: None, bytes: Vec::new() },
    )
}

/// Dropping it ends the stream cleanly, after what was sent.
pub struct ControlSender {
    stream: ByTransport<quic::StreamWriter, tcp::StreamWriter>,
    version: Version,
}

impl ControlSender {
    /// Not safe to cancel, unless the stream is dropped with it.
    pub async fn send(&mut self, message: &Message) -> Result<(), Error> {
        self.send_bytes(message.to_bytes(self.version)?).await
    }

    pub async fn send_bytes(&mut self, frame: Bytes) -> Result<(), Error> {
        either!(&mut self.stream, stream => stream.write(frame).await)
    }
}

/// All of its methods are safe to cancel.
pub struct ControlReceiver {
    stream: ByTransport<quic::StreamReader, tcp::StreamReader>,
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
            let bytes = either!(&mut self.stream, stream => stream.read(length - self.bytes.len()).await?);
            self.bytes.extend_from_slice(&bytes);
        }
        Ok(())
    }
}

pub struct BatchSender(pub(crate) ByTransport<quic::BatchSender, tcp::BatchSender>);

impl BatchSender {
    /// Returns once the connection has the bytes. It lets go of `data` as soon as it will not need that again.
    pub async fn send(self, header: Vec<u8>, data: Bytes, guard: AckGuard) -> Result<(), Error> {
        match self.0 {
            ByTransport::Quic(batch) => batch.send(header, data, guard).await,
            ByTransport::Tcp(batch) => batch.send(header, data, guard),
        }
    }
}

/// The sender gets its credit for this batch back when it is dropped.
pub struct BatchReceiver(pub(crate) ByTransport<quic::BatchReceiver, tcp::BatchReceiver>);

impl BatchReceiver {
    /// Gives a buffer with the batch, and its length. It calls `moved` while bytes come. Call it only once.
    pub async fn read(&mut self, moved: impl Fn()) -> Result<(Buffer, usize), Error> {
        let (buffer, length) = either!(&mut self.0, batch => batch.read(moved).await?);
        match buffer[..length].first_chunk() {
            Some(&start) if Batch::length(start)? < length => Err(Invalid::new("a batch runs past its length").into()),
            _ => Ok((buffer, length)),
        }
    }
}
