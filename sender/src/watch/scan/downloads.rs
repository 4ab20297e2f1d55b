//! A browser or a copy tool may put an empty file under the final name, write to another, and rename that over it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use eoj_disk::source::{SourcePath, Version};
use eoj_disk::{Error, Use, system};
use eoj_ledger::{Scratch, ScratchMap};

use super::keys::{index_key, index_prefix, name_of, split_index_key};
use crate::watch::rules::{Rules, strip_unfinished_ending};

/// A download and its empty file are made together. One that was last touched this long before is a leftover.
const LEFTOVER_AGE: Duration = Duration::from_secs(60);
/// One that has been still for this long is given up on.
const LONGEST_PAUSE: Duration = Duration::from_secs(24 * 60 * 60);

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

fn before_first_dot(name: &[u8]) -> &[u8] {
    name.split(|&byte| byte == b'.').next().unwrap_or(name)
}

/// One that is closed may only be paused.
fn is_under_way(download: &SourcePath, empty: Version) -> bool {
    let Ok(stat) = download.stat() else { return false };
    let is_leftover =
        empty.changed.since(stat.changed) > LEFTOVER_AGE || system::now().since(stat.changed) > LONGEST_PAUSE;
    match download.writers() {
        Use::Open => true,
        Use::Unknown => !is_leftover,
        Use::Free => !is_leftover && stat.size > 0,
    }
}

/// `a.pdf.part`, and Firefox's `a.Xy12abCd.pdf.part`, are for `a.pdf`.
fn is_bound_for(unfinished: &[u8], name: &[u8]) -> bool {
    let Some(rest) = strip_unfinished_ending(unfinished) else { return false };
    const RANDOM_LETTERS: usize = 8;
    let (stem, extension) = name.split_at(before_first_dot(name).len());
    let between = rest.strip_prefix(stem).and_then(|rest| rest.strip_suffix(extension));
    matches!(between, Some([])) || matches!(between, Some([b'.', letters @ ..]) if letters.len() == RANDOM_LETTERS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_download_is_bound_only_for_its_own_name() {
        let is_for = |unfinished: &str, name: &str| is_bound_for(unfinished.as_bytes(), name.as_bytes());
        assert!(is_for("a.pdf.part", "a.pdf") && is_for("a.pdf.CRDOWNLOAD", "a.pdf") && is_for("a.tmp", "a"));
        assert!(is_for("a.Xy12abCd.pdf.part", "a.pdf") && is_for("a.Xy12abCd.tar.gz.part", "a.tar.gz"));
        assert!(!is_for("a.xml.part", "a.pdf") && !is_for("ab.pdf.part", "a.pdf") && !is_for("a.pdf.bak", "a.pdf"));
        assert!(!is_for("a.old.csv.tmp", "a.csv") && !is_for("a.csv.tmp", "a") && is_for("a.Xy12abCd.part", "a"));
    }
}
