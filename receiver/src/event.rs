use std::net::SocketAddr;
use std::path::PathBuf;

use crate::{Receipt, Transport};

/// What a [`Receiver`](crate::Receiver) reports. `partner` is a partner's name, and `job` a job's id.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Event {
    /// A host used an invite, and is now a partner.
    #[non_exhaustive]
    Joined { partner: String, address: SocketAddr },
    /// A host with this public key was turned away.
    #[non_exhaustive]
    TurnedAway { key: String, address: SocketAddr, reason: String },
    /// This receiver has a line to a partner that it calls, from the start or again.
    #[non_exhaustive]
    Called { partner: String, address: SocketAddr, transport: Transport },
    /// A partner has begun a speed test, whose data is not stored.
    #[non_exhaustive]
    SpeedTest { partner: String },
    /// A job was accepted. `name` is its first entry's path, and `held` the bytes that may be here already.
    #[non_exhaustive]
    Accepted { partner: String, job: String, name: PathBuf, entries: usize, bytes: u64, held: u64 },
    /// About once a second: how many of a job's bytes are here.
    #[non_exhaustive]
    Progress { job: String, bytes: u64 },
    /// Only `have` of the job's `total` chunks are here, and the rest were asked for.
    #[non_exhaustive]
    Missing { partner: String, job: String, have: u32, total: u32 },
    /// Chunks failed their hash, and were asked for again.
    #[non_exhaustive]
    Corrupt { partner: String, job: String, chunks: u32 },
    /// A job was published. The receipt's paths lie under `folder`.
    #[non_exhaustive]
    Published { folder: PathBuf, receipt: Receipt },
    /// For `eoj get`: a job that was published before has been given its receipt again. Not part of the stable interface.
    #[doc(hidden)]
    ReceiptRepeated,
    /// A job was refused, or just the entry at `path`. With `retry`, the sender will offer it again.
    #[non_exhaustive]
    Refused { partner: String, job: String, path: Option<PathBuf>, reason: String, retry: bool },
    /// A job ended with no receipt, because its sender left or cancelled it.
    #[non_exhaustive]
    Interrupted { partner: String, job: String, reason: String },
    /// A server has confirmed a job's files, or their zip, at these addresses.
    #[non_exhaustive]
    Forwarded { partner: String, job: String, addresses: Vec<String> },
    /// A file was removed, because its time was up.
    #[non_exhaustive]
    Expired { job: String, path: PathBuf },
    /// Something that the operator should know, though the receiver goes on.
    #[non_exhaustive]
    Warning { message: String },
}
