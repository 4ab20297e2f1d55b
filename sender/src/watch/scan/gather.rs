//! Sorts fresh files into sets, and those into the order in which they are to be queued.

use std::path::{Path, PathBuf};

use eoj_disk::path_bytes;
use eoj_disk::source::Version;
use eoj_ledger::{Entries, Scratch, ScratchMap};
use eoj_protocol::types::Timestamp;
use serde::{Deserialize, Serialize};

use super::inventory::{Fresh, Inventory};
use super::keys::{index_key, key_of, split_index_key};
use super::sets::{Set, fold_case, group, split_ending};
use super::signals::Pairer;
use crate::Error;
use crate::watch::config::Order;
use crate::watch::rules::Rules;

pub struct Gatherer {
    sets: ScratchMap<StoredSet>,
    by_stem: ScratchMap<()>,
    pairer: Pairer,
}

pub struct Candidates(Entries<StoredSet>);

/// A set, with what is known of each of its paths.
pub struct Candidate {
    pub set: Set,
    /// As they were gathered. A file that a signal names, and that has been sent before, has none.
    versions: Vec<Option<Version>>,
    /// Filled by [`refresh`](Self::refresh).
    pub files: Vec<Option<Fresh>>,
}

#[derive(Serialize, Deserialize)]
struct StoredSet {
    /// The signal is last.
    files: Vec<StoredFile>,
    has_signal: bool,
    lacks: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct StoredFile {
    #[serde(with = "path_bytes")]
    path: PathBuf,
    version: Option<Version>,
}

impl Gatherer {
    pub fn new(scratch: &Scratch) -> Result<Self, eoj_disk::Error> {
        Ok(Self {
            sets: scratch.map_of_large_values("sets")?,
            by_stem: scratch.map("groups_by_stem")?,
            pairer: Pairer::new(scratch)?,
        })
    }

    pub fn gather(&self, rules: &Rules, inventory: &Inventory) -> Result<Candidates, Error> {
        self.sets.clear().and_then(|()| self.by_stem.clear()).map_err(Error::storage)?;
        let add = |set| self.add(rules.settings.order, inventory, set);
        let endings = &rules.settings.group;
        for entry in inventory.all_fresh() {
            let (path, fresh) = entry?;
            if let Some(kind) = fresh.other_kind {
                add(Set::waiting(&path, format!("it is {kind}, and only files are sent from a watched folder")))?;
            } else if let Some((stem, _)) = split_ending(endings, &path) {
                self.by_stem.insert(&index_key(&path, &fold_case(stem)), &()).map_err(Error::storage)?;
            } else if !endings.is_empty() {
                add(Set::waiting(&path, format!("its extension is not one of the group's: {}", endings.join(" "))))?;
            } else if !rules.has_signals() {
                self.store(
                    rules.settings.order,
                    Set { work: vec![path], ..Set::default() },
                    vec![Some(fresh.version)],
                )?;
            }
        }
        if rules.has_signals() {
            self.pairer.pair(rules, inventory, add)?;
        } else {
            self.group(endings, add)?;
        }
        Ok(Candidates(self.sets.entries()))
    }

    fn group(&self, endings: &[String], add: impl Fn(Set) -> Result<(), Error>) -> Result<(), Error> {
        let (mut stem, mut alike) = (Vec::new(), Vec::new());
        for entry in self.by_stem.entries() {
            let (key, ()) = entry.map_err(Error::storage)?;
            let (prefix, path) = split_index_key(&key);
            if prefix != stem {
                group(endings, &alike).into_iter().try_for_each(&add)?;
                alike.clear();
                stem = prefix.into();
            }
            alike.push(path.into());
        }
        group(endings, &alike).into_iter().try_for_each(add)
    }

    fn add(&self, order: Order, inventory: &Inventory, set: Set) -> Result<(), Error> {
        let mut versions = Vec::new();
        for path in set.paths() {
            versions.push(inventory.fresh(path)?.map(|fresh| fresh.version));
        }
        self.store(order, set, versions)
    }

    fn store(&self, order: Order, set: Set, versions: Vec<Option<Version>>) -> Result<(), Error> {
        let files: Vec<_> =
            set.paths().zip(versions).map(|(path, version)| StoredFile { path: path.clone(), version }).collect();
        let completed = files.iter().filter_map(|file| file.version).map(|version| version.modified).max();
        let key = sort_key(completed.filter(|_| order == Order::Oldest).unwrap_or_default(), set.first());
        let stored = StoredSet { files, has_signal: set.signal.is_some(), lacks: set.lacks };
        self.sets.insert(&key, &stored).map_err(Error::storage)
    }
}

impl Candidates {
    /// Empty at the end.
    pub fn next_page(&mut self, most_files: usize) -> Result<Vec<Candidate>, Error> {
        let (mut page, mut count) = (Vec::new(), 0);
        while count < most_files
            && let Some(entry) = self.0.next()
        {
            let (_, StoredSet { files, has_signal, lacks }) = entry.map_err(Error::storage)?;
            count += files.len();
            let (mut work, versions): (Vec<_>, _) = files.into_iter().map(|file| (file.path, file.version)).unzip();
            let signal = if has_signal { work.pop() } else { None };
            page.push(Candidate { set: Set { work, signal, lacks }, versions, files: Vec::new() });
        }
        Ok(page)
    }
}

impl Candidate {
    /// Returns whether its files are still those that were gathered.
    pub fn refresh(&mut self, inventory: &Inventory) -> Result<bool, Error> {
        self.files.clear();
        for path in self.set.paths() {
            self.files.push(inventory.fresh(path)?);
        }
        Ok(self.files.iter().map(|file| file.as_ref().map(|file| file.version)).eq(self.versions.iter().copied()))
    }
}

/// Its bytes sort as the time and then the path do.
fn sort_key(time: Timestamp, path: &Path) -> Vec<u8> {
    [&time.seconds().abs_diff(i64::MIN).to_be_bytes()[..], &time.nanos().to_be_bytes(), key_of(path)].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_sort_by_time_and_then_by_path() {
        let in_order = [(-2, 0, "z"), (-1, 5, "z"), (0, 0, "z"), (0, 256, "a"), (0, 256, "a/b"), (256, 0, "a")];
        let keys = in_order.map(|(seconds, nanos, path)| sort_key(Timestamp::new(seconds, nanos), path.as_ref()));
        assert!(keys.is_sorted_by(|a, b| a < b));
    }
}
