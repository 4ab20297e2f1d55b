//! Finds the work files that each signal names.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use eoj_disk::Links;
use eoj_disk::names::{stem_and_extension, strip_ending};
use eoj_disk::source::{SourcePath, Version, read_whole};
use eoj_disk::text::{name_list, xml};
use eoj_ledger::{Scratch, ScratchMap};
use eoj_protocol::types::{Printable, native_name};
use serde::{Deserialize, Serialize};

use super::inventory::{Fresh, Inventory};
use super::keys::{index_key, index_prefix, key_of, name_of, path_of, split_index_key};
use super::sets::{Set, fold_case};
use crate::Error;
use crate::source::unreadable;
use crate::watch::rules::Rules;

const LARGEST_SIGNAL_MIB: u64 = 4;

pub struct Pairer {
    /// Fresh work files, by their folder and a part of their name in one case.
    by_name: ScratchMap<()>,
    by_stem: ScratchMap<()>,
    /// Those that a signal names.
    named: ScratchMap<()>,
    /// By the signal's path, so that each is read only once.
    contents: ScratchMap<SignalContent>,
}

#[derive(Serialize, Deserialize)]
struct SignalContent {
    version: Version,
    /// The names in it, or why it cannot be read.
    listed: Result<Vec<String>, String>,
}

impl Pairer {
    pub fn new(scratch: &Scratch) -> Result<Self, eoj_disk::Error> {
        Ok(Self {
            by_name: scratch.map("work_by_name")?,
            by_stem: scratch.map("work_by_stem")?,
            named: scratch.map("named")?,
            contents: scratch.map_of_large_values("signals")?,
        })
    }

    /// Gives `add` a set for each signal, and one for each work file that has none.
    pub fn pair(
        &self,
        rules: &Rules,
        inventory: &Inventory,
        add: impl Fn(Set) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let files = |is_signal| {
            let is_other = move |(_, fresh): &(_, Fresh)| fresh.other_kind.is_some() || fresh.is_signal != is_signal;
            inventory.all_fresh().filter(move |entry| !entry.as_ref().is_ok_and(is_other))
        };
        for map in [&self.by_name, &self.by_stem, &self.named] {
            map.clear().map_err(Error::storage)?;
        }
        if files(true).next().is_some() {
            for entry in files(false) {
                self.index(&entry?.0).map_err(Error::storage)?;
            }
        }
        self.forget_what_is_not_fresh(inventory)?;
        for entry in files(true) {
            let (signal, fresh) = entry?;
            let set = match self.content_of(rules, &signal, fresh.version).map_err(Error::storage)?.listed {
                Ok(listed) => self.set_for(rules, inventory, signal, &listed)?,
                Err(why) => Set { work: Vec::new(), signal: Some(signal), lacks: Some(why) },
            };
            set.work.iter().try_for_each(|path| self.named.insert(key_of(path), &())).map_err(Error::storage)?;
            add(set)?;
        }
        for entry in files(false) {
            let (path, _) = entry?;
            if self.named.get(key_of(&path)).map_err(Error::storage)?.is_none() {
                add(Set::waiting(&path, "it waits for a new signal"))?;
            }
        }
        Ok(())
    }

    fn forget_what_is_not_fresh(&self, inventory: &Inventory) -> Result<(), Error> {
        let mut last = Vec::new();
        while let Some(key) = self.contents.key_after(&last).map_err(Error::storage)? {
            if inventory.fresh(path_of(&key))?.is_none() {
                self.contents.remove(&key).map_err(Error::storage)?;
            }
            last = key;
        }
        Ok(())
    }

    fn content_of(&self, rules: &Rules, signal: &Path, version: Version) -> Result<SignalContent, eoj_disk::Error> {
        if let Some(content) = self.contents.get(key_of(signal))?.filter(|content| content.version == version) {
            return Ok(content);
        }
        let content = SignalContent { version, listed: read(&rules.source(signal)) };
        self.contents.insert(key_of(signal), &content)?;
        Ok(content)
    }

    fn index(&self, path: &Path) -> Result<(), eoj_disk::Error> {
        self.by_name.insert(&index_key(path, &fold_case(name_of(path))), &())?;
        self.by_stem.insert(&index_key(path, &fold_case(stem_and_extension(name_of(path)).0)), &())
    }

    /// What is in a signal counts if it names any file that is there. Otherwise it may be just a word or a time.
    fn set_for(&self, rules: &Rules, inventory: &Inventory, signal: PathBuf, listed: &[String]) -> Result<Set, Error> {
        let top = &rules.settings.path;
        let below = rules.locate(&signal).and_then(|(_, rest)| rest.parent());
        let folder = below.map_or(top.clone(), |below| top.iter().chain(below).collect());
        let (mut work, mut absent, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for name in listed {
            match self.find_listed(inventory, &folder, name)? {
                Some(path) if seen.insert(path.clone()) => work.push(path),
                Some(_) => {}
                None => absent.push(name),
            }
        }
        if work.is_empty() {
            work = self.find_by_own_name(rules, &folder, name_of(&signal))?;
            if !work.is_empty() {
                absent.clear();
            }
        }
        let mut has_fresh_work = false;
        for path in &work {
            has_fresh_work = has_fresh_work || inventory.fresh(path)?.is_some();
        }
        let lacks = match &absent[..] {
            [] if has_fresh_work => None,
            [] if work.is_empty() => Some("it waits for a new work file of its name".into()),
            [] => Some("it waits for new work files: those that it names have been sent".into()),
            [first, rest @ ..] => {
                let first: String = first.chars().take(300).collect();
                let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
                Some(format!("it waits for {}{more}", Printable::text(&first)))
            }
        };
        Ok(Set { work, signal: Some(signal), lacks })
    }

    fn find_listed(&self, inventory: &Inventory, folder: &Path, name: &str) -> Result<Option<PathBuf>, Error> {
        let slashed = name.replace('\\', "/");
        // A full path may be as the program that wrote it sees it, on another host.
        let is_full = slashed.starts_with('/') || slashed.get(1..3) == Some(":/");
        let last = slashed.rsplit('/').next().filter(|_| is_full);
        for name in [name, &slashed].into_iter().chain(last) {
            let path: PathBuf = folder.join(name).components().collect();
            if inventory.has_work(&path)? {
                return Ok(Some(path));
            }
            if let Some(path) = self.only(path.parent().unwrap_or(&path), name_of(&path))? {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    /// `a.csv` is named by `a.csv`, `a.csv.sig` and `a.sig`. The last names every file of that stem.
    fn find_by_own_name(&self, rules: &Rules, folder: &Path, name: &[u8]) -> Result<Vec<PathBuf>, Error> {
        let ending = rules.settings.signal_extension.as_ref();
        let bare = ending.and_then(|ending| strip_ending(name, ending)).unwrap_or(stem_and_extension(name).0);
        for name in [name, bare] {
            if let Some(path) = self.only(folder, name)? {
                return Ok(vec![path]);
            }
        }
        find_alike(&self.by_stem, folder, bare)
    }

    /// The fresh file with this very name, or the only one that has it in another case.
    fn only(&self, folder: &Path, name: &[u8]) -> Result<Option<PathBuf>, Error> {
        let (mut alike, exact) = (find_alike(&self.by_name, folder, name)?, folder.join(native_name(name)));
        Ok(if alike.len() == 1 { alike.pop() } else { alike.contains(&exact).then_some(exact) })
    }
}

/// Sorted.
fn find_alike(index: &ScratchMap<()>, folder: &Path, part: &[u8]) -> Result<Vec<PathBuf>, Error> {
    let entries = index.entries_with_prefix(&index_prefix(folder, &fold_case(part)));
    entries.map(|entry| entry.map(|(key, ())| split_index_key(&key).1.into()).map_err(Error::storage)).collect()
}

fn read(signal: &SourcePath) -> Result<Vec<String>, String> {
    let bytes = signal
        .open(Links::Keep)
        .and_then(|file| read_whole(file, LARGEST_SIGNAL_MIB))
        .map_err(|why| unreadable(&why))?;
    let names = if xml::is_xml(&bytes) {
        "WorkFileName".parse().and_then(|element| xml::select(&bytes, &element))
    } else {
        name_list(&bytes)
    };
    Ok(names.map_err(|why| why.0)?.into_iter().filter(|name| !name.is_empty()).collect())
}
