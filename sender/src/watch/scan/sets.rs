//! The files that travel together.

use std::path::{Path, PathBuf};

use eoj_disk::names::strip_ending;
use eoj_protocol::types::Printable;

use super::keys::name_of;

/// A job to be. It has at least one path.
#[derive(Debug, Default)]
pub struct Set {
    pub work: Vec<PathBuf>,
    pub signal: Option<PathBuf>,
    /// What it waits for, other than time.
    pub lacks: Option<String>,
}

impl Set {
    pub fn waiting(path: &Path, lacks: impl ToString) -> Self {
        Self { work: vec![path.into()], signal: None, lacks: Some(lacks.to_string()) }
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.work.iter().chain(&self.signal)
    }

    /// The one that it is known and sorted by.
    pub fn first(&self) -> &Path {
        self.signal.as_ref().or(self.work.first()).map_or(Path::new(""), PathBuf::as_path)
    }
}

/// For matching names as Windows would. A name that is not UTF-8 keeps the case of all but ASCII.
pub fn fold_case(name: &[u8]) -> Vec<u8> {
    str::from_utf8(name).map_or_else(|_| name.to_ascii_lowercase(), |name| name.to_lowercase().into())
}

/// Its stem, and which of the endings it has.
pub fn split_ending<'a>(endings: &[String], path: &'a Path) -> Option<(&'a [u8], usize)> {
    let splits =
        endings.iter().enumerate().filter_map(|(slot, ending)| Some((strip_ending(name_of(path), ending)?, slot)));
    splits.min_by_key(|(stem, _)| stem.len())
}

/// For the files of one folder whose stems differ in case at most.
pub fn group(endings: &[String], files: &[PathBuf]) -> Vec<Set> {
    let split = |path| split_ending(endings, path).map(|(stem, slot)| (stem, slot, path));
    let mut alike: Vec<_> = files.iter().map(PathBuf::as_path).filter_map(split).collect();
    alike.sort();
    // Where two files want one place, only the exact stem can say which belong together.
    let is_plain = (1..alike.len()).all(|index| alike[..index].iter().all(|earlier| earlier.1 != alike[index].1));
    alike.chunk_by(|a, b| is_plain || a.0 == b.0).map(|files| set_of(endings, files)).collect()
}

fn set_of(endings: &[String], files: &[(&[u8], usize, &Path)]) -> Set {
    let mut files = files.to_vec();
    files.sort_by_key(|file| file.1);
    let absent = (0..endings.len()).filter(|slot| files.iter().all(|file| file.1 != *slot));
    let absent: Vec<_> = absent.map(|slot| format!("{}{}", Printable(files[0].0), endings[slot])).collect();
    let lacks = if absent.is_empty() {
        (files.len() > endings.len()).then(|| "two of its group's names differ only in case; remove one".into())
    } else {
        Some(format!("it waits for {}", absent.join(" and ")))
    };
    Set { work: files.iter().map(|file| file.2.into()).collect(), signal: None, lacks }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups(names: &[&str]) -> Vec<String> {
        let files: Vec<_> = names.iter().map(PathBuf::from).collect();
        let describe =
            |set: Set| format!("{:?} {}", set.work, set.lacks.unwrap_or_default()).replace('"', "").trim().to_owned();
        group(&[".pdf".into(), ".xml".into()], &files).into_iter().map(describe).collect()
    }

    #[test]
    fn groups_by_stem_in_any_case() {
        assert_eq!(groups(&["ÅS.1.xml", "ås.1.PDF"]), ["[ås.1.PDF, ÅS.1.xml]"]);
        assert_eq!(groups(&["a/s.xml"]), ["[a/s.xml] it waits for s.pdf"]);
        assert_eq!(groups(&["S.pdf", "s.pdf", "s.xml"]), ["[S.pdf] it waits for S.xml", "[s.pdf, s.xml]"]);
        assert!(groups(&["s.PDF", "s.pdf", "s.xml"])[0].contains("only in case"));
    }
}
