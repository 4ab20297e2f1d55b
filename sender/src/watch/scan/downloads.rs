//! A browser or a copy tool may put an empty file under the final name, write to another, and rename that over it.

use std::path::{Path, PathBuf};

use eoj_disk::Error;
use eoj_disk::source::Version;
use eoj_ledger::{Scratch, ScratchMap};

use super::keys::{index_key, index_prefix, name_of, split_index_key};
use crate::source::readiness::{before_first_dot, is_bound_for, is_under_way, strip_unfinished_ending};
use crate::watch::rules::Rules;

/// The paths of the unfinished files that have been seen. Some may have gone since.
pub struct Downloads(ScratchMap<()>);

impl Downloads {
    pub fn new(scratch: &Scratch) -> Result<Self, Error> {
        scratch.map("downloads").map(Self)
    }

    pub fn clear(&self) -> Result<(), Error> {
        self.0.clear()
    }

    /// Takes any path, and keeps only those of unfinished files.
    pub fn see(&self, path: &Path) -> Result<(), Error> {
        match strip_unfinished_ending(name_of(path)) {
            Some(rest) => self.0.insert(&index_key(path, before_first_dot(rest)), &()),
            None => Ok(()),
        }
    }

    /// The one that is going to take the place of the `empty` file at `path`.
    pub fn under_way(&self, rules: &Rules, path: &Path, empty: Version) -> Result<Option<PathBuf>, Error> {
        let prefix = index_prefix(path.parent().unwrap_or(path), before_first_dot(name_of(path)));
        for entry in self.0.entries_with_prefix(&prefix) {
            let (key, ()) = entry?;
            let (_, download) = split_index_key(&key);
            if is_bound_for(name_of(download), name_of(path)) && is_under_way(&rules.source(download), empty) {
                return Ok(Some(download.into()));
            }
        }
        Ok(None)
    }
}
