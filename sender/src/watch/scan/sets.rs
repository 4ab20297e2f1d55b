//! Sorts fresh files into the sets that travel together.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use eoj_disk::Kind;
use eoj_disk::names::strip_ending;
use eoj_protocol::types::Printable;

use super::inventory::Inventory;
use super::signals;
use crate::watch::Order;
use crate::watch::rules::Rules;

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

/// In the order in which they are to be queued.
pub fn gather(rules: &Rules, inventory: &Inventory) -> Vec<Set> {
    let (mut files, mut sets) = (Vec::new(), Vec::new());
    for (path, fresh) in &inventory.fresh {
        match fresh.kind {
            Kind::File => files.push(path.as_path()),
            kind => {
                sets.push(Set::waiting(path, format!("it is {kind}, and only files are sent from a watched folder")))
            }
        }
    }
    if rules.has_signals() {
        sets.extend(signals::pair(rules, inventory, &files));
    } else if rules.settings.group.is_empty() {
        sets.extend(files.into_iter().map(|path| Set { work: vec![path.into()], ..Set::default() }));
    } else {
        sets.extend(group(&rules.settings.group, &files));
    }
    let completed =
        |set: &Set| set.paths().filter_map(|path| inventory.fresh.get(path)).map(|fresh| fresh.version.modified).max();
    let age = |set: &Set| completed(set).filter(|_| rules.settings.order == Order::Oldest);
    sets.sort_by_cached_key(|set| (age(set), set.first().as_os_str().to_owned()));
    sets
}

/// For matching names as Windows would. A name that is not UTF-8 keeps the case of all but ASCII.
pub fn fold_case(name: &[u8]) -> Vec<u8> {
    str::from_utf8(name).map_or_else(|_| name.to_ascii_lowercase(), |name| name.to_lowercase().into())
}

fn group(endings: &[String], files: &[&Path]) -> Vec<Set> {
    let (mut stems, mut sets) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for &path in files {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        let splits = endings.iter().enumerate().filter_map(|(slot, ending)| Some((strip_ending(name, ending)?, slot)));
        match splits.min_by_key(|(stem, _)| stem.len()) {
            Some((stem, slot)) => stems.entry((path.parent(), fold_case(stem))).or_default().push((stem, slot, path)),
            None => {
                sets.push(Set::waiting(path, format!("its extension is not one of the group's: {}", endings.join(" "))))
            }
        }
    }
    for mut alike in stems.into_values() {
        alike.sort();
        // Where two files want one place, only the exact stem can say which belong together.
        let is_plain = (1..alike.len()).all(|index| alike[..index].iter().all(|earlier| earlier.1 != alike[index].1));
        sets.extend(alike.chunk_by(|a, b| is_plain || a.0 == b.0).map(|members| set_of(endings, members)));
    }
    sets
}

fn set_of(endings: &[String], members: &[(&[u8], usize, &Path)]) -> Set {
    let mut members = members.to_vec();
    members.sort_by_key(|member| member.1);
    let absent = (0..endings.len()).filter(|slot| members.iter().all(|member| member.1 != *slot));
    let absent: Vec<_> = absent.map(|slot| format!("{}{}", Printable(members[0].0), endings[slot])).collect();
    let lacks = match absent.is_empty() {
        true => {
            (members.len() > endings.len()).then(|| "two of its group's names differ only in case; remove one".into())
        }
        false => Some(format!("it waits for {}", absent.join(" and "))),
    };
    Set { work: members.iter().map(|member| member.2.into()).collect(), signal: None, lacks }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups(names: &[&str]) -> Vec<String> {
        let files: Vec<_> = names.iter().map(Path::new).collect();
        let describe =
            |set: Set| format!("{:?} {}", set.work, set.lacks.unwrap_or_default()).replace('"', "").trim().to_owned();
        group(&[".pdf".into(), ".xml".into()], &files).into_iter().map(describe).collect()
    }

    #[test]
    fn groups_by_stem_and_folder_in_any_case() {
        assert_eq!(groups(&["ÅS.1.xml", "ås.1.PDF"]), ["[ås.1.PDF, ÅS.1.xml]"]);
        assert_eq!(groups(&["a/s.xml", "b/s.pdf"]), ["[a/s.xml] it waits for s.pdf", "[b/s.pdf] it waits for s.xml"]);
        assert_eq!(groups(&["S.pdf", "s.pdf", "s.xml"]), ["[S.pdf] it waits for S.xml", "[s.pdf, s.xml]"]);
        assert!(groups(&["s.PDF", "s.pdf", "s.xml"])[0].contains("only in case"));
    }
}
