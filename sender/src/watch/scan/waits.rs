//! Says what each file waits for, once, and reports it when the wait limit has passed.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::Instant;

use eoj_agent::live::Pending;
use eoj_agent::steps::notice::{NoticeFile, Status};
use eoj_disk::system;
use eoj_ledger::AuditKind;
use eoj_protocol::types::{JobId, Printable, Timestamp};

use super::inventory::Inventory;
use super::sets::Set;
use crate::watch::Watched;
use crate::watch::rules::Rules;
use crate::{Error, Event};

const MOST_SHOWN: usize = 1000;

#[derive(Default)]
pub struct Waits {
    files: HashMap<PathBuf, Wait>,
    /// When each claimed file that is in no queue was first seen.
    orphans: BTreeMap<PathBuf, Timestamp>,
}

struct Wait {
    reason: String,
    since: Instant,
    began: Timestamp,
    is_reported: bool,
}

impl Waits {
    pub fn update(
        &mut self,
        watched: &Watched,
        rules: &Rules,
        sets: &[Set],
        inventory: &Inventory,
    ) -> Result<(), Error> {
        self.update_orphans(watched, &inventory.orphans);
        self.files.retain(|path, _| inventory.fresh.contains_key(path));
        let (mut notices, mut events) = (Vec::new(), Vec::new());
        for (set, reason) in sets.iter().filter_map(|set| Some((set, set.lacks.as_ref()?))) {
            let source = set.first();
            let new =
                || Wait { reason: String::new(), since: Instant::now(), began: system::now(), is_reported: false };
            let wait = self.files.entry(source.into()).or_insert_with(new);
            if wait.reason != *reason {
                wait.reason.clone_from(reason);
                watched.report(Event::Pending { source: source.into(), reason: reason.clone() });
            }
            if wait.since.elapsed() >= rules.settings.wait_limit && !std::mem::replace(&mut wait.is_reported, true) {
                let file = |path: &PathBuf| {
                    Some(NoticeFile { path: path.clone(), size: inventory.fresh.get(path)?.version.size, hash: None })
                };
                // It is no job yet, so the id only tells one report from another.
                let why = format!("{}: {reason}", Printable::path(source));
                notices.push(watched.notice(
                    JobId::generate(),
                    Status::Incomplete,
                    &why,
                    set.paths().filter_map(file).collect(),
                ));
                events.push(Event::Incomplete { source: source.into(), reason: reason.clone() });
            }
        }
        self.show(watched, sets);
        if !notices.is_empty() {
            watched.commit(|tables| {
                notices.iter().try_for_each(|notice| {
                    watched
                        .note(tables, notice.job, AuditKind::Incomplete, &notice.reason)
                        .and(watched.announce(tables, notice))
                })
            })?;
        }
        events.into_iter().for_each(|event| watched.report(event));
        Ok(())
    }

    fn update_orphans(&mut self, watched: &Watched, orphans: &[PathBuf]) {
        let known = std::mem::take(&mut self.orphans);
        for path in orphans {
            if !known.contains_key(path) {
                watched.warn(format!("{}: {}", Printable::path(path), orphan_reason(path)));
            }
            self.orphans.insert(path.clone(), known.get(path).copied().unwrap_or_else(system::now));
        }
    }

    fn show(&self, watched: &Watched, sets: &[Set]) {
        let waits = || {
            sets.iter().filter(|set| set.lacks.is_some()).filter_map(|set| Some((set, self.files.get(set.first())?)))
        };
        let files = || waits().flat_map(|(set, wait)| set.paths().map(move |path| (path, wait)));
        let pending = |(path, wait): (&PathBuf, &Wait)| Pending {
            path: path.clone(),
            since: wait.began,
            reason: wait.reason.clone(),
        };
        let orphan = |(path, since): (&PathBuf, &Timestamp)| Pending {
            path: path.clone(),
            since: *since,
            reason: orphan_reason(path),
        };
        let reasons = self.orphans.iter().map(orphan).chain(files().map(pending)).take(MOST_SHOWN).collect();
        let shown = ((self.orphans.len() + files().count()) as u64, reasons);
        watched.show(|folder| (folder.pending, folder.reasons) = shown);
    }
}

fn orphan_reason(path: &Path) -> String {
    format!(
        "a watcher with another state folder claimed it, and may have delivered it; if that one is gone for good, \
         `eoj unclaim {}` puts it back to be sent",
        Printable::path(path.parent().unwrap_or(path))
    )
}
