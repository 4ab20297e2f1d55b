//! The messages of a *line*: a connection that a receiving host dials, to ask for files or to stand by for them.
//!
//! No job travels on it. The sending host asks there for each connection that it wants, and the caller dials that too.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::tree_options::{Change, TreeOptions};
use crate::chunk::ChunkSize;
use crate::codec::{Extensible, at_most, encode};
use crate::limits::MAX_PATH;
use crate::offer::OnConflict;
use crate::types::{CallId, Hash, JobId, Metadata, RelativePath, Timestamp, Transport, random_bytes};

/// The caller's first message, in place of a hello.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    /// It takes whatever a watcher has for it.
    Standby,
    /// A [`FileRequest`] follows.
    Request(CallId),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileRequest {
    /// As they were typed, with any patterns.
    #[serde(deserialize_with = "at_most::<_, _, { FileRequest::MOST_PATHS }>")]
    pub paths: Vec<ByteBuf>,
    pub selection: Selection,
    pub action: RequestAction,
}

/// Which of the things under the paths are wanted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    #[serde(deserialize_with = "at_most::<_, _, { FileRequest::MOST_PATTERNS }>")]
    pub include: Vec<String>,
    #[serde(deserialize_with = "at_most::<_, _, { FileRequest::MOST_PATTERNS }>")]
    pub exclude: Vec<String>,
    pub list: Option<PathList>,
}

/// The only paths that are wanted, under one folder.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathList {
    #[serde(deserialize_with = "at_most::<_, _, { FileRequest::MOST_LISTED }>")]
    pub paths: Vec<RelativePath>,
    /// Whether a folder among them stands for all that is in it.
    pub is_recursive: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum RequestAction {
    List { is_recursive: bool },
    Get(Get),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Get {
    /// Stands for the folder that the files go to, of which the sender learns nothing else.
    pub target: Hash,
    pub on_conflict: OnConflict,
    pub meta: Metadata,
    pub remove_sources: bool,
    pub is_dry_run: bool,
    /// Whether the sender is to compare first, and offer only what differs.
    pub is_sync: bool,
    pub tree: TreeOptions,
    pub sending: SendSettings,
}

/// How the caller would have the files sent. `None` leaves one to the sender.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SendSettings {
    pub transport: Option<Transport>,
    pub congestion: CongestionChoice,
    pub compress: Option<bool>,
    pub chunk_size: Option<ChunkSize>,
    pub connections: u16,
    pub streams: Option<u32>,
    pub retry_seconds: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CongestionChoice {
    #[default]
    Eoj,
    Cubic,
    Background,
}

/// Asks the caller to dial one more connection, on which it is the receiver.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallBack {
    pub ticket: Ticket,
    pub transport: Transport,
}

/// Tells which request a connection answers. It is no secret, since the caller must prove its key too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ticket(pub [u8; 8]);

/// What only the sender knows of a get, for the caller to show. A `source` is a path as the caller would type it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Note {
    Progress { bytes: u64 },
    Listed { source: ByteBuf, path: RelativePath, size: Option<u64> },
    Skipped { source: ByteBuf },
    Failed { source: ByteBuf, reason: String },
    Removed { source: ByteBuf },
    Pending { source: ByteBuf, reason: String },
    Retrying { reason: String },
    Warning { message: String },
    Accepted { job: JobId, source: ByteBuf, entries: u32, bytes: u64, chunks: u32, held: u32 },
    Waiting { job: JobId },
    EndOfJob { job: JobId, chunks: u32 },
    Missing { job: JobId, have: u32, total: u32, resending: u32, corrupt: bool },
    Differs { source: ByteBuf, path: RelativePath, size: Option<u64>, change: Change },
}

/// The next entries of a listing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListPage {
    #[serde(deserialize_with = "at_most::<_, _, { ListPage::MOST_ENTRIES }>")]
    pub entries: Vec<ListEntry>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListEntry {
    /// Under the folder that is listed.
    pub path: RelativePath,
    pub kind: ListKind,
    pub mode: u16,
    pub modified: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ListKind {
    File { size: u64 },
    Folder,
    Link { target: ByteBuf },
    Other,
}

/// The last message of a line, also in place of a welcome.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finished {
    pub failure: Option<FarFailure>,
    /// For a get that began.
    pub totals: Option<Totals>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FarFailure {
    pub kind: FailureKind,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureKind {
    NotDelivered,
    /// The request, or a setting, needs a person.
    Config,
    Temporary,
    NotTrusted,
}

/// The sender's summary.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub files: u64,
    pub folders: u64,
    pub links: u64,
    pub unchanged: u64,
    pub bytes: u64,
    pub bytes_sent: u64,
    pub bytes_sent_over_tcp: u64,
    pub bytes_sent_over_ssh: u64,
    pub transport: Option<Transport>,
    pub chunks: u64,
    pub chunks_resent: u64,
    pub skipped: u64,
    pub failed: u64,
    pub up_to_date: u64,
    pub deleted: u64,
    /// By its number in `docs/protocol.md`.
    pub bottleneck: Option<u8>,
}

impl FileRequest {
    pub const MAX_BYTES: usize = 8 << 20;
    pub const MOST_PATHS: usize = 4096;
    pub const MOST_PATTERNS: usize = 4096;
    pub const MOST_LISTED: usize = 200_000;
    /// A pattern takes far more memory than its text.
    pub const PATTERN_BYTES: usize = 64 << 10;

    /// `None` for a listing.
    pub fn get(&self) -> Option<&Get> {
        match &self.action {
            RequestAction::Get(get) => Some(get),
            RequestAction::List { .. } => None,
        }
    }

    /// Whether the sender needs more of the caller than its line.
    pub fn needs_receiver(&self) -> bool {
        self.get().is_some_and(|get| !get.is_dry_run || get.is_sync)
    }

    /// Names the limit that it is over, if any.
    pub fn excess(&self) -> Option<String> {
        let Selection { include, exclude, list } = &self.selection;
        let lengths = || include.iter().chain(exclude).map(String::len);
        if self.paths.len() > Self::MOST_PATHS {
            Some(format!("one request takes at most {} paths; list more with --files-from", Self::MOST_PATHS))
        } else if lengths().count() > Self::MOST_PATTERNS || lengths().sum::<usize>() > Self::PATTERN_BYTES {
            Some(format!(
                "one request takes at most {} patterns, of {} KiB together",
                Self::MOST_PATTERNS,
                Self::PATTERN_BYTES >> 10
            ))
        } else if lengths().any(|length| length > MAX_PATH) {
            Some(format!("one request takes at most {MAX_PATH} bytes in a pattern"))
        } else if list.as_ref().is_some_and(|list| list.paths.len() > Self::MOST_LISTED) {
            Some(format!("one request takes at most {} listed paths; split the list", Self::MOST_LISTED))
        } else if encode(self).len() > Self::MAX_BYTES {
            Some(format!("one request takes at most {} MiB of paths; split the list", Self::MAX_BYTES >> 20))
        } else {
            None
        }
    }
}

impl Note {
    /// Whether it tells what became of a file. The others only show how things go, and may be left out.
    pub fn is_outcome(&self) -> bool {
        matches!(
            self,
            Self::Listed { .. }
                | Self::Differs { .. }
                | Self::Skipped { .. }
                | Self::Failed { .. }
                | Self::Removed { .. }
                | Self::Pending { .. }
        )
    }
}

impl ListPage {
    pub const MOST_ENTRIES: usize = 1024;
}

impl Ticket {
    pub fn generate() -> Self {
        Self(random_bytes())
    }
}

impl FarFailure {
    /// Keeps its message within the frame.
    const MAX_TEXT: usize = 8000;

    pub fn new(kind: FailureKind, text: impl ToString) -> Self {
        let mut text = text.to_string();
        text.truncate(text.floor_char_boundary(Self::MAX_TEXT));
        Self { kind, text }
    }
}

impl From<FarFailure> for Finished {
    fn from(failure: FarFailure) -> Self {
        Self { failure: Some(failure), totals: None }
    }
}

// These have no extension yet.
impl Extensible for Call {}
impl Extensible for Box<FileRequest> {}
impl Extensible for CallBack {}
impl Extensible for Note {}
impl Extensible for ListPage {}
impl Extensible for Finished {}
