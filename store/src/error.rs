use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use eoj_protocol::types::Printable;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {}", Printable::path(path), explain(source))]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("cannot use the ledger {}: {source}", Printable::path(path))]
    Ledger { path: PathBuf, source: rusqlite::Error },
    /// Something stored cannot be used, and the text says what to do about it.
    #[error("{}: {why}", Printable::path(path))]
    Unusable { path: PathBuf, why: String },
}

impl Error {
    pub fn is_no_space(&self) -> bool {
        match self {
            Self::Io { source, .. } => matches!(source.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded),
            Self::Ledger { source, .. } => source.sqlite_error_code() == Some(rusqlite::ErrorCode::DiskFull),
            Self::Unusable { .. } => false,
        }
    }

    /// Whether it will happen again until a person steps in. A full or failing disk may recover.
    pub fn is_lasting(&self) -> bool {
        use ErrorKind::*;
        match self {
            Self::Io { source, .. } => matches!(
                source.kind(),
                PermissionDenied
                    | ReadOnlyFilesystem
                    | NotADirectory
                    | IsADirectory
                    | AlreadyExists
                    | DirectoryNotEmpty
                    | InvalidFilename
                    | InvalidInput
                    | FileTooLarge
                    | CrossesDevices
                    | TooManyLinks
                    | Unsupported
            ),
            Self::Ledger { .. } => false,
            Self::Unusable { .. } => true,
        }
    }
}

/// The system's words without its error number, and the remedy where there is a usual one.
pub fn explain(error: &io::Error) -> String {
    error.to_string().split(" (os error").next().unwrap_or_default().to_owned() + remedy(error)
}

fn remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::PermissionDenied => "; give the user that runs eoj access to it",
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "; make room on that volume",
        ErrorKind::ReadOnlyFilesystem => "; use a volume that can be written",
        _ => "",
    }
}

/// Says what was being done, and to which path.
pub trait Context<T> {
    fn doing<P: AsRef<Path>>(self, action: &'static str, path: impl FnOnce() -> P) -> Result<T, Error>;
}

impl<T> Context<T> for io::Result<T> {
    fn doing<P: AsRef<Path>>(self, action: &'static str, path: impl FnOnce() -> P) -> Result<T, Error> {
        self.map_err(|source| Error::Io { action, path: path().as_ref().into(), source })
    }
}
