//! The frames of a TCP connection. `docs/protocol.md` is their specification.

use eoj_protocol::limits::MAX_BATCH;
use eoj_protocol::types::Invalid;

/// The most bytes in a `Data` or `Close` frame, and the bytes that a `Consumed` frame stands for.
pub const PIECE: usize = 16 << 10;

/// Each says what the frame's number is. Only `Close`, `Batch` and `Data` have a body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Any number, which the peer sends back.
    Ping = 0,
    Pong = 1,
    /// The close code. The body is the reason.
    Close = 2,
    /// How many control streams the peer may open, since the connection began.
    StreamLimit = 3,
    /// The bytes that the peer may send on each stream beyond those that were consumed.
    StreamWindow = 4,
    /// This and the next three have a stream's number.
    Data = 5,
    Consumed = 6,
    Finish = 7,
    Stop = 8,
    /// How many batches the peer may begin, since the connection began.
    BatchLimit = 9,
    /// The length of a whole batch. The body is its next part.
    Batch = 10,
    /// The bytes of batches that have come, since the connection began.
    BatchAck = 11,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    pub kind: Kind,
    pub number: u64,
    /// Of the body. It is within the limit for the kind.
    pub length: usize,
}

impl Kind {
    pub const ALL: [Self; 12] = [
        Self::Ping,
        Self::Pong,
        Self::Close,
        Self::StreamLimit,
        Self::StreamWindow,
        Self::Data,
        Self::Consumed,
        Self::Finish,
        Self::Stop,
        Self::BatchLimit,
        Self::Batch,
        Self::BatchAck,
    ];

    fn longest_body(self) -> usize {
        match self {
            Self::Close | Self::Data => PIECE,
            Self::Batch => MAX_BATCH,
            _ => 0,
        }
    }
}

impl Header {
    pub const SIZE: usize = 13;

    pub fn parse([kind, number @ .., a, b, c, d]: [u8; Self::SIZE]) -> Result<Self, Invalid> {
        let unknown = || Invalid(format!("a frame of unknown kind {kind:#04x}"));
        let kind = *Kind::ALL.get(usize::from(kind)).ok_or_else(unknown)?;
        let length = u32::from_le_bytes([a, b, c, d]) as usize;
        if length > kind.longest_body() {
            return Err(Invalid(format!("a {kind:?} frame of {length} bytes, which is over the limit")));
        }
        Ok(Self { kind, number: u64::from_le_bytes(number), length })
    }

    pub fn write_to(self, bytes: &mut Vec<u8>) {
        bytes.push(self.kind as u8);
        bytes.extend(self.number.to_le_bytes());
        bytes.extend((self.length as u32).to_le_bytes());
    }
}
