//! What is in a route's folders that has yet to be queued.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use eoj_agent::State;
use eoj_disk::source::{FolderCache, SourceFile, SourceFolder, Version, if_reachable};
use eoj_disk::{Kind, Links, Stat};
use eoj_ledger::{Scratch, ScratchMap, SeenFile};
use eoj_protocol::types::Printable;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::downloads::Downloads;
use super::keys::{key_of, path_of, uptime};
use crate::Error;
use crate::report::Reporter;
use crate::watch::changes::PendingChanges;
use crate::watch::claimed;
use crate::watch::queue::{LockedQueue, RouteQueue};
use crate::watch::rules::{Role, Rules};
use crate::watch::seen::SeenUpdate;

/// Files that share one look into the ledger.
const MOST_IN_READ: usize = 256;
const MOST_UNSAVED: usize = 1000;
/// More are found once these have been dealt with.
const MOST_ORPHANS: usize = 10_000;

pub struct Inventory<'a> {
    rules: Arc<Rules>,
    state: &'a State,
    queue: &'a RouteQueue,
    reporter: &'a Reporter,
    fresh: ScratchMap<Fresh>,
    /// What scans have had to pass over, each with the last scan that did.
    passed_over: ScratchMap<u64>,
    /// The paths of the folders that a scan has yet to list, numbered as they were found.
    unlisted: ScratchMap<ByteBuf>,
    downloads: Downloads,
    /// Claimed files that are in no queue, as of the last scan.
    orphans: Vec<PathBuf>,
    unsaved: Vec<SeenUpdate>,
    scans: u64,
    /// When the last scan began.
    scanned: Duration,
    has_unconfirmed: bool,
}

/// A file that has yet to be queued. Its times are by [`uptime`].
#[derive(Serialize, Deserialize)]
pub struct Fresh {
    pub version: Version,
    /// What it is, if it is no ordinary file.
    pub other_kind: Option<String>,
    pub is_signal: bool,
    /// When this version was first seen. A share's clock may be wrong, so the file's own times are not used.
    pub since: Duration,
    /// A scan can find a file and miss an older one that came just behind it. A second scan, or an event, rules that out.
    pub confirmed: Option<Duration>,
    /// There is no telling whether it is open.
    pub is_opaque: bool,
    scan: u64,
}

pub enum Found {
    Fresh(Version),
    /// It has been queued or sent.
    Seen(Version),
    Folder,
    Nothing,
}

/// A scan under way.
#[derive(Default)]
struct Scan {
    files: Vec<(PathBuf, Role, Stat)>,
    claimed: Vec<PathBuf>,
    /// Files that the ledger has a record of.
    recorded: u64,
    /// Those that have been found, whether or not they have been listed.
    folders: u64,
}

impl<'a> Inventory<'a> {
    pub fn new(
        scratch: &Scratch,
        rules: Arc<Rules>,
        state: &'a State,
        queue: &'a RouteQueue,
        reporter: &'a Reporter,
    ) -> Result<Self, eoj_disk::Error> {
        Ok(Self {
            fresh: scratch.map("fresh")?,
            passed_over: scratch.map("passed_over")?,
            unlisted: scratch.map("unlisted")?,
            downloads: Downloads::new(scratch)?,
            orphans: Vec::new(),
            unsaved: Vec::new(),
            scans: 0,
            scanned: uptime(),
            has_unconfirmed: false,
            rules,
            state,
            queue,
            reporter,
        })
    }

    pub fn scans(&self) -> u64 {
        self.scans
    }

    pub fn scanned(&self) -> Duration {
        self.scanned
    }

    /// Whether the last scan found a file that a second must confirm.
    pub fn has_unconfirmed(&self) -> bool {
        self.has_unconfirmed
    }

    pub fn orphans(&self) -> &[PathBuf] {
        &self.orphans
    }

    pub fn fresh(&self, path: &Path) -> Result<Option<Fresh>, Error> {
        self.fresh.get(key_of(path)).map_err(Error::storage)
    }

    pub fn all_fresh(&self) -> impl Iterator<Item = Result<(PathBuf, Fresh), Error>> + use<> {
        self.fresh
            .entries()
            .map(|entry| entry.map(|(key, fresh)| (path_of(&key).into(), fresh)).map_err(Error::storage))
    }

    pub fn set_fresh(&self, path: &Path, fresh: &Fresh) -> Result<(), Error> {
        self.fresh.insert(key_of(path), fresh).map_err(Error::storage)
    }

    pub fn remove_fresh(&self, path: &Path) -> Result<(), Error> {
        self.fresh.remove(key_of(path)).map_err(Error::storage)
    }

    /// Whether a scan has seen a work file here, new or not. A signal can name no other.
    pub fn has_work(&self, path: &Path) -> Result<bool, Error> {
        Ok(self.rules.role(path) == Some(Role::Work)
            && (self.fresh(path)?.is_some() || self.queue.seen().get(path)?.is_some()))
    }

    /// The unfinished file that an empty one is only holding a place for.
    pub fn download_for(&self, path: &Path, version: Version) -> Result<Option<PathBuf>, Error> {
        if version.size > 0 {
            return Ok(None);
        }
        self.downloads.under_way(&self.rules, path, version).map_err(Error::storage)
    }

    /// Returns whether it takes a scan to know more.
    pub fn apply(&mut self, changes: PendingChanges) -> Result<bool, Error> {
        let mut wants_scan = changes.wants_scan;
        changes.recorded.iter().try_for_each(|path| self.remove_fresh(path))?;
        for path in changes.touched.iter().chain(&changes.recorded) {
            // A folder may have come with files in it. One on another volume is for the scan to report.
            let found = self.look_at(path, self.queue.seen().get(path)?, &mut FolderCache::default())?;
            wants_scan |= matches!(found, Found::Folder) && self.rules.enters(path);
        }
        Ok(wants_scan)
    }

    /// `record` is what the ledger has for it, as read since the queue was locked.
    pub fn look_at(
        &mut self,
        path: &Path,
        record: Option<SeenFile>,
        folders: &mut FolderCache,
    ) -> Result<Found, Error> {
        let source = self.rules.source(path);
        let folder = folders.folder_of(&source).ok();
        let stat = folder.as_ref().and_then(|folder| folder.stat(source.name(), Links::Keep).ok());
        if stat.is_some() {
            self.downloads.see(path).map_err(Error::storage)?;
        }
        let is_ours = |stat: &Stat| {
            stat.kind != Kind::Folder
                && self.is_on_root_volume(path, stat)
                && !folder.as_deref().is_some_and(SourceFolder::is_state)
        };
        if let Some((role, stat)) = self.rules.role(path).zip(stat.filter(is_ours)) {
            return self.see(path, role, stat, record, true);
        }
        self.remove_fresh(path)?;
        if let Some(record) = record.filter(|_| self.is_missing(path)) {
            self.unsaved.push(SeenUpdate { path: path.into(), old: record.version, new: None });
        }
        Ok(if stat.is_some_and(|stat| stat.kind == Kind::Folder) { Found::Folder } else { Found::Nothing })
    }

    pub fn scan(&mut self, is_wanted: &dyn Fn() -> bool) -> Result<(), Error> {
        self.scans += 1;
        self.scanned = uptime();
        self.orphans.clear();
        self.downloads.clear().map_err(Error::storage)?;
        let mut scan = Scan::default();
        for root in self.rules.roots() {
            self.list_later(&mut scan, root)?;
        }
        let mut number = 0u64;
        while let Some(folder) = self.unlisted.get(&number.to_be_bytes()).map_err(Error::storage)? {
            self.unlisted.remove(&number.to_be_bytes()).map_err(Error::storage)?;
            self.list(&mut scan, path_of(&folder), is_wanted)?;
            number += 1;
        }
        if !is_wanted() {
            return Ok(());
        }
        self.look_up(&mut scan)?;
        self.orphans = claimed::orphans(self.state, std::mem::take(&mut self.orphans))?;
        if scan.recorded != self.queue.seen().count()? {
            self.forget_what_has_gone()?;
        }
        self.has_unconfirmed = false;
        for entry in self.all_fresh() {
            let (path, fresh) = entry?;
            if fresh.scan == self.scans {
                self.has_unconfirmed |= fresh.confirmed.is_none();
            } else {
                self.remove_fresh(&path)?;
            }
        }
        Ok(())
    }

    pub fn save(&mut self, queue: &LockedQueue) -> Result<(), Error> {
        let mut updates = std::mem::take(&mut self.unsaved);
        updates.retain(|update| update.new.is_some() || self.is_missing(&update.path));
        if updates.is_empty() {
            return Ok(());
        }
        self.queue.check_present()?;
        queue.commit(|tables| updates.iter().try_for_each(|update| self.queue.seen().update(tables, update)))
    }

    fn save_if_many(&mut self) -> Result<(), Error> {
        if self.unsaved.len() >= MOST_UNSAVED { self.save(&self.queue.lock()) } else { Ok(()) }
    }

    fn list_later(&self, scan: &mut Scan, folder: &Path) -> Result<(), Error> {
        self.unlisted.insert(&scan.folders.to_be_bytes(), &ByteBuf::from(key_of(folder))).map_err(Error::storage)?;
        scan.folders += 1;
        Ok(())
    }

    fn list(&mut self, scan: &mut Scan, path: &Path, is_wanted: &dyn Fn() -> bool) -> Result<(), Error> {
        let is_root = self.rules.roots().any(|root| root == path);
        let opened =
            if is_root { SourceFolder::open(&*self.state.disk, path) } else { self.rules.source(path).enter() };
        let folder = match opened {
            Ok(folder) if !is_root && folder.is_state() => return self.pass_over(path, "it is a state folder"),
            Ok(folder) => folder,
            Err(error) => return self.pass_over(path, &eoj_disk::explain(&error)),
        };
        let mut result = Ok(());
        let listed = folder.visit_names(|name| {
            if result.is_ok() && is_wanted() {
                result = self.find(scan, &folder, path.join(name), is_root);
            }
        });
        result?;
        listed.or_else(|error| self.pass_over(path, &eoj_disk::explain(&error)))
    }

    fn find(&mut self, scan: &mut Scan, folder: &SourceFolder, path: PathBuf, is_in_root: bool) -> Result<(), Error> {
        let (name, role) = (path.file_name().unwrap_or_default(), self.rules.role(&path));
        let may_enter = || self.rules.enters(&path) && self.rules.roots().all(|root| root != path);
        if role.is_none() && is_in_root && claimed::parse(name).is_some() {
            scan.claimed.push(path);
        } else {
            match (folder.stat(name, Links::Keep), role) {
                (Ok(stat), _) if stat.kind == Kind::Folder && !may_enter() => {}
                (Ok(stat), _) if stat.kind == Kind::Folder && self.is_on_root_volume(&path, &stat) => {
                    self.list_later(scan, &path)?;
                }
                (Ok(stat), _) if stat.kind == Kind::Folder => {
                    self.pass_over(&path, "it is another volume, so give it a route of its own")?;
                }
                (Ok(stat), Some(role)) => scan.files.push((path, role, stat)),
                (Ok(_), None) => self.downloads.see(&path).map_err(Error::storage)?,
                (Err(_), None) if !may_enter() => {}
                (Err(error), _) => self.pass_over(&path, &eoj_disk::explain(&error))?,
            }
        }
        if scan.files.len() + scan.claimed.len() >= MOST_IN_READ { self.look_up(scan) } else { Ok(()) }
    }

    /// Compares what the scan has found since the last call with the ledger.
    fn look_up(&mut self, scan: &mut Scan) -> Result<(), Error> {
        let records = self.queue.seen().get_all(scan.files.iter().map(|(path, ..)| path.as_path()))?;
        for ((path, role, stat), record) in scan.files.drain(..).zip(records) {
            scan.recorded += u64::from(record.is_some());
            self.see(&path, role, stat, record, false)?;
        }
        let suspects = claimed::with_unknown_job(self.state, std::mem::take(&mut scan.claimed))?;
        self.orphans.extend(suspects.into_iter().take(MOST_ORPHANS - self.orphans.len()));
        self.save_if_many()
    }

    /// A file that a new pattern leaves out is still there, and must not be sent again when the pattern goes.
    fn forget_what_has_gone(&mut self) -> Result<(), Error> {
        let mut page = self.queue.seen().page_after(Path::new(""))?;
        while let Some((last, _)) = page.last().cloned() {
            for (path, record) in page {
                if self.is_missing(&path) && !self.was_passed_over(&path)? {
                    self.unsaved.push(SeenUpdate { path, old: record.version, new: None });
                }
            }
            self.save_if_many()?;
            page = self.queue.seen().page_after(&last)?;
        }
        Ok(())
    }

    fn see(
        &mut self,
        path: &Path,
        role: Role,
        stat: Stat,
        record: Option<SeenFile>,
        is_event: bool,
    ) -> Result<Found, Error> {
        let (version, scan, now) = (Version::from(stat), self.scans, uptime());
        let earlier = self.fresh(path)?;
        let was_found = earlier.as_ref().is_some_and(|earlier| earlier.confirmed.is_some() || earlier.scan != scan);
        let is_known = earlier.as_ref().is_some_and(|earlier| earlier.version == version);
        // A receipt may have added a hash to the record since the file was found. So the last look compares again.
        if (is_event || !is_known) && record.is_some_and(|record| self.is_same_content(path, record, version)) {
            if earlier.is_some() {
                self.remove_fresh(path)?;
            }
            return Ok(Found::Seen(version));
        }
        match earlier.filter(|_| is_known) {
            Some(earlier) if earlier.scan == scan => {}
            Some(earlier) => {
                self.set_fresh(path, &Fresh { confirmed: earlier.confirmed.or(Some(now)), scan, ..earlier })?
            }
            None => {
                let fresh = Fresh {
                    version,
                    other_kind: (stat.kind != Kind::File).then(|| stat.kind.to_string()),
                    is_signal: role == Role::Signal,
                    since: now,
                    confirmed: (is_event || was_found).then_some(now),
                    is_opaque: false,
                    scan,
                };
                self.set_fresh(path, &fresh)?;
            }
        }
        Ok(Found::Fresh(version))
    }

    /// A `chmod`, a backup or a remount changes a file's version and not its content.
    fn is_same_content(&mut self, path: &Path, seen: SeenFile, now: Version) -> bool {
        let SeenFile { version: old, hash, .. } = seen;
        // A job that is still queued sends whatever the file holds by then.
        let Some(hash) = hash.filter(|_| old != now) else { return old.looks_like(now) };
        let has_hash =
            || self.rules.source(path).open(Links::Keep).and_then(SourceFile::hash).map_or(true, |found| found == hash);
        let is_same = (old.size, old.modified) == (now.size, now.modified) && has_hash();
        if is_same {
            self.unsaved.push(SeenUpdate { path: path.into(), old, new: Some(SeenFile { version: now, ..seen }) });
        }
        is_same
    }

    fn pass_over(&self, path: &Path, why: &str) -> Result<(), Error> {
        if self.is_missing(path) {
            return Ok(());
        }
        if self.passed_over.get(key_of(path)).map_err(Error::storage)?.is_none() {
            self.reporter.warn(format!("passing over {}: {why}", Printable::path(path)));
        }
        self.passed_over.insert(key_of(path), &self.scans).map_err(Error::storage)
    }

    fn was_passed_over(&self, path: &Path) -> Result<bool, Error> {
        for path in path.ancestors() {
            if self.passed_over.get(key_of(path)).map_err(Error::storage)? == Some(self.scans) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_missing(&self, path: &Path) -> bool {
        if_reachable(self.state.disk.stat(path, Links::Keep)).is_ok_and(|stat| stat.is_none())
    }

    /// Claiming a file is a rename to the root, and only the root's volume is known to be mounted.
    fn is_on_root_volume(&self, path: &Path, stat: &Stat) -> bool {
        let root = self.rules.locate(path).and_then(|(root, _)| self.state.disk.stat(root, Links::Keep).ok());
        root.is_some_and(|root| root.volume.mount == stat.volume.mount)
    }
}
