//! What is in a route's folders that has yet to be queued.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use eoj_disk::source::{self, Links, SourceFile, SourceFolder, Version, if_reachable};
use eoj_disk::{Kind, Stat};
use eoj_ledger::{Ledger, Scratch, ScratchMap, SeenFile};
use eoj_protocol::types::Printable;
use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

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
    ledger: &'a Ledger,
    queue: &'a RouteQueue,
    reporter: &'a Reporter,
    fresh: ScratchMap<Fresh>,
    /// What scans have had to pass over, each with the last scan that did.
    passed_over: ScratchMap<u64>,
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
    /// For a signal that has been read: the names in it, or why it cannot be read.
    pub listed: Option<Result<Vec<String>, String>>,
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
}

impl Fresh {
    pub fn without_list(self) -> Self {
        Self { listed: None, ..self }
    }
}

impl<'a> Inventory<'a> {
    pub fn new(
        scratch: &Scratch,
        rules: Arc<Rules>,
        ledger: &'a Ledger,
        queue: &'a RouteQueue,
        reporter: &'a Reporter,
    ) -> Result<Self, eoj_disk::Error> {
        Ok(Self {
            fresh: scratch.map("fresh")?,
            passed_over: scratch.map("passed_over")?,
            downloads: Downloads::new(scratch)?,
            orphans: Vec::new(),
            unsaved: Vec::new(),
            scans: 0,
            scanned: uptime(),
            has_unconfirmed: false,
            rules,
            ledger,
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

    /// As of the last scan.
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
            wants_scan |= matches!(self.look_at(path)?, Found::Folder) && self.rules.enters(path);
        }
        Ok(wants_scan)
    }

    pub fn look_at(&mut self, path: &Path) -> Result<Found, Error> {
        let source = self.rules.source(path);
        let folder = source.folder().ok();
        let stat = folder.as_ref().and_then(|folder| folder.stat(source.name(), Links::Keep).ok());
        if stat.is_some() {
            self.downloads.see(path).map_err(Error::storage)?;
        }
        let is_ours = |stat: &Stat| {
            stat.kind != Kind::Folder
                && self.rules.locate(path).is_some_and(|(root, _)| is_on_same_volume(root, path))
                && !folder.as_ref().is_some_and(SourceFolder::is_state)
        };
        let record = self.queue.seen().get(path)?;
        if let Some((role, stat)) = self.rules.role(path).zip(stat.filter(is_ours)) {
            return self.see(path, role, stat, record, true);
        }
        self.remove_fresh(path)?;
        if let Some(record) = record.filter(|_| is_missing(path)) {
            self.unsaved.push(SeenUpdate { path: path.into(), old: record.version, new: None });
        }
        Ok(if stat.is_some_and(|stat| stat.kind == Kind::Folder) { Found::Folder } else { Found::Nothing })
    }

    /// Returns whether it found a file that a second scan must confirm.
    pub fn scan(&mut self, is_wanted: &dyn Fn() -> bool) -> Result<bool, Error> {
        self.scans += 1;
        self.scanned = uptime();
        self.orphans.clear();
        self.downloads.clear().map_err(Error::storage)?;
        let (rules, mut scan) = (self.rules.clone(), Scan::default());
        for root in rules.roots() {
            let mut walk = WalkDir::new(root).min_depth(1).into_iter();
            while let Some(entry) = walk.next() {
                match entry {
                    Ok(entry) if !entry.file_type().is_dir() => self.find_file(&mut scan, entry)?,
                    Ok(folder) if self.is_to_enter(root, folder.path())? => {}
                    Ok(_) => walk.skip_current_dir(),
                    Err(error) => {
                        if let Some(path) = error.path() {
                            self.pass_over(path, &error.io_error().map(eoj_disk::explain).unwrap_or_default())?;
                        }
                    }
                }
                if scan.files.len() + scan.claimed.len() >= MOST_IN_READ {
                    self.look_up(&mut scan)?;
                    if !is_wanted() {
                        return Ok(true);
                    }
                }
            }
        }
        self.look_up(&mut scan)?;
        self.orphans = claimed::orphans(self.ledger, std::mem::take(&mut self.orphans))?;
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
        Ok(self.has_unconfirmed)
    }

    pub fn save(&mut self, queue: &LockedQueue) -> Result<(), Error> {
        let mut updates = std::mem::take(&mut self.unsaved);
        updates.retain(|update| update.new.is_some() || is_missing(&update.path));
        if updates.is_empty() {
            return Ok(());
        }
        self.queue.check_present()?;
        queue.commit(|tables| updates.iter().try_for_each(|update| self.queue.seen().update(tables, update)))
    }

    fn save_if_many(&mut self) -> Result<(), Error> {
        if self.unsaved.len() >= MOST_UNSAVED { self.save(&self.queue.lock()) } else { Ok(()) }
    }

    fn is_to_enter(&self, root: &Path, folder: &Path) -> Result<bool, Error> {
        if !self.rules.enters(folder) || self.rules.roots().any(|root| root == folder) {
            return Ok(false);
        }
        if !is_on_same_volume(root, folder) {
            self.pass_over(folder, "it is another volume, so give it a route of its own")?;
        } else if SourceFolder::open(folder).is_ok_and(|folder| folder.is_state()) {
            self.pass_over(folder, "it is a state folder")?;
        } else {
            return Ok(true);
        }
        Ok(false)
    }

    fn find_file(&mut self, scan: &mut Scan, entry: DirEntry) -> Result<(), Error> {
        let Some(role) = self.rules.role(entry.path()) else {
            if entry.depth() == 1 && claimed::parse(entry.file_name()).is_some() {
                scan.claimed.push(entry.into_path());
                return Ok(());
            }
            return self.downloads.see(entry.path()).map_err(Error::storage);
        };
        match source::stat(entry.path(), Links::Keep) {
            Ok(stat) => scan.files.push((entry.into_path(), role, stat)),
            Err(error) => self.pass_over(entry.path(), &eoj_disk::explain(&error))?,
        }
        Ok(())
    }

    /// Compares what the scan has found since the last call with the ledger.
    fn look_up(&mut self, scan: &mut Scan) -> Result<(), Error> {
        let records = self.queue.seen().get_all(scan.files.iter().map(|(path, ..)| path.as_path()))?;
        for ((path, role, stat), record) in scan.files.drain(..).zip(records) {
            scan.recorded += u64::from(record.is_some());
            self.see(&path, role, stat, record, false)?;
        }
        let suspects = claimed::with_unknown_job(self.ledger, std::mem::take(&mut scan.claimed))?;
        self.orphans.extend(suspects.into_iter().take(MOST_ORPHANS - self.orphans.len()));
        self.save_if_many()
    }

    /// A file that a new pattern leaves out is still there, and must not be sent again when the pattern goes.
    fn forget_what_has_gone(&mut self) -> Result<(), Error> {
        let mut page = self.queue.seen().page_after(Path::new(""))?;
        while let Some((last, _)) = page.last().cloned() {
            for (path, record) in page {
                if is_missing(&path) && !self.was_passed_over(&path)? {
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
                    listed: None,
                    scan,
                };
                self.set_fresh(path, &fresh)?;
            }
        }
        Ok(Found::Fresh(version))
    }

    /// A `chmod`, a backup or a remount changes a file's version and not its content.
    fn is_same_content(&mut self, path: &Path, SeenFile { version: old, hash }: SeenFile, now: Version) -> bool {
        // A job that is still queued sends whatever the file holds by then.
        let Some(hash) = hash.filter(|_| old != now) else { return old.looks_like(now) };
        let has_hash = || self.rules.source(path).open().and_then(SourceFile::hash).map_or(true, |found| found == hash);
        let is_same = (old.size, old.modified) == (now.size, now.modified) && has_hash();
        if is_same {
            self.unsaved.push(SeenUpdate {
                path: path.into(),
                old,
                new: Some(SeenFile { version: now, hash: Some(hash) }),
            });
        }
        is_same
    }

    fn pass_over(&self, path: &Path, why: &str) -> Result<(), Error> {
        if is_missing(path) {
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
}

fn is_missing(path: &Path) -> bool {
    if_reachable(source::stat(path, Links::Keep)).is_ok_and(|stat| stat.is_none())
}

/// Claiming a file is a rename to the root, and only the root's volume is known to be mounted.
fn is_on_same_volume(root: &Path, path: &Path) -> bool {
    let volume = |path| source::stat(path, Links::Keep).ok().map(|stat| stat.volume.mount);
    volume(root) == volume(path)
}
