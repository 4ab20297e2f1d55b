//! The rules for when a file is finished, which a watched folder and a mailbox share.

use std::time::Duration;

use eoj_disk::names::strip_ending;
use eoj_disk::source::{SourcePath, Version};
use eoj_disk::{Use, system};

/// How long a file must go unchanged, unless a setting says otherwise.
pub const SETTLE: Duration = Duration::from_secs(5);
/// The same, where there is no telling whether it is open.
pub const SETTLE_WHEN_OPAQUE: Duration = Duration::from_secs(60);

/// A program writes such a file, and renames it when it is done.
const UNFINISHED_ENDINGS: [&str; 6] = [".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload"];
const EDITOR_ENDINGS: [&str; 2] = [".swp", "~"];
const SYSTEM_NAMES: [&str; 2] = ["Thumbs.db", "desktop.ini"];

/// A download and its empty file are made together. One that was last touched this long before is a leftover.
const LEFTOVER_AGE: Duration = Duration::from_secs(60);
/// One that has been still for this long is given up on.
const LONGEST_PAUSE: Duration = Duration::from_secs(24 * 60 * 60);

/// Whether a file of this name is never to be sent.
pub fn is_temporary(name: &[u8]) -> bool {
    name.starts_with(b"~$")
        || UNFINISHED_ENDINGS.iter().chain(&EDITOR_ENDINGS).any(|ending| strip_ending(name, ending).is_some())
        || SYSTEM_NAMES.iter().any(|system| name.eq_ignore_ascii_case(system.as_bytes()))
}

/// For the name of a file that is still being written, the rest of that name.
pub fn strip_unfinished_ending(name: &[u8]) -> Option<&[u8]> {
    UNFINISHED_ENDINGS.iter().find_map(|ending| strip_ending(name, ending))
}

pub fn before_first_dot(name: &[u8]) -> &[u8] {
    name.split(|&byte| byte == b'.').next().unwrap_or(name)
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
pub fn is_bound_for(unfinished: &[u8], name: &[u8]) -> bool {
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
