//! What an assembler is told, and what it tells.

use std::path::PathBuf;
use std::time::Duration;

use eoj_protocol::types::{Hash, RelativePath};

use crate::Error;
use crate::chunks::Location;
use crate::chunks::files::Files;
use crate::chunks::list::{HASHES_ENDING, LIST_ENDING};

pub const USUAL_DONE_FOLDER: &str = "done";

#[derive(Debug, Clone)]
pub struct Settings {
    pub from: Location,
    pub goal: Goal,
    pub done: Done,
    /// How long a file must go unchanged, where there are no hashes to show that it is whole.
    pub settle: Duration,
    pub recheck: Duration,
}

#[derive(Debug, Clone)]
pub enum Goal {
    /// With no `mode`, a file gets that of its first chunk.
    Join { into: PathBuf, on_conflict: Conflict, mode: Option<u16> },
    /// Adds this, which starts with a dot, to each chunk's name.
    Rename { ending: String },
}

/// What to do when other content has the file's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Conflict {
    Fail,
    Overwrite,
    Rename,
}

/// What becomes of a finished job's files.
#[derive(Debug, Clone)]
pub enum Done {
    /// `None` means `done`, in their own folder.
    Move(Option<PathBuf>),
    Delete,
}

/// `list` says where the job's list is, for people.
#[derive(Debug, Clone)]
pub enum Event {
    Incomplete {
        list: String,
        incomplete: Incomplete,
    },
    /// It needs a person. This comes once for each reason, though the job is looked at again.
    Refused {
        list: String,
        reason: String,
    },
    /// It may work the next time.
    Failed {
        list: String,
        reason: String,
    },
    Assembled {
        list: String,
        path: PathBuf,
        size: u64,
        hash: Hash,
        chunks: usize,
        unchanged: bool,
    },
    Renamed {
        list: String,
        chunks: usize,
    },
}

/// Which of a job's chunks cannot be used yet.
#[derive(Debug, Clone, Default)]
pub struct Incomplete {
    pub total: usize,
    pub missing: Vec<RelativePath>,
    /// Being written. This can name the list too.
    pub unsettled: Vec<RelativePath>,
    /// Not matching their hashes.
    pub damaged: Vec<RelativePath>,
    /// Renamed chunks of an earlier job, which have not been picked up.
    pub in_the_way: Vec<RelativePath>,
    pub found: usize,
}

/// The jobs that are left after a pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Scan {
    pub incomplete: usize,
    pub refused: usize,
    /// When all that are too new to judge will have had their time to settle.
    pub settles_in: Option<Duration>,
}

impl Settings {
    /// Those that we fill, if they lie in the folder of the chunks, by their paths under it.
    pub(super) fn own_folders(&self, files: &dyn Files) -> Result<Vec<PathBuf>, Error> {
        let mut folders = vec![files.homes()[0].join(USUAL_DONE_FOLDER)];
        if let Done::Move(Some(folder)) = &self.done {
            folders.push(files.locate(folder)?);
        }
        if let (Goal::Join { into, .. }, Location::Folder(_)) = (&self.goal, &self.from) {
            folders.push(files.locate(into)?);
        }
        Ok(folders.iter().filter_map(|folder| folder.strip_prefix(&files.homes()[0]).ok()).map(PathBuf::from).collect())
    }

    pub(super) fn check(&self, files: &dyn Files) -> Result<(), Error> {
        let fault = match &self.goal {
            _ if self.recheck.is_zero() => "the time between rechecks must be more than zero",
            Goal::Rename { ending }
                if [LIST_ENDING, HASHES_ENDING].iter().any(|own| ending.to_lowercase().ends_with(own)) =>
            {
                "a renamed chunk must not look like a list; pick another --chunk-ext"
            }
            Goal::Join { mode: Some(0o1000..), .. } => "the file mode must be at most 777",
            _ if self.own_folders(files)?.contains(&PathBuf::new()) => {
                "OUT and --done-dir must not be the folder of the chunks"
            }
            _ => return Ok(()),
        };
        Err(Error::config(fault))
    }
}
