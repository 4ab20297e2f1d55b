use eoj_protocol::types::Invalid;
use eoj_protocol::wire::{Refusal, RefusalCode};

/// Why a receiver could not start, or go on. Its text names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// Whether trying again can help.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting, a folder or the state needs a person.
    Config,
    /// It may pass: a port or folder is in use, a volume is away, or a disk is full.
    Temporary,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// Whether trying again can help.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// Why a job cannot go on, as the sender will hear it.
#[derive(Debug, Clone)]
#[doc(hidden)]
pub struct Failure(pub Refusal);

impl From<eoj_disk::Error> for Failure {
    fn from(error: eoj_disk::Error) -> Self {
        Self(match error {
            _ if error.is_no_space() => Refusal::retryable(RefusalCode::NO_SPACE, error),
            _ if error.is_permanent() => Refusal::permanent(RefusalCode::STORAGE, error),
            _ => Refusal::retryable(RefusalCode::STORAGE, error),
        })
    }
}

impl From<Invalid> for Failure {
    fn from(why: Invalid) -> Self {
        Self(Refusal::permanent(RefusalCode::INVALID, why))
    }
}

impl Failure {
    /// For when a job may be half published. Only its receipt can end it then, or it would be sent twice.
    pub fn retryable(mut self) -> Self {
        self.0.retry = true;
        self
    }

    pub fn interrupted(why: &str) -> Self {
        Self(Refusal::retryable(RefusalCode::INTERRUPTED, why))
    }

    /// For a failure at start-up, where there is no sender to tell.
    pub fn into_error(self) -> Error {
        Error::new(if self.0.retry { ErrorKind::Temporary } else { ErrorKind::Config }, self.0)
    }
}
