//! Finds the work files that each signal names.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use eoj_disk::names::{stem_and_extension, strip_ending};
use eoj_disk::source::SourcePath;
use eoj_disk::text::{name_list, xml};
use eoj_protocol::types::{Printable, native_name};

use super::inventory::Inventory;
use super::sets::{Set, fold_case};
use crate::source::unreadable;
use crate::watch::rules::{Role, Rules};

const LARGEST_SIGNAL_MIB: u64 = 4;

/// Fresh work files, by their folder and a part of their name in one case.
type Index<'a> = HashMap<(&'a Path, Vec<u8>), Vec<&'a Path>>;

struct Pairing<'a> {
    rules: &'a Rules,
    inventory: &'a Inventory<'a>,
    by_name: Index<'a>,
    by_stem: Index<'a>,
}

/// A set for each signal, and one for each work file that has none.
pub fn pair(rules: &Rules, inventory: &Inventory, files: &[&Path]) -> Vec<Set> {
    let (signals, mut work): (Vec<&Path>, Vec<&Path>) =
        files.iter().partition(|&&path| inventory.fresh[path].role == Role::Signal);
    let mut pairing = Pairing { rules, inventory, by_name: Index::new(), by_stem: Index::new() };
    for &path in work.iter().filter(|_| !signals.is_empty()) {
        let (folder, name) = (path.parent().unwrap_or(path), name_of(path));
        pairing.by_name.entry((folder, fold_case(name))).or_default().push(path);
        pairing.by_stem.entry((folder, fold_case(stem_and_extension(name).0))).or_default().push(path);
    }
    let mut sets: Vec<_> = signals.into_iter().map(|signal| pairing.set_for(signal)).collect();
    let named: HashSet<_> = sets.iter().flat_map(|set| &set.work).map(PathBuf::as_path).collect();
    work.retain(|path| !named.contains(path));
    sets.extend(work.into_iter().map(|path| Set::waiting(path, "it waits for a new signal")));
    sets
}

impl Pairing<'_> {
    /// What is in a signal counts if it names any file that is there. Otherwise it may be just a word or a time.
    fn set_for(&self, signal: &Path) -> Set {
        let set = |work, lacks| Set { work, signal: Some(signal.into()), lacks };
        let listed = match self.inventory.fresh[signal].listed.get_or_init(|| read(&self.rules.source(signal))) {
            Ok(listed) => listed,
            Err(why) => return set(Vec::new(), Some(why.clone())),
        };
        let top = &self.rules.settings.path;
        let folder = self
            .rules
            .locate(signal)
            .and_then(|(_, rest)| rest.parent())
            .map_or(top.clone(), |rest| top.iter().chain(rest).collect());
        let (mut work, mut absent, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for name in listed {
            match self.find_listed(&folder, name) {
                Some(path) => work.extend(seen.insert(path.clone()).then_some(path)),
                None => absent.push(name),
            }
        }
        if work.is_empty() {
            work = self.find_by_own_name(&folder, name_of(signal));
            absent.retain(|_| work.is_empty());
        }
        let lacks = match &absent[..] {
            [] if work.iter().any(|path| self.inventory.fresh.contains_key(path)) => None,
            [] if work.is_empty() => Some("it waits for a new work file of its name".into()),
            [] => Some("it waits for new work files: those that it names have been sent".into()),
            [first, rest @ ..] => {
                let first: String = first.chars().take(300).collect();
                let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
                Some(format!("it waits for {}{more}", Printable::text(&first)))
            }
        };
        set(work, lacks)
    }

    fn find_listed(&self, folder: &Path, name: &str) -> Option<PathBuf> {
        let slashed = name.replace('\\', "/");
        // A full path may be as the program that wrote it sees it, on another host.
        let is_full = slashed.starts_with('/') || slashed.get(1..3) == Some(":/");
        let last = slashed.rsplit('/').next().filter(|_| is_full);
        let mut tries =
            [name, &slashed].into_iter().chain(last).map(|name| folder.join(name).components().collect::<PathBuf>());
        tries.find_map(|path| {
            if self.inventory.has_work(&path) { Some(path) } else { self.only(path.parent()?, name_of(&path)) }
        })
    }

    /// `a.csv` is named by `a.csv`, `a.csv.sig` and `a.sig`. The last names every file of that stem.
    fn find_by_own_name(&self, folder: &Path, name: &[u8]) -> Vec<PathBuf> {
        let ending = self.rules.settings.signal_extension.as_ref();
        let bare = ending.and_then(|ending| strip_ending(name, ending)).unwrap_or(stem_and_extension(name).0);
        let exact = [name, bare].into_iter().find_map(|name| self.only(folder, name));
        let mut found: Vec<_> = match exact {
            Some(path) => vec![path],
            None => {
                self.by_stem.get(&(folder, fold_case(bare))).into_iter().flatten().map(|&path| path.into()).collect()
            }
        };
        found.sort();
        found
    }

    /// The fresh file with this very name, or the only one that has it in another case.
    fn only(&self, folder: &Path, name: &[u8]) -> Option<PathBuf> {
        let (alike, exact) = (self.by_name.get(&(folder, fold_case(name)))?, folder.join(native_name(name)));
        if alike.contains(&&*exact) { Some(exact) } else { (alike.len() == 1).then(|| alike[0].into()) }
    }
}

fn read(signal: &SourcePath) -> Result<Vec<String>, String> {
    let bytes = signal.open().and_then(|file| file.read_whole(LARGEST_SIGNAL_MIB)).map_err(|why| unreadable(&why))?;
    let names = if xml::is_xml(&bytes) {
        "WorkFileName".parse().and_then(|element| xml::select(&bytes, &element))
    } else {
        name_list(&bytes)
    };
    Ok(names.map_err(|why| why.0)?.into_iter().filter(|name| !name.is_empty()).collect())
}

fn name_of(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_encoded_bytes()
}
