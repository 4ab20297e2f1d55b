//! The one place where errors become exit codes.

use eoj_protocol::wire::{FailureKind, FarFailure};

/// Scripts depend on these numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    NotDelivered = 1,
    Usage = 2,
    Temporary = 75,
    NotTrusted = 77,
    Interrupted = 130,
}

#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
    /// What a send had done before it failed.
    pub summary: Option<Box<eoj_sender::Summary>>,
}

impl Failure {
    pub fn new(exit: Exit, message: impl ToString) -> Self {
        Self { exit, message: message.to_string(), summary: None }
    }

    pub fn usage(message: impl ToString) -> Self {
        Self::new(Exit::Usage, message)
    }

    pub fn interrupted() -> Self {
        Self::new(Exit::Interrupted, "interrupted; the same command goes on from here")
    }
}

impl From<eoj_disk::Error> for Failure {
    fn from(error: eoj_disk::Error) -> Self {
        Self::new(if error.is_permanent() { Exit::Usage } else { Exit::Temporary }, error)
    }
}

impl From<eoj_sender::Error> for Failure {
    fn from(error: eoj_sender::Error) -> Self {
        use eoj_sender::ErrorKind;
        let exit = match error.kind() {
            ErrorKind::Config => Exit::Usage,
            ErrorKind::Temporary => Exit::Temporary,
            ErrorKind::NotTrusted => Exit::NotTrusted,
            ErrorKind::Interrupted => Exit::Interrupted,
            _ => Exit::NotDelivered,
        };
        Self { summary: error.summary().cloned().map(Box::new), ..Self::new(exit, error) }
    }
}

impl From<eoj_receiver::Error> for Failure {
    fn from(error: eoj_receiver::Error) -> Self {
        Self::new(if error.kind() == eoj_receiver::ErrorKind::Temporary { Exit::Temporary } else { Exit::Usage }, error)
    }
}

impl From<eoj_bridge::Error> for Failure {
    fn from(error: eoj_bridge::Error) -> Self {
        use eoj_bridge::ErrorKind;
        let exit = match error.kind {
            ErrorKind::Config => Exit::Usage,
            ErrorKind::Refused => Exit::NotDelivered,
            ErrorKind::NotTrusted => Exit::NotTrusted,
            ErrorKind::Temporary => Exit::Temporary,
            ErrorKind::Stopped => Exit::Interrupted,
        };
        Self::new(exit, error)
    }
}

impl From<FarFailure> for Failure {
    fn from(FarFailure { kind, text }: FarFailure) -> Self {
        let exit = match kind {
            FailureKind::NotDelivered => Exit::NotDelivered,
            FailureKind::Config => Exit::Usage,
            FailureKind::Temporary => Exit::Temporary,
            FailureKind::NotTrusted => Exit::NotTrusted,
        };
        Self::new(exit, text)
    }
}

impl From<Failure> for FarFailure {
    fn from(Failure { exit, message, .. }: Failure) -> Self {
        let kind = match exit {
            Exit::NotDelivered => FailureKind::NotDelivered,
            Exit::Usage => FailureKind::Config,
            Exit::Temporary | Exit::Interrupted => FailureKind::Temporary,
            Exit::NotTrusted => FailureKind::NotTrusted,
        };
        Self::new(kind, message)
    }
}
