//! A queue that no watcher works on, since its route has left the config.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use eoj_agent::{Lock, State};
use eoj_disk::Context;
use eoj_disk::source::{SourcePath, Version};
use eoj_ledger::{
    AuditEvent, AuditKind, JobKey, Listing, OperatorRequest, Query, Role, SeenFile, Selection, Stage, Tables,
};
use eoj_protocol::types::{Hash, JobId, PartnerName, Printable, RelativePath};

use super::claimed;
use super::queued_job::Row;
use super::rules::route_id;
use crate::Error;
use crate::destination::identity_of;

/// No watcher can start on the route while this lasts. Its calls block. For eoj's own command. Not part of the stable
/// interface.
#[doc(hidden)]
pub struct UnwatchedQueue<'a> {
    state: &'a State,
    route: Hash,
    /// Those that it has scanned.
    folders: Vec<PathBuf>,
    _lock: Lock,
}

/// One to which such a queue's jobs can be moved. Not part of the stable interface.
#[doc(hidden)]
pub struct OtherRoute {
    id: Hash,
    partner: PartnerName,
    /// For the hash of each source's path, the last job that has taken it to that partner.
    newest_jobs: HashMap<Hash, JobId>,
}

/// What has become of a job. Not part of the stable interface.
#[doc(hidden)]
pub enum Moved {
    Queued,
    /// With the reason.
    Held(String),
    /// Its files were not claimed, so the other route finds them by itself.
    LeftInFolder,
}

/// A claimed file that has a name again.
struct Restored<'a> {
    folder: &'a Path,
    path: PathBuf,
    version: Version,
}

impl<'a> UnwatchedQueue<'a> {
    /// `None` if a watcher has the route.
    pub fn open(state: &'a State, route: Hash) -> Result<Option<Self>, Error> {
        let Some(_lock) = state.try_lock(route).map_err(Error::storage)? else { return Ok(None) };
        let volumes = state.ledger.read(|tables| tables.places().volumes(route)).map_err(Error::storage)?;
        Ok(Some(Self { state, route, folders: volumes.into_iter().map(|volume| volume.folder).collect(), _lock }))
    }

    /// Gives the job's files their names back, to be sent only if they change. It returns whether its receiver may have
    /// published it all the same.
    pub fn cancel(&self, key: &JobKey) -> Result<bool, Error> {
        let Some((row, is_sealed)) = self.read(key.job)? else { return Ok(false) };
        let restored = self.put_back(&row)?;
        self.commit(|tables| {
            for Restored { folder, path, version } in &restored {
                for route in tables.routes().watching(folder)? {
                    tables.routes().set_seen_file(route, path, Some(SeenFile::without_receipt(*version)))?;
                }
            }
            end(tables, key, "on request, while nothing watched its route")
        })?;
        Ok(is_sealed)
    }

    fn put_back(&self, row: &Row) -> Result<Vec<Restored<'_>>, Error> {
        let mut restored = Vec::new();
        for (index, file) in row.record.files.iter().enumerate() {
            let folder = self.folder_of(&file.path)?;
            // A crash may have come between its rename and the record of that.
            let names = claimed::names(row.job, index, file.path.strip_prefix(folder).unwrap_or(&file.path));
            let to = SourcePath::under(&self.state.disk, folder, &file.path);
            for aside in names.iter().map(|name| folder.join(name)).chain(file.is_claimed().then(|| file.at.clone())) {
                let from = SourcePath::under(&self.state.disk, folder, &aside);
                if to.was_renamed_to(&from).context("examine", || &aside).map_err(Error::storage)? {
                    let path = claimed::put_back(&from, &to).map_err(Error::storage)?;
                    restored.push(Restored { folder, path, version: file.version });
                }
            }
        }
        Ok(restored)
    }

    /// The route that takes the same folder to that partner and folder.
    pub fn find_route(&self, partner: &PartnerName, folder: &Path) -> Result<OtherRoute, Error> {
        let identity = identity_of(self.state, partner)?;
        let destination = RelativePath::from_native(folder).map_err(Error::config)?;
        for id in self.folders.iter().map(|folder| route_id(folder, &identity, &destination)) {
            if id != self.route
                && let Some(other) =
                    self.state.ledger.read(|tables| self.describe(tables, id)).map_err(Error::storage)?
            {
                return Ok(other);
            }
        }
        let watched = Printable::path(self.folders.first().map_or(Path::new("its folder"), PathBuf::as_path));
        Err(Error::config(format!(
            "no other route takes {watched} to {partner}:{destination}; start a watcher with one first"
        )))
    }

    fn describe(&self, tables: &Tables, id: Hash) -> Query<Option<OtherRoute>> {
        let Some(partner) = tables.routes().partner_of(id)? else { return Ok(None) };
        let since = tables.routes().oldest_job(self.route)?.map(|job| job.time());
        let mut newest_jobs = HashMap::new();
        let wanted = Selection { partner: Some(partner.clone()), since, ..Selection::default() };
        tables.listings().each_selected(&wanted, |_, listing| {
            if listing.key.role == Role::Sender && tables.routes().route_of(listing.key.job)? != Some(self.route) {
                newest_jobs.extend(listing.paths().map(|path| (hash_of(path), listing.key.job)));
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(Some(OtherRoute { id, partner, newest_jobs }))
    }

    /// Puts the job at the end of that route's queue, under a new id.
    pub fn move_to(&self, key: &JobKey, other: &OtherRoute) -> Result<Moved, Error> {
        let Some((row, is_sealed)) = self.read(key.job)? else { return Ok(Moved::Queued) };
        // While it is being claimed, the names aside follow from its id.
        if row.stage == Stage::Claiming || !row.record.files.iter().all(|file| file.is_claimed()) {
            self.put_back(&row)?;
            self.commit(|tables| end(tables, key, "its files were left to another route"))?;
            return Ok(Moved::LeftInFolder);
        }
        let is_outdated = row.record.work().any(|file| other.newest_jobs.get(&hash_of(&file.path)) > Some(&row.job));
        let held = if is_sealed {
            Some(format!("it is in doubt: look at {} for whether it was delivered before it was moved", key.partner))
        } else if is_outdated {
            Some("a later file of that name has been sent since, which this one could replace".into())
        } else {
            // It may be in doubt, too.
            row.held.as_ref().map(|reason| format!("before it was moved: {reason}"))
        };
        let stage = if held.is_some() { Stage::Passed } else { Stage::Ready };
        let mut moved = Row { job: JobId::generate(), held, stage, ..row };
        moved.record.needs_new_id = false;
        moved.record.cancel_pending = false;
        self.commit(|tables| {
            end(tables, key, &format!("it was moved to another route, as job {}", moved.job))?;
            other.enqueue(tables, &moved)
        })?;
        Ok(moved.held.map_or(Moved::Queued, Moved::Held))
    }

    /// With whether it is sealed.
    fn read(&self, job: JobId) -> Result<Option<(Row, bool)>, Error> {
        let read = |tables: &Tables| Ok(tables.routes().get_queued(job)?.zip(Some(tables.sealed().contains(job)?)));
        self.state.ledger.read(read).map_err(Error::storage)
    }

    fn commit(&self, change: impl FnOnce(&Tables) -> Query<()>) -> Result<(), Error> {
        self.state.ledger.commit(change).map_err(Error::storage)
    }

    fn folder_of(&self, file: &Path) -> Result<&Path, Error> {
        let folder = self.folders.iter().filter(|folder| file.starts_with(folder)).max();
        folder
            .map(PathBuf::as_path)
            .ok_or_else(|| Error::config(format!("{} is in no folder of its route", Printable::path(file))))
    }
}

impl OtherRoute {
    fn enqueue(&self, tables: &Tables, row: &Row) -> Query<()> {
        tables.routes().enqueue(self.id, row.job, row.stage, &row.record)?;
        tables.routes().update_queued(row)?;
        let key = JobKey { role: Role::Sender, partner: self.partner.clone(), job: row.job };
        tables.listings().add(&Listing::new(key, row.record.work().map(|file| (&file.path, file.version.size))))?;
        match &row.held {
            Some(reason) => tables.audit().add(&AuditEvent::new(
                Role::Sender,
                &self.partner,
                Some(row.job),
                AuditKind::Held,
                reason,
            )),
            // Its watcher looks at its queue again for a request.
            None => tables.requests().ask(row.job, OperatorRequest::Retry).map(drop),
        }
    }
}

fn end(tables: &Tables, key: &JobKey, why: &str) -> Query<()> {
    tables.audit().add(&AuditEvent::new(key.role, &key.partner, Some(key.job), AuditKind::Cancelled, why))?;
    tables.routes().dequeue(key.job)
}

fn hash_of(path: &Path) -> Hash {
    Hash::of(path.as_os_str().as_encoded_bytes())
}
