//! An export whose files are removed once they have been collected, each by only one collector.
//!
//! A file that is ready is *claimed* by a rename into `.eoj-claimed-COLLECTOR`, in its own folder. That is durable before
//! the file is offered. No other collector looks there, and the claim needs no record, so it holds among all the
//! processes and ledgers that serve one folder. It ends when a get of that collector has run to its end, or by a person.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use eoj_agent::State;
use eoj_disk::source::{SourceFolder, SourcePath, Version, if_reachable};
use eoj_disk::{Context, Error, Kind, Links, NamePattern, Stat, Use, Users, if_present, system};
use eoj_protocol::types::{Hash, Printable, Timestamp};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::names::{Names, is_own_name};
use super::readiness::{SETTLE, SETTLE_WHEN_OPAQUE, is_bound_for, is_temporary, is_under_way, strip_unfinished_ending};

const PREFIX: &str = ".eoj-claimed-";
const MEMORY_FOR_NAMES: usize = 4 << 20;
/// Of one folder's unfinished downloads.
const MOST_DOWNLOADS: usize = 10_000;

/// For one get.
pub struct Mailbox {
    /// The name of its collector's folders.
    claims: OsString,
    settle: Option<Duration>,
    is_dry_run: bool,
    began: Instant,
    stop: CancellationToken,
    /// The folders of claims that it has been in, each with whether it needs a flush.
    used: Mutex<BTreeMap<PathBuf, (SourcePath, bool)>>,
    /// The last folder that had an empty file, with its unfinished files.
    downloads: Mutex<Option<(PathBuf, Vec<OsString>)>>,
}

pub enum Claim {
    /// It is the collector's, and is now at that path.
    Made(SourcePath),
    NotReady(String),
    /// Another collector has it.
    Gone,
}

impl Mailbox {
    /// `collector` also names the lock that keeps it to one get at a time.
    pub fn new(collector: Hash, settle: Option<Duration>, is_dry_run: bool, stop: CancellationToken) -> Self {
        let (used, downloads) = Default::default();
        Self {
            claims: format!("{PREFIX}{collector}").into(),
            settle,
            is_dry_run,
            began: Instant::now(),
            stop,
            used,
            downloads,
        }
    }

    /// As in a watched folder.
    pub fn passes_over(name: &OsStr, kind: Kind) -> bool {
        let name = name.as_encoded_bytes();
        name.starts_with(b".") || !(kind == Kind::Folder || (kind == Kind::File && !is_temporary(name)))
    }

    /// What an earlier get of this collector has claimed in the folder `at`, and not delivered.
    pub fn claimed_in(
        &self,
        at: &SourcePath,
        opened: &SourceFolder,
        pattern: Option<&NamePattern>,
        most_bytes: usize,
    ) -> io::Result<Option<Names>> {
        let Some(folder) = if_present(opened.enter(&self.claims))? else { return Ok(None) };
        let claims = at.child(&self.claims);
        // That get may have died before its flush.
        self.note_change(&claims);
        Names::new(claims, &folder, pattern.cloned(), most_bytes).map(Some)
    }

    /// `folder` is the one that the file `at` is in. It waits for one that was there at the start, and is about to settle.
    pub fn claim(&self, at: &SourcePath, folder: &SourceFolder, stat: Stat) -> io::Result<Claim> {
        if at.above().name() == self.claims {
            return Ok(Claim::Made(at.clone()));
        }
        if let Some(why) = self.wait_until_ready(at, folder, stat)? {
            return Ok(Claim::NotReady(why));
        }
        if self.is_dry_run {
            return Ok(Claim::Made(at.clone()));
        }
        let (name, claims) = (at.name(), self.open_claims(at, folder)?);
        match folder.rename_new(name, &claims, name) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Claim::Gone),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                return Ok(Claim::NotReady("an earlier file of that name is being collected".into()));
            }
            renamed => renamed?,
        }
        // A writer may have opened it, or put another file in its place, just before the rename.
        let is_same = Version::from(stat).looks_like(claims.stat(name, Links::Keep)?);
        if !is_same || claims.use_of(name, Users::Writers) == Use::Open {
            claims.move_to_free_name(name, folder, name)?;
            return Ok(Claim::NotReady("it is being written".into()));
        }
        Ok(Claim::Made(at.above().child(&self.claims).child(name)))
    }

    /// Call it before any of the claimed files is offered.
    pub fn sync(&self) -> Result<(), Error> {
        for (claims, has_changed) in self.used.lock().values_mut().filter(|(_, has_changed)| *has_changed) {
            let sync = || claims.enter()?.sync().and_then(|()| claims.folder()?.sync());
            if_reachable(sync()).context("flush", || claims.path())?;
            *has_changed = false;
        }
        Ok(())
    }

    /// For when every job has ended: puts back what the collector has not taken, so that any other may.
    pub fn release(&self) -> Result<(), Error> {
        let used = std::mem::take(&mut *self.used.lock());
        used.values().try_for_each(|(claims, _)| put_back_all(claims, |_, _| {}))
    }

    /// Gives what it still waits for, if anything.
    fn wait_until_ready(&self, at: &SourcePath, folder: &SourceFolder, stat: Stat) -> io::Result<Option<String>> {
        let (settle, now) = match folder.use_of(at.name(), Users::Writers) {
            Use::Open => return Ok(Some("it is open for writing".into())),
            Use::Free => (self.settle.unwrap_or(SETTLE), system::now()),
            // Its times may be those of a file server, whose clock can be behind ours.
            Use::Unknown if !self.is_dry_run => {
                (self.settle.unwrap_or(SETTLE_WHEN_OPAQUE), system::now().min(self.volume_time(at, folder)?))
            }
            Use::Unknown => (self.settle.unwrap_or(SETTLE_WHEN_OPAQUE), system::now()),
        };
        if stat.size == 0
            && let Some(download) = self.download_for(at, folder, stat)?
        {
            return Ok(Some(format!(
                "it is empty, and {} is on its way there",
                Printable(download.as_encoded_bytes())
            )));
        }
        let due = Instant::now() + settle.saturating_sub(now.since(stat.changed)).min(Duration::from_secs(1 << 30));
        let not_settled = format!("it has changed within the last {}s", settle.as_secs_f64());
        if due > Instant::now() {
            if self.is_dry_run || due > self.began + settle.min(SETTLE) {
                return Ok(Some(not_settled));
            }
            while due > Instant::now() && !self.stop.is_cancelled() {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        Ok(self.stop.is_cancelled().then_some(not_settled))
    }

    /// No later than now, by the clock that gives that folder's files their times.
    fn volume_time(&self, at: &SourcePath, folder: &SourceFolder) -> io::Result<Timestamp> {
        Ok(self.open_claims(at, folder)?.own_stat()?.changed)
    }

    fn open_claims(&self, at: &SourcePath, folder: &SourceFolder) -> io::Result<SourceFolder> {
        let claims = folder.create_and_enter(&self.claims)?;
        self.note_change(&at.above().child(&self.claims));
        Ok(claims)
    }

    fn note_change(&self, claims: &SourcePath) {
        if !self.is_dry_run {
            self.used.lock().insert(claims.path().into(), (claims.clone(), true));
        }
    }

    /// The unfinished file that is going to take the place of an empty one.
    fn download_for(&self, at: &SourcePath, folder: &SourceFolder, empty: Stat) -> io::Result<Option<OsString>> {
        let (above, mut known) = (at.above(), self.downloads.lock());
        if known.as_ref().is_none_or(|(path, _)| path != above.path()) {
            let mut names = Vec::new();
            folder.visit_names(|name| {
                if names.len() < MOST_DOWNLOADS && strip_unfinished_ending(name.as_encoded_bytes()).is_some() {
                    names.push(name.to_owned());
                }
            })?;
            *known = Some((above.path().into(), names));
        }
        let is_for_it = |name: &&OsString| {
            is_bound_for(name.as_encoded_bytes(), at.name().as_encoded_bytes())
                && is_under_way(&above.child(name), empty.into())
        };
        Ok(known.iter().flat_map(|(_, names)| names).find(is_for_it).cloned())
    }
}

/// Where a claimed file was found.
pub fn without_claim(path: &Path) -> PathBuf {
    path.iter().filter(|name| !name.as_encoded_bytes().starts_with(PREFIX.as_bytes())).collect()
}

/// Ends the claims under `top` of each collector that has no get running. It tells `report` where each file was and where
/// it is, and says whether it has found any claim. For eoj's own command. Not part of the stable interface.
#[doc(hidden)]
pub fn unclaim_mailbox(state: &State, top: &Path, mut report: impl FnMut(&Path, &Path)) -> Result<bool, Error> {
    let (mut folders, mut has_found) = (vec![SourcePath::pin(&state.disk, top).context("open", || top)?], false);
    while let Some(at) = folders.pop() {
        let list = || {
            let (opened, mut names) = (at.enter()?, Vec::new());
            opened.visit_names(|name| {
                if opened.stat(name, Links::Keep).is_ok_and(|stat| stat.kind == Kind::Folder) {
                    names.push(name.to_owned());
                }
            })?;
            Ok(names)
        };
        for name in list().context("list", || at.path())? {
            let collector = name.as_encoded_bytes().strip_prefix(PREFIX.as_bytes()).and_then(Hash::from_hex);
            let (Some(collector), claims) = (collector, at.child(&name)) else {
                folders.extend((!name.as_encoded_bytes().starts_with(b".")).then(|| at.child(&name)));
                continue;
            };
            has_found = true;
            let why = "its collector is at work; wait for that to end";
            let _lock = state
                .try_lock(collector)?
                .ok_or_else(|| Error::InUse { path: claims.path().into(), why: why.into() })?;
            put_back_all(&claims, &mut report)?;
        }
    }
    Ok(has_found)
}

/// A file whose name has been taken meanwhile gets a suffix. One that was being removed has a receipt, and stays.
fn put_back_all(claims: &SourcePath, mut report: impl FnMut(&Path, &Path)) -> Result<(), Error> {
    let mut put_back = || {
        let (from, to) = (claims.enter()?, claims.folder()?);
        let mut names = Names::new(claims.clone(), &from, None, MEMORY_FOR_NAMES)?;
        while let Some(file) = names.next_path()? {
            if !is_own_name(file.name()) {
                let name = from.move_to_free_name(file.name(), &to, file.name())?;
                report(file.path(), claims.above().child(&name).path());
            }
        }
        to.sync().and_then(|()| from.sync())?;
        drop(from);
        _ = to.remove_folder(claims.name());
        Ok(())
    };
    if_reachable(put_back()).map(drop).context("put back the files in", || claims.path())
}
