//! A queued job and its files.

use std::path::PathBuf;

use eoj_agent::steps::notice::NoticeFile;
use eoj_disk::source::{FolderCache, Version, if_reachable};
use eoj_disk::{Context, path_bytes};
use eoj_ledger::{Queued, SeenFile};
use eoj_protocol::types::Printable;
use serde::{Deserialize, Serialize};

use super::rules::Rules;
use super::seen::SeenUpdate;

pub type Row = Queued<QueuedJob>;

/// It is kept in the ledger as a record.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct QueuedJob {
    /// The files to send, in order, and last any signal.
    pub files: Vec<QueuedFile>,
    /// The receiver has a receipt under this job's id, so what is left needs a new one.
    pub needs_new_id: bool,
    /// It was cancelled after it was sealed, so the receiver must say whether it has published it.
    pub cancel_pending: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct QueuedFile {
    /// Where it was found.
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    /// Where it is, which is elsewhere once it is claimed.
    #[serde(with = "path_bytes")]
    pub at: PathBuf,
    pub version: Version,
    pub is_signal: bool,
}

impl QueuedJob {
    pub fn work(&self) -> impl Iterator<Item = &QueuedFile> {
        self.files.iter().filter(|file| !file.is_signal)
    }

    pub fn sources(&self) -> Vec<PathBuf> {
        self.work().map(|file| file.path.clone()).collect()
    }

    pub fn files(&self) -> Vec<NoticeFile> {
        self.work().map(|file| NoticeFile { path: file.path.clone(), size: file.version.size, hash: None }).collect()
    }
}

impl QueuedFile {
    pub fn is_claimed(&self) -> bool {
        self.at != self.path
    }

    pub fn seen_update(&self, new: Option<SeenFile>) -> SeenUpdate {
        SeenUpdate { path: self.path.clone(), old: self.version, new }
    }

    /// `None` if it is still the version that was queued.
    pub fn superseded(&self, rules: &Rules, folders: &mut FolderCache) -> Result<Option<Dropped>, eoj_disk::Error> {
        let outcome = match if_reachable(folders.stat(&rules.source(&self.at))).context("examine", || &self.at)? {
            Some(stat) if self.version.looks_like(stat) => return Ok(None),
            Some(_) => "overwritten",
            None => "removed",
        };
        Ok(Some(Dropped::Superseded(format!("{} was {outcome} before it was sent", Printable::path(&self.path)))))
    }
}

/// Why a job leaves the queue with no receipt.
pub enum Dropped {
    /// A writer opened a file as it was being claimed. It is as if the job had never been queued.
    NotReady,
    /// With the reason. Its files may be taken again, though its signal has counted.
    Superseded(String),
    /// Its files stay, and are not sent unless they change.
    Cancelled,
    Skipped,
}

impl Dropped {
    /// Whether the route is to remember this file, and so not queue it again.
    pub fn stays_seen(&self, file: &QueuedFile) -> bool {
        match self {
            Self::NotReady => false,
            Self::Superseded(_) => file.is_signal,
            Self::Cancelled | Self::Skipped => true,
        }
    }
}
