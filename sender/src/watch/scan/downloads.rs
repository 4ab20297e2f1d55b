//! A browser or a copy tool may put an empty file under the final name, write to another, and rename that over it.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use eoj_disk::source::{SourcePath, Use, Version};
use eoj_disk::system;

use crate::watch::rules::strip_unfinished_ending;

/// A download and its empty file are made together. One that was last touched this long before is a leftover.
const LEFTOVER_AGE: Duration = Duration::from_secs(60);
/// One that has been still for this long is given up on.
const LONGEST_PAUSE: Duration = Duration::from_secs(24 * 60 * 60);

/// The names of the unfinished files that have been seen, by folder. Some may have gone since.
#[derive(Default)]
pub struct Downloads(HashMap<PathBuf, HashSet<OsString>>);

impl Downloads {
    /// Takes any path, and keeps only those of unfinished files.
    pub fn see(&mut self, path: &Path) {
        if let Some((folder, name)) = path.parent().zip(path.file_name())
            && strip_unfinished_ending(name.as_encoded_bytes()).is_some()
        {
            self.0.entry(folder.into()).or_default().insert(name.into());
        }
    }

    /// Those that may be going to take the place of `path`.
    pub fn bound_for(&self, path: &Path) -> impl Iterator<Item = PathBuf> {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        let beside = path.parent().and_then(|folder| self.0.get(folder)).into_iter().flatten();
        beside.filter(move |other| is_bound_for(other.as_encoded_bytes(), name)).map(|other| path.with_file_name(other))
    }
}

/// One that is closed may only be paused.
pub fn is_under_way(download: &SourcePath, empty: Version) -> bool {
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
    let (stem, extension) = name.split_at(name.iter().position(|&byte| byte == b'.').unwrap_or(name.len()));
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
