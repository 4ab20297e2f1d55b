//! What is in a route's folders, and which of it has been taken already.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use eoj_disk::source::{self, Links, SourceFile, SourceFolder, Version, if_reachable};
use eoj_disk::{Kind, Stat};
use eoj_ledger::SeenFile;
use eoj_protocol::types::Printable;
use walkdir::WalkDir;

use super::changes::PendingChanges;
use super::downloads::{Downloads, is_under_way};
use super::sets::Set;
use crate::Error;
use crate::watch::queued_job::{QueuedFile, QueuedJob};
use crate::watch::rules::{Role, Rules};
use crate::watch::{Watched, claimed};

pub struct Inventory<'a> {
    /// Files that have yet to be queued.
    pub fresh: HashMap<PathBuf, Fresh>,
    /// Claimed files that are in no queue, as of the last scan.
    pub orphans: Vec<PathBuf>,
    downloads: Downloads,
    /// The version at each other path, and the last scan that saw it.
    known: HashMap<PathBuf, (Version, u64)>,
    scans: u64,
    /// When the last scan began.
    pub scanned: Instant,
    /// Changes to the ledger's records: the path, the version that it must still have there, and the new record.
    unsaved: Vec<(PathBuf, Version, Option<SeenFile>)>,
    warned: HashSet<PathBuf>,
    watched: &'a Watched,
    rules: Arc<Rules>,
}

pub struct Fresh {
    pub version: Version,
    pub kind: Kind,
    pub role: Role,
    /// When this version was first seen. A share's clock may be wrong, so the file's own times are not used.
    pub since: Instant,
    /// A scan can find a file and miss an older one that came just behind it. A second scan, or an event, rules that out.
    pub confirmed: Option<Instant>,
    /// There is no telling whether it is open.
    pub is_opaque: bool,
    /// For a signal: the names in it, or why it cannot be read.
    pub listed: OnceCell<Result<Vec<String>, String>>,
    scan: u64,
}

impl<'a> Inventory<'a> {
    pub fn load(watched: &'a Watched, rules: Arc<Rules>) -> Result<Self, Error> {
        let known = watched
            .read(|tables| tables.routes().seen_files(watched.id))?
            .into_iter()
            .map(|(path, taken)| (path, (taken.version, 0)))
            .collect();
        Ok(Self {
            fresh: HashMap::new(),
            orphans: Vec::new(),
            downloads: Downloads::default(),
            known,
            scans: 0,
            scanned: Instant::now(),
            unsaved: Vec::new(),
            warned: HashSet::new(),
            watched,
            rules,
        })
    }

    /// Whether a scan has seen a work file here, new or not. A signal can name no other.
    pub fn has_work(&self, path: &Path) -> bool {
        (self.fresh.contains_key(path) || self.known.contains_key(path)) && self.rules.role(path) == Some(Role::Work)
    }

    /// Returns whether it takes a scan to know more.
    pub fn apply(&mut self, news: PendingChanges) -> Result<bool, Error> {
        let mut wants_scan = news.wants_scan;
        for path in &news.forgotten {
            self.fresh.remove(path);
            self.known.remove(path);
            if let Some(taken) = self.watched.read(|tables| tables.routes().seen_file(self.watched.id, path))? {
                self.known.insert(path.clone(), (taken.version, self.scans));
            }
        }
        for path in news.touched.iter().chain(&news.forgotten) {
            // A folder may have come with files in it. One on another volume is for the scan to report.
            wants_scan |= self.look_at(path)?.is_some_and(|stat| stat.kind == Kind::Folder) && self.rules.enters(path);
        }
        Ok(wants_scan)
    }

    /// Returns whether it found a file that a second scan must confirm.
    pub fn scan(&mut self) -> Result<bool, Error> {
        (self.scans, self.scanned) = (self.scans + 1, Instant::now());
        let (rules, mut unseen, mut claimed) = (self.rules.clone(), Vec::new(), Vec::new());
        self.downloads = Downloads::default();
        for root in rules.roots() {
            let mut walk = WalkDir::new(root).min_depth(1).into_iter();
            while let Some(entry) = walk.next() {
                match entry {
                    Err(error) => unseen.extend(
                        error.path().map(|path| self.cannot_see(path, error.io_error().map(eoj_disk::explain))),
                    ),
                    Ok(entry) if !entry.file_type().is_dir() => {
                        match rules.role(entry.path()).map(|role| (role, source::stat(entry.path(), Links::Keep))) {
                            Some((role, Ok(stat))) => self.see(entry.path(), role, stat, false)?,
                            Some((_, Err(error))) if error.kind() == std::io::ErrorKind::NotFound => {}
                            Some((_, Err(error))) => {
                                unseen.push(self.cannot_see(entry.path(), Some(eoj_disk::explain(&error))))
                            }
                            None if entry.depth() == 1 && claimed::parse(entry.file_name()).is_some() => {
                                claimed.push(entry.into_path());
                            }
                            None => self.downloads.see(entry.path()),
                        }
                    }
                    Ok(folder) if !rules.enters(folder.path()) || rules.roots().any(|root| root == folder.path()) => {
                        walk.skip_current_dir()
                    }
                    Ok(folder) if !is_on_same_volume(root, folder.path()) => {
                        unseen.push(self.cannot_see(
                            folder.path(),
                            Some("it is another volume, so give it a route of its own".into()),
                        ));
                        walk.skip_current_dir();
                    }
                    Ok(folder) if SourceFolder::open(folder.path()).is_ok_and(|folder| folder.is_state()) => {
                        unseen.push(self.cannot_see(folder.path(), Some("it is a state folder".into())));
                        walk.skip_current_dir();
                    }
                    Ok(_) => {}
                }
            }
        }
        self.orphans = claimed::orphans(self.watched.ledger(), claimed)?;
        let scans = self.scans;
        self.fresh.retain(|_, fresh| fresh.scan == scans);
        // A file that a new pattern leaves out is still there, and must not be sent again when the pattern goes.
        let is_gone = |path: &Path| !unseen.iter().any(|unseen| path.starts_with(unseen)) && is_missing(path);
        let gone = self.known.extract_if(|path, (_, scan)| *scan != scans && is_gone(path));
        self.unsaved.extend(gone.map(|(path, (version, _))| (path, version, None)));
        Ok(self.fresh.values().any(|fresh| fresh.confirmed.is_none()))
    }

    pub fn save(&mut self) -> Result<(), Error> {
        if self.unsaved.is_empty() {
            return Ok(());
        }
        let route = self.watched.id;
        self.watched.check_present()?;
        self.watched.commit(|tables| {
            for (path, version, new) in std::mem::take(&mut self.unsaved) {
                let is_current =
                    tables.routes().seen_file(route, &path)?.is_some_and(|old| old.version.looks_like(version));
                if is_current && (new.is_some() || is_missing(&path)) {
                    tables.routes().set_seen_file(route, &path, new)?;
                }
            }
            Ok(())
        })
    }

    pub fn is_unchanged(&mut self, path: &Path) -> Result<bool, Error> {
        let before = self.version_of(path);
        self.look_at(path)?;
        Ok(before.is_some() && before == self.version_of(path))
    }

    /// The unfinished file that an empty one is only holding a place for.
    pub fn download_for(&self, path: &Path) -> Option<PathBuf> {
        let empty = self.fresh.get(path).filter(|fresh| fresh.version.size == 0)?.version;
        self.downloads.bound_for(path).find(|download| is_under_way(&self.rules.source(download), empty))
    }

    /// Returns whether that is news.
    pub fn mark_opaque(&mut self, path: &Path) -> bool {
        self.fresh.get_mut(path).is_some_and(|fresh| !std::mem::replace(&mut fresh.is_opaque, true))
    }

    pub fn queued_job(&self, set: &Set) -> QueuedJob {
        let member = |path: &PathBuf| {
            let is_signal = set.signal.as_ref() == Some(path);
            Some(QueuedFile { path: path.clone(), at: path.clone(), version: self.version_of(path)?, is_signal })
        };
        QueuedJob { members: set.paths().filter_map(member).collect(), ..QueuedJob::default() }
    }

    pub fn note_queued(&mut self, queued_jobs: &[QueuedJob]) {
        for member in queued_jobs.iter().flat_map(|queued_job| &queued_job.members) {
            self.fresh.remove(&member.path);
            self.known.insert(member.path.clone(), (member.version, self.scans));
        }
    }

    fn version_of(&self, path: &Path) -> Option<Version> {
        self.fresh.get(path).map(|fresh| fresh.version).or_else(|| self.known.get(path).map(|known| known.0))
    }

    fn look_at(&mut self, path: &Path) -> Result<Option<Stat>, Error> {
        let source = self.rules.source(path);
        let folder = source.folder().ok();
        let stat = folder.as_ref().and_then(|folder| folder.stat(source.name(), Links::Keep).ok());
        if stat.is_some() {
            self.downloads.see(path);
        }
        let is_ours = |stat: &Stat| {
            stat.kind != Kind::Folder
                && self.rules.locate(path).is_some_and(|(root, _)| is_on_same_volume(root, path))
                && !folder.as_ref().is_some_and(SourceFolder::is_state)
        };
        match self.rules.role(path).zip(stat.filter(is_ours)) {
            Some((role, stat)) => self.see(path, role, stat, true)?,
            None => {
                self.fresh.remove(path);
                if is_missing(path) {
                    self.unsaved
                        .extend(self.known.remove_entry(path).map(|(path, (version, _))| (path, version, None)));
                }
            }
        }
        Ok(stat)
    }

    fn see(&mut self, path: &Path, role: Role, stat: Stat, is_event: bool) -> Result<(), Error> {
        let (version, scan) = (Version::from(stat), self.scans);
        if let Some(known) = self.known.get_mut(path) {
            known.1 = scan;
            if known.0 == version {
                return Ok(());
            }
        }
        let earlier = self.fresh.get_mut(path);
        let was_seen = earlier.as_ref().is_some_and(|earlier| earlier.confirmed.is_some() || earlier.scan != scan);
        if let Some(fresh) = earlier.filter(|fresh| fresh.version == version) {
            (fresh.confirmed, fresh.scan) = (fresh.confirmed.or_else(|| was_seen.then(Instant::now)), scan);
        } else if self.known.contains_key(path) && self.is_taken(path, version)? {
            self.fresh.remove(path);
            self.known.insert(path.into(), (version, scan));
        } else {
            let since = Instant::now();
            let fresh = Fresh {
                version,
                kind: stat.kind,
                role,
                since,
                confirmed: (is_event || was_seen).then_some(since),
                is_opaque: false,
                listed: OnceCell::new(),
                scan,
            };
            self.fresh.insert(path.into(), fresh);
        }
        Ok(())
    }

    /// A `chmod`, a backup or a remount changes a file's version and not its content.
    fn is_taken(&mut self, path: &Path, now: Version) -> Result<bool, Error> {
        let Some(SeenFile { version: old, hash }) =
            self.watched.read(|tables| tables.routes().seen_file(self.watched.id, path))?
        else {
            return Ok(false);
        };
        // A job that is still queued sends whatever the file holds by then.
        let Some(hash) = hash else { return Ok(old.looks_like(now)) };
        let has_hash = || self.rules.source(path).open().and_then(SourceFile::hash).map_or(true, |found| found == hash);
        let is_same = (old.size, old.modified) == (now.size, now.modified) && (old == now || has_hash());
        self.unsaved.extend(is_same.then(|| (path.into(), old, Some(SeenFile { version: now, hash: Some(hash) }))));
        Ok(is_same)
    }

    fn cannot_see(&mut self, path: &Path, why: Option<String>) -> PathBuf {
        if !is_missing(path) && self.warned.insert(path.into()) {
            self.watched.warn(format!("passing over {}: {}", Printable::path(path), why.unwrap_or_default()));
        }
        path.into()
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
