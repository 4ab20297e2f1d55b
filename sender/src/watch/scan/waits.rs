//! Says what each file waits for, once, and reports it when the wait limit has passed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use eoj_agent::live::{FolderEntry, Pending};
use eoj_agent::steps::notice::NoticeFile;
use eoj_disk::system;
use eoj_ledger::{Scratch, ScratchMap};
use eoj_protocol::types::{Printable, Timestamp};
use serde::{Deserialize, Serialize};

use super::gather::Candidate;
use super::inventory::Inventory;
use super::keys::{key_of, path_of, uptime};
use crate::report::Reporter;
use crate::watch::queue::{IncompleteSet, RouteQueue};
use crate::watch::rules::Rules;
use crate::{Error, Event};

/// In each pass, call [`begin`](Self::begin), [`add`](Self::add) for each page, and [`show`](Self::show).
pub struct Waits<'a> {
    queue: &'a RouteQueue,
    reporter: &'a Reporter,
    status: &'a FolderEntry,
    /// By the path that each set is known by.
    sets: ScratchMap<Wait>,
    /// When each claimed file that is in no queue was first seen.
    orphans: BTreeMap<PathBuf, Timestamp>,
    started: Timestamp,
    count: u64,
    overdue: u64,
    shown: Vec<Pending>,
    most_shown: usize,
}

#[derive(Serialize, Deserialize)]
struct Wait {
    reason: String,
    since: Duration,
    began: Timestamp,
    is_reported: bool,
}

impl<'a> Waits<'a> {
    pub fn new(
        scratch: &Scratch,
        queue: &'a RouteQueue,
        reporter: &'a Reporter,
        status: &'a FolderEntry,
        most_shown: usize,
    ) -> Result<Self, eoj_disk::Error> {
        let sets = scratch.map("waits")?;
        Ok(Self {
            queue,
            reporter,
            status,
            sets,
            orphans: BTreeMap::new(),
            started: system::now(),
            count: 0,
            overdue: 0,
            shown: Vec::new(),
            most_shown,
        })
    }

    pub fn begin(&mut self, inventory: &Inventory) -> Result<(), Error> {
        self.count = 0;
        self.overdue = 0;
        self.shown.clear();
        let known = std::mem::take(&mut self.orphans);
        for path in inventory.orphans() {
            let reason = orphan_reason(path);
            if !known.contains_key(path) {
                self.reporter.warn(format!("{}: {reason}", Printable::path(path)));
            }
            let since = known.get(path).copied().unwrap_or_else(system::now);
            self.orphans.insert(path.clone(), since);
            self.count(path, since, &reason);
        }
        for entry in self.sets.entries() {
            let (key, _) = entry.map_err(Error::storage)?;
            if inventory.fresh(path_of(&key))?.is_none() {
                self.sets.remove(&key).map_err(Error::storage)?;
            }
        }
        Ok(())
    }

    pub fn add(&mut self, rules: &Rules, page: &[Candidate]) -> Result<(), Error> {
        let mut incomplete = Vec::new();
        for Candidate { set, files, .. } in page {
            let (source, Some(reason)) = (set.first(), &set.lacks) else { continue };
            // A set that was here at the start has waited since it last changed. That goes by a share's clock, which may be
            // wrong, so it counts only for what is shown.
            let changed = files.iter().flatten().map(|file| file.version.changed).max();
            let before_start = changed.filter(|&changed| changed < self.started);
            let began = before_start.unwrap_or_else(system::now);
            let new = || Wait { reason: String::new(), since: uptime(), began, is_reported: false };
            let wait = self.sets.get(key_of(source)).map_err(Error::storage)?.unwrap_or_else(new);
            let is_overdue = uptime() - wait.since >= rules.settings.wait_limit;
            let waited =
                uptime() - wait.since + before_start.map_or(Duration::ZERO, |changed| self.started.since(changed));
            self.overdue += u64::from(waited >= rules.settings.wait_limit);
            if wait.reason != *reason {
                self.reporter.emit(Event::Pending { source: source.into(), reason: reason.clone() });
            }
            if is_overdue && !wait.is_reported {
                let sizes = set.paths().zip(files).filter_map(|(path, file)| Some((path, file.as_ref()?.version.size)));
                let files = sizes.map(|(path, size)| NoticeFile { path: path.clone(), size, hash: None }).collect();
                incomplete.push(IncompleteSet { source: source.into(), reason: reason.clone(), files });
            }
            if wait.reason != *reason || (is_overdue && !wait.is_reported) {
                let wait = Wait { reason: reason.clone(), is_reported: wait.is_reported || is_overdue, ..wait };
                self.sets.insert(key_of(source), &wait).map_err(Error::storage)?;
            }
            for path in set.paths() {
                self.count(path, wait.began, reason);
            }
        }
        if incomplete.is_empty() { Ok(()) } else { self.queue.report_incomplete(incomplete) }
    }

    pub fn show(&mut self) {
        self.status.update(|folder| {
            folder.pending = self.count;
            folder.overdue = self.overdue;
            folder.reasons = std::mem::take(&mut self.shown);
        });
    }

    fn count(&mut self, path: &Path, since: Timestamp, reason: &str) {
        self.count += 1;
        if self.shown.len() < self.most_shown {
            self.shown.push(Pending { path: path.into(), since, reason: reason.into() });
        }
    }
}

fn orphan_reason(path: &Path) -> String {
    format!(
        "a watcher with another state folder claimed it, and may have delivered it; if that one is gone for good, \
         `eoj unclaim {}` puts it back to be sent",
        Printable::path(path.parent().unwrap_or(path))
    )
}
