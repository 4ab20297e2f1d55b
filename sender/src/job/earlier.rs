//! Finds the sealed jobs that earlier sends left, and that this one must ask about before it sends their files again.
//!
//! A job is known by its files and where they go, never by a command line, which a glob alone can change.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use eoj_protocol::types::RelativePath;
use eoj_protocol::wire::{Entry, EntryKind, Offer};
use eoj_store::Lock;
use eoj_store::source::{self, Links, SourcePath, Version};

use super::Job;
use crate::Error;
use crate::route::Route;
use crate::source::{Source, absolute, means_contents};

pub struct Earlier {
    /// Oldest first. Only their receipts are wanted.
    pub jobs: Vec<Job>,
    /// Those of the sends that sealed them, so that no other rerun takes them up too.
    pub locks: Vec<Lock>,
}

/// A source that an earlier job has dealt with, and that this send's walk must pass over.
pub struct DoneEarlier {
    /// Under the partner's folder.
    pub target: RelativePath,
    pub path: PathBuf,
    pub version: Version,
}

impl Earlier {
    /// `None` while a send that still runs has sealed one of the files. The caller holds the route's own lock.
    pub fn find(route: &Route, sources: &[PathBuf]) -> Result<Option<Self>, Error> {
        let state = &route.shared.state;
        let sealed = state.ledger.read(|tables| tables.sealed_by_sends(route.peer())).map_err(Error::storage)?;
        let (requested, mut jobs, mut locks) = (Requested::new(route, sources), Vec::new(), HashMap::new());
        for (id, owner) in sealed {
            let Some(mut job) = Job::revive(route, id, true)? else { continue };
            let is_own = owner == route.identity;
            job.is_requested = vec![is_own; job.problems.len()];
            if !is_own {
                requested.mark(&mut job);
                let overlaps = job.is_requested.contains(&true);
                if !overlaps && !job.is_left_to_tidy(route) {
                    continue;
                }
                if !locks.contains_key(&owner) {
                    match state.try_lock(owner).map_err(Error::storage)? {
                        Some(lock) => _ = locks.insert(owner, lock),
                        None if overlaps => return Ok(None),
                        None => continue,
                    }
                }
                // Its owner may have ended it just before letting go of the lock.
                if !state.ledger.read(|tables| super::is_sealed(tables, id)).map_err(Error::storage)? {
                    continue;
                }
            }
            jobs.push(job);
        }
        Ok(Some(Self { jobs, locks: locks.into_values().collect() }))
    }
}

impl Job {
    /// Whether its sources were being removed and none is left under its name, so that no rerun can name one.
    fn is_left_to_tidy(&self, route: &Route) -> bool {
        let (offer, sources) = (&self.plan.offer, &self.plan.sources);
        let mut files = offer.entries.iter().zip(sources).filter(|(entry, _)| entry.kind != EntryKind::Folder);
        route.remove_sources
            && offer.folder == route.folder
            && files.all(|(entry, source)| entry.source.is_some() && source.stat().is_err())
    }
}

/// What a send was asked for, by where it would arrive.
struct Requested<'a> {
    route: &'a Route,
    by_name: HashMap<&'a OsStr, Vec<&'a Path>>,
    /// Folders that stand for what is in them.
    contents: Vec<&'a Path>,
}

impl<'a> Requested<'a> {
    fn new(route: &'a Route, sources: &'a [PathBuf]) -> Self {
        let mut requested = Self { route, by_name: HashMap::new(), contents: Vec::new() };
        for path in sources {
            match path.file_name().filter(|_| !means_contents(path)) {
                Some(name) => requested.by_name.entry(name).or_default().push(path),
                None => requested.contents.push(path),
            }
        }
        requested
    }

    /// Notes which of a job's entries this send has too, and gives them this send's spelling.
    fn mark(&self, job: &mut Job) {
        if job.plan.offer.meta != self.route.meta {
            return;
        }
        let plan = Arc::make_mut(&mut job.plan);
        for (index, (entry, source)) in plan.offer.entries.iter().zip(&mut plan.sources).enumerate() {
            if let Some(path) = self.find(&plan.offer, entry, source) {
                source.at = SourcePath::named(&absolute(&path));
                job.is_requested[index] = true;
            }
        }
    }

    /// The path at which this send would find that source for that target.
    fn find(&self, offer: &Offer, entry: &Entry, source: &Source) -> Option<PathBuf> {
        let target = offer.folder.as_path().join(entry.path.as_path());
        let name = target.strip_prefix(self.route.folder.as_path()).ok()?;
        let is_wanted = RelativePath::new(name.as_os_str().as_encoded_bytes())
            .is_ok_and(|name| !name.is_empty() && self.route.filter.allows_file(&name));
        if entry.kind == EntryKind::Folder || !is_wanted {
            return None;
        }
        let named = self.by_name.get(name.iter().next()?).into_iter().flatten().filter_map(|path| path.parent());
        let mut paths = named.chain(self.contents.iter().copied()).map(|folder| folder.join(name));
        paths.find(|path| is_same_file(path, source) || is_same_place(path, source))
    }
}

fn is_same_file(path: &Path, source: &Source) -> bool {
    source::stat(path, source.links).is_ok_and(|stat| source.version.looks_like(stat))
}

/// For a source that has been removed or has changed.
fn is_same_place(path: &Path, source: &Source) -> bool {
    let folder = |path: &Path| {
        let stat = source::stat(absolute(path).parent()?, Links::Follow).ok()?;
        Some((stat.volume.device, stat.inode))
    };
    path.file_name() == source.path().file_name() && folder(path).is_some_and(|id| Some(id) == folder(source.path()))
}
