use crate::Summary;

/// Why not everything has a receipt. Its text names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    summary: Option<Box<Summary>>,
}

/// Who is at fault, and whether trying again can help.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Something was not delivered, or there was nothing to send. Each such source had an [`Event::Failed`](crate::Event::Failed).
    NotDelivered,
    /// The request, a setting or the state needs a person.
    Config,
    /// It may pass: the partner is out of reach, a disk is full, or the same send is running.
    Temporary,
    /// The partner does not trust this host, or did not prove its own key.
    NotTrusted,
    /// The caller stopped it.
    Interrupted,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), summary: None }
    }

    pub(crate) fn interrupted() -> Self {
        Self::new(ErrorKind::Interrupted, "interrupted; the same command goes on from here")
    }

    pub(crate) fn config(message: impl ToString) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn no_threads(why: std::io::Error) -> Self {
        Self::new(ErrorKind::Temporary, format!("cannot start threads: {why}"))
    }

    pub(crate) fn storage(error: eoj_disk::Error) -> Self {
        Self::new(if error.is_permanent() { ErrorKind::Config } else { ErrorKind::Temporary }, error)
    }

    pub(crate) fn after(self, summary: Summary) -> Self {
        Self { summary: Some(summary.into()), ..self }
    }

    /// Who is at fault, and whether trying again can help.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What was done before the error, if the send began.
    pub fn summary(&self) -> Option<&Summary> {
        self.summary.as_deref()
    }
}
