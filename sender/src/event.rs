use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use eoj_protocol::wire::Change;

use crate::{Receipt, Transport};

/// What a [`Sender`](crate::Sender) reports. `job` is a job's id, and `source` a path on this host.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Event {
    /// The partner has proved its key, and knows this host as `known_as`. The data may later move to the other `transport`.
    #[non_exhaustive]
    Connected { partner: String, address: SocketAddr, transport: Transport, known_as: String },
    /// A receiver has called a watcher that listens.
    #[non_exhaustive]
    Called { partner: String, address: SocketAddr, transport: Transport },
    /// A host used an invite at a watcher that listens, and is now a partner.
    #[non_exhaustive]
    Joined { partner: String, address: SocketAddr },
    /// A host with this public key was turned away there.
    #[non_exhaustive]
    TurnedAway { key: String, address: SocketAddr, reason: String },
    /// A job was accepted. `source` is its first entry's, and `held` of its `chunks` may be there already.
    #[non_exhaustive]
    Accepted { job: String, source: PathBuf, entries: usize, bytes: u64, chunks: u32, held: u32 },
    /// The receiver will take the job once it has the memory, and no other job has the same names.
    #[non_exhaustive]
    Waiting { job: String },
    /// A few times a second: the bytes of this send that the receiver has acknowledged, or had already.
    #[non_exhaustive]
    Progress { bytes: u64 },
    /// For `eoj demo`. Not part of the stable interface.
    #[doc(hidden)]
    Withheld { job: String, chunks: Vec<u32> },
    /// The job's signed manifest has gone out.
    #[non_exhaustive]
    EndOfJob { job: String, chunks: u32 },
    /// The receiver has `have` of the job's `total` chunks, and `resending` are being sent.
    /// With `corrupt`, those came and failed their hash.
    #[non_exhaustive]
    Missing { job: String, have: u32, total: u32, resending: u32, corrupt: bool },
    /// A job has its receipt.
    Receipt(Receipt),
    /// For a dry run: `source` would be sent to `path`. `size` is `None` for a folder or a link.
    #[non_exhaustive]
    Listed { source: PathBuf, path: PathBuf, size: Option<u64> },
    /// For `eoj sync`: as `Listed`, for what the receiver lacks, has otherwise, or is to delete. Not part of the stable interface.
    #[doc(hidden)]
    Differs { source: PathBuf, path: PathBuf, size: Option<u64>, change: Change },
    /// Its name was taken, and the request said to leave that be.
    #[non_exhaustive]
    Skipped { source: PathBuf },
    /// It was not delivered, or was delivered and could not be removed.
    #[non_exhaustive]
    Failed { source: PathBuf, reason: String },
    /// It has a receipt, and has been removed.
    #[non_exhaustive]
    Removed { source: PathBuf },
    /// It has a receipt, and has been moved to `path`.
    #[non_exhaustive]
    Moved { source: PathBuf, path: PathBuf },
    /// A file that had been moved was removed, because its time was up.
    #[non_exhaustive]
    Expired { job: String, path: PathBuf },
    /// A route is being watched: from the start, or again after a pause.
    #[non_exhaustive]
    Watching { path: PathBuf, partner: String, folder: PathBuf },
    /// The folder at `path` cannot be watched just now.
    #[non_exhaustive]
    Paused { path: PathBuf, reason: String },
    /// A file is not ready, and `reason` says what it waits for.
    #[non_exhaustive]
    Pending { source: PathBuf, reason: String },
    /// The same, once the wait limit has passed. It goes on waiting.
    #[non_exhaustive]
    Incomplete { source: PathBuf, reason: String },
    /// Files are ready, and are in their route's queue.
    #[non_exhaustive]
    Queued { job: String, sources: Vec<PathBuf> },
    /// A job cannot succeed, and waits for `eoj retry` or `eoj cancel`.
    #[non_exhaustive]
    Held { job: String, sources: Vec<PathBuf>, reason: String },
    /// A queued file was overwritten or removed before it could be sent.
    #[non_exhaustive]
    Superseded { job: String, sources: Vec<PathBuf>, reason: String },
    /// A job has left its queue on request. Its files are in their folder.
    #[non_exhaustive]
    Cancelled { job: String, sources: Vec<PathBuf> },
    /// The transfer was set back, and is being tried again.
    #[non_exhaustive]
    Retrying { reason: String },
    /// Something that the user should know, though the send goes on.
    #[non_exhaustive]
    Warning { message: String },
}

/// What a send came to.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Summary {
    /// Files that have a receipt.
    pub files: u64,
    /// Folders that have a receipt.
    pub folders: u64,
    /// Symbolic links that have a receipt.
    pub links: u64,
    /// Those of `files` that were there already.
    pub unchanged: u64,
    /// The size of `files`.
    pub bytes: u64,
    /// Chunk data as it was sent, with any that was sent again.
    pub bytes_sent: u64,
    /// The part of that which went over TCP.
    pub bytes_sent_over_tcp: u64,
    /// The part which went through ssh. The rest went over QUIC.
    pub bytes_sent_over_ssh: u64,
    /// What carried most of it or, if there was none, the jobs. `None` if the partner was never reached.
    pub transport: Option<Transport>,
    /// The chunks in `files`.
    pub chunks: u64,
    /// Chunks that the receiver had to ask for, or that were sent twice.
    pub chunks_resent: u64,
    /// Sources whose name was taken, and that were left out as asked.
    pub skipped: u64,
    /// Sources that were not delivered, or could not be removed.
    pub failed: u64,
    /// For `eoj sync`: the entries that needed no job. Not part of the stable interface.
    #[doc(hidden)]
    pub up_to_date: u64,
    /// For `eoj sync`: what has been deleted at the receiver. Not part of the stable interface.
    #[doc(hidden)]
    pub deleted: u64,
    /// What held it back, if it ran for long enough to tell.
    pub bottleneck: Option<crate::Bottleneck>,
    /// From start to end.
    pub elapsed: Duration,
}
