//! The records of format 1, as release 1 encoded them with bincode. Nothing here may change.
//!
//! Each of today's records starts with the same fields, so one is upgraded by encoding it again.

use eoj_protocol::types::{Hash, JobId, LedgerId, Metadata, PartnerName, PublicKey, QueueId, RelativePath, Timestamp};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// Derives what a record needs for each type in it.
macro_rules! records {
    ($($item:item)*) => {
        $(#[derive(Serialize, Deserialize)] $item)*
    };
}

records! {
    pub struct Sealed { offer: Offer, sources: Vec<Source>, pub manifest: Signed, ledger: LedgerId }
    struct Offer {
        job: JobId, place: Option<Place>, is_head: bool, folder: RelativePath, chunk_exponent: u8,
        on_conflict: OnConflict, all_or_none: bool, meta: Metadata, entries: Vec<Entry>,
    }
    struct Place { queue: QueueId, number: u32 }
    enum OnConflict { Fail, Overwrite, Rename, Skip }
    struct Entry { path: RelativePath, kind: EntryKind, mode: u16, modified: Timestamp, source: Option<(u64, Timestamp)> }
    enum EntryKind { File { size: u64, stored: u64 }, Stream, Folder, Link(ByteBuf) }
    struct Source { path: ByteBuf, is_named: bool, version: Version }
    struct Version { inode: u64, size: u64, modified: Timestamp, changed: Timestamp }
    pub struct Signed { pub statement: ByteBuf, signature: ByteBuf }
    /// How a manifest's statement starts.
    pub struct ManifestStart { job: JobId, sender: PublicKey, pub receiver: PublicKey }

    pub struct QueuedJob { members: Vec<QueuedFile>, is_spent: bool, is_called_off: bool }
    struct QueuedFile { path: ByteBuf, at: ByteBuf, version: Version, is_signal: bool }
    pub struct Taken { version: Version, hash: Option<Hash> }

    pub struct Intent {
        pub partner: PartnerName, job: JobId, place: Option<Place>, folder: RelativePath, landing: Landing,
        marker: [u8; 16], manifest: Signed, steps: Vec<Step>,
    }
    struct Landing { top: ByteBuf, base: RelativePath, rest: RelativePath }
    struct Step { path: RelativePath, action: Action, outcome: Outcome }
    enum Action {
        None,
        Move { partial: Hash, replace: bool, has_record: bool, mark: FileId },
        MakeFolder { mode: u16, modified: Timestamp },
    }
    enum Outcome { Published, Renamed(ByteBuf), Unchanged, Skipped, Refused(Refusal), Withdrawn }
    struct Refusal { code: u16, retry: bool, text: String }
    pub struct FileId { inode: u64, born: Option<Timestamp>, size: u64, modified: Timestamp }
    pub struct Scope { pub partner: PartnerName, pub folder: RelativePath }

    pub struct FollowUp { folder: RelativePath, landing: Landing, files: Vec<RelativePath>, may_replace: bool, notice: Notice }
    pub struct Notice {
        job: JobId, sender: PartnerName, receiver: PartnerName, time: Timestamp, status: Status, reason: String,
        meta: Metadata, files: Vec<NoticeFile>, forward: Option<Forward>,
    }
    enum Status { Delivered, Partial, Held, Superseded, Incomplete, NotRemoved, ForwardFailed }
    struct NoticeFile { path: ByteBuf, size: u64, hash: Option<Hash> }
    enum Forward { Done(Vec<String>), Failed(String), Cancelled(String) }

    pub struct ChunkJob { papers: Vec<Known>, chunks: Vec<Option<Known>>, next: Next }
    struct Known { path: RelativePath, version: Version }
    enum Next { Publish(Joined), Rename { ending: String }, PutAway(RelativePath) }
    struct Joined { into: ByteBuf, name: RelativePath, size: u64, hash: Hash, replace: bool, unchanged: bool }
}
