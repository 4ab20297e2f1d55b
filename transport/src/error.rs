use std::io;

use eoj_protocol::types::{Invalid, Printable, PublicKey};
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

/// Why one try at one address has failed.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// Another try may well succeed.
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it has the key {0}")]
    WrongKey(PublicKey),
    #[error(
        "something answered with a certificate of its own, where eoj shows a key. That is a firewall or proxy that \
         inspects TLS, which must be told to let this address through untouched, or else another server has the port"
    )]
    Certificate,
    #[error("what answered is not eoj, but another server or a firewall that inspects traffic: {0}")]
    NotEoj(String),
    #[error("{0}")]
    Failed(String),
}

impl From<Invalid> for ConnectError {
    fn from(why: Invalid) -> Self {
        Self::Failed(why.0)
    }
}

impl Error {
    pub(crate) fn timed_out() -> Self {
        Self::Lost("the other end stopped answering".into())
    }

    pub(crate) fn closed_here() -> Self {
        Self::Lost("the connection was closed".into())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => {
                Self::Lost("the other end has gone, or something on the way cut the connection".into())
            }
            _ => Self::Lost(error.to_string()),
        }
    }
}

impl From<ConnectionError> for Error {
    fn from(error: ConnectionError) -> Self {
        match error {
            ConnectionError::ApplicationClosed(close) => Self::Closed {
                code: close.error_code.into_inner().into(),
                reason: Printable(&close.reason).to_string(),
            },
            ConnectionError::TimedOut => Self::timed_out(),
            ConnectionError::Reset => Self::Lost("the other end was restarted".into()),
            ConnectionError::LocallyClosed => Self::closed_here(),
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
