use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use eoj_protocol::types::Printable;
use rustix::io::Errno;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {}", Printable::path(path), explain(source))]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("cannot use the ledger {}: {source}{}", Printable::path(path), ledger_remedy(source))]
    Ledger { path: PathBuf, source: rusqlite::Error },
    /// Something stored cannot be used, and the text says what to do about it.
    #[error("{}: {why}", Printable::path(path))]
    Unusable { path: PathBuf, why: String },
    /// The same, but only until another process has stopped.
    #[error("{}: {why}", Printable::path(path))]
    InUse { path: PathBuf, why: String },
}

impl Error {
    pub fn is_no_space(&self) -> bool {
        match self {
            Self::Io { source, .. } => matches!(source.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded),
            Self::Ledger { source, .. } => source.sqlite_error_code() == Some(rusqlite::ErrorCode::DiskFull),
            Self::Unusable { .. } | Self::InUse { .. } => false,
        }
    }

    /// Whether it will happen again until a person steps in. A full or failing disk may recover.
    pub fn is_lasting(&self) -> bool {
        use ErrorKind::*;
        match self {
            // A name that is not in the volume's encoding.
            Self::Io { source, .. } if Errno::from_io_error(source) == Some(Errno::ILSEQ) => true,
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
            Self::Ledger { source, .. } => !ledger_remedy(source).is_empty(),
            Self::Unusable { .. } => true,
            Self::InUse { .. } => false,
        }
    }
}

/// Empty if the fault may pass by itself.
fn ledger_remedy(error: &rusqlite::Error) -> &'static str {
    use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase, PermissionDenied, ReadOnly, Unknown};
    const DAMAGED: &str =
        "; it is damaged, so move the state folder aside, and restore a backup with `eoj restore-state` or pair again";
    match error.sqlite_error_code() {
        // `Unknown` is what a missing table gives, and no code at all a value that does not parse.
        Some(DatabaseCorrupt | NotADatabase | Unknown) | None => DAMAGED,
        Some(PermissionDenied | ReadOnly) => "; let the user that runs eoj write to the state folder and its files",
        Some(_) => "",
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
