//! A get's events and summary as they cross its line, from the host that sends to the one that shows them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use eoj_protocol::types::{Printable, RelativePath, native_name};
use eoj_protocol::wire::{FailureKind, FarFailure, Finished, Note, Totals};
use serde_bytes::ByteBuf;

use crate::{Bottleneck, Error, ErrorKind, Event, Summary};

/// In the order of their numbers on the wire.
const BOTTLENECKS: [Bottleneck; 10] = [
    Bottleneck::Link,
    Bottleneck::Source,
    Bottleneck::Cpu,
    Bottleneck::BandwidthLimit,
    Bottleneck::Memory,
    Bottleneck::Streams,
    Bottleneck::ReceiverDisk,
    Bottleneck::ReceiverBandwidthLimit,
    Bottleneck::ReceiverMemory,
    Bottleneck::ReceiverSocketBuffer,
];

impl Event {
    /// `None` for what the caller learns from its own receiver. `path` and `text` take out what it is not to see.
    pub(crate) fn into_note(self, path: impl Fn(&Path) -> PathBuf, text: impl Fn(String) -> String) -> Option<Note> {
        let bytes = |source: PathBuf| ByteBuf::from(path(&source).into_os_string().into_encoded_bytes());
        Some(match self {
            Self::Progress { bytes } => Note::Progress { bytes },
            Self::Listed { source, path, size } => Note::Listed {
                source: bytes(source),
                path: RelativePath::new(path.as_os_str().as_encoded_bytes()).ok()?,
                size,
            },
            Self::Differs { source, path, size, change } => Note::Differs {
                source: bytes(source),
                path: RelativePath::new(path.as_os_str().as_encoded_bytes()).ok()?,
                size,
                change,
            },
            Self::Skipped { source } => Note::Skipped { source: bytes(source) },
            Self::Failed { source, reason } => Note::Failed { source: bytes(source), reason: text(reason) },
            Self::Removed { source } => Note::Removed { source: bytes(source) },
            Self::Pending { source, reason } => Note::Pending { source: bytes(source), reason: text(reason) },
            Self::Retrying { reason } => Note::Retrying { reason: text(reason) },
            Self::Warning { message } => Note::Warning { message: text(message) },
            Self::Accepted { job, source, entries, bytes: size, chunks, held } => Note::Accepted {
                job: job.parse().ok()?,
                source: bytes(source),
                entries: entries as u32,
                bytes: size,
                chunks,
                held,
            },
            Self::Waiting { job } => Note::Waiting { job: job.parse().ok()? },
            Self::EndOfJob { job, chunks } => Note::EndOfJob { job: job.parse().ok()?, chunks },
            Self::Missing { job, have, total, resending, corrupt } => {
                Note::Missing { job: job.parse().ok()?, have, total, resending, corrupt }
            }
            _ => return None,
        })
    }

    /// For `eoj get`. Not part of the stable interface.
    #[doc(hidden)]
    pub fn from_note(note: Note) -> Self {
        let (path, text) =
            (|bytes: ByteBuf| native_name(&bytes).into(), |text: String| Printable::text(&text).to_string());
        match note {
            Note::Progress { bytes } => Self::Progress { bytes },
            Note::Listed { source, path: to, size } => {
                Self::Listed { source: path(source), path: to.as_path().into(), size }
            }
            Note::Differs { source, path: to, size, change } => {
                Self::Differs { source: path(source), path: to.as_path().into(), size, change }
            }
            Note::Skipped { source } => Self::Skipped { source: path(source) },
            Note::Failed { source, reason } => Self::Failed { source: path(source), reason: text(reason) },
            Note::Removed { source } => Self::Removed { source: path(source) },
            Note::Pending { source, reason } => Self::Pending { source: path(source), reason: text(reason) },
            Note::Retrying { reason } => Self::Retrying { reason: text(reason) },
            Note::Warning { message } => Self::Warning { message: text(message) },
            Note::Accepted { job, source, entries, bytes, chunks, held } => Self::Accepted {
                job: job.to_string(),
                source: path(source),
                entries: entries as usize,
                bytes,
                chunks,
                held,
            },
            Note::Waiting { job } => Self::Waiting { job: job.to_string() },
            Note::EndOfJob { job, chunks } => Self::EndOfJob { job: job.to_string(), chunks },
            Note::Missing { job, have, total, resending, corrupt } => {
                Self::Missing { job: job.to_string(), have, total, resending, corrupt }
            }
        }
    }
}

impl Summary {
    fn totals(&self) -> Totals {
        let number = |bottleneck| BOTTLENECKS.iter().position(|known| *known == bottleneck).map(|number| number as u8);
        Totals {
            files: self.files,
            folders: self.folders,
            links: self.links,
            unchanged: self.unchanged,
            bytes: self.bytes,
            bytes_sent: self.bytes_sent,
            bytes_sent_over_tcp: self.bytes_sent_over_tcp,
            bytes_sent_over_ssh: self.bytes_sent_over_ssh,
            transport: self.transport,
            chunks: self.chunks,
            chunks_resent: self.chunks_resent,
            skipped: self.skipped,
            failed: self.failed,
            up_to_date: self.up_to_date,
            deleted: self.deleted,
            bottleneck: self.bottleneck.and_then(number),
        }
    }

    /// For `eoj get`. Not part of the stable interface.
    #[doc(hidden)]
    pub fn from_totals(totals: Totals, elapsed: Duration) -> Self {
        Self {
            files: totals.files,
            folders: totals.folders,
            links: totals.links,
            unchanged: totals.unchanged,
            bytes: totals.bytes,
            bytes_sent: totals.bytes_sent,
            bytes_sent_over_tcp: totals.bytes_sent_over_tcp,
            bytes_sent_over_ssh: totals.bytes_sent_over_ssh,
            transport: totals.transport,
            chunks: totals.chunks,
            chunks_resent: totals.chunks_resent,
            skipped: totals.skipped,
            failed: totals.failed,
            up_to_date: totals.up_to_date,
            deleted: totals.deleted,
            bottleneck: totals.bottleneck.and_then(|number| BOTTLENECKS.get(usize::from(number)).copied()),
            elapsed,
        }
    }
}

pub fn finished(result: Result<Option<Summary>, Error>, text: impl Fn(String) -> String) -> Finished {
    let error = match result {
        Ok(summary) => return Finished { failure: None, totals: summary.as_ref().map(Summary::totals) },
        Err(error) => error,
    };
    let kind = match error.kind() {
        ErrorKind::NotDelivered => FailureKind::NotDelivered,
        ErrorKind::Config => FailureKind::Config,
        ErrorKind::NotTrusted => FailureKind::NotTrusted,
        ErrorKind::Temporary | ErrorKind::Interrupted => FailureKind::Temporary,
    };
    Finished {
        failure: Some(FarFailure::new(kind, text(error.to_string()))),
        totals: error.summary().map(Summary::totals),
    }
}
