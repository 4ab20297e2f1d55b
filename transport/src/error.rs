use eoj_protocol::types::{Invalid, Printable};
use eoj_protocol::wire::{CloseCode, PeerTooOld};
use quinn::{ConnectionError, ReadError, WriteError};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The peer closed the connection, and said why.
    #[error("{reason}")]
    Closed { code: CloseCode, reason: String },
    #[error("{0}")]
    Lost(String),
    /// The peer dropped one stream. The connection may still be good.
    #[error("the other end left the job")]
    StreamEnded,
    #[error("the other end broke the protocol: {0}")]
    Protocol(#[from] Invalid),
    #[error(transparent)]
    PeerTooOld(#[from] PeerTooOld),
}

impl From<ConnectionError> for Error {
    fn from(error: ConnectionError) -> Self {
        match error {
            ConnectionError::ApplicationClosed(close) => Self::Closed {
                code: close.error_code.into_inner().into(),
                reason: Printable(&close.reason).to_string(),
            },
            ConnectionError::TimedOut => Self::Lost("the other end stopped answering".into()),
            ConnectionError::Reset => Self::Lost("the other end was restarted".into()),
            ConnectionError::LocallyClosed => Self::Lost("the connection was closed".into()),
            other => Self::Lost(Printable::text(&other.to_string()).to_string()),
        }
    }
}

impl From<ReadError> for Error {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::ConnectionLost(error) => error.into(),
            _ => Self::StreamEnded,
        }
    }
}

impl From<WriteError> for Error {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::ConnectionLost(error) => error.into(),
            _ => Self::StreamEnded,
        }
    }
}
