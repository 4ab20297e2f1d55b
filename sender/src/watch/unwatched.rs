//! A queue that no watcher works on, since its route has left the config.

use std::path::{Path, PathBuf};

use eoj_agent::{Lock, State};
use eoj_disk::Context;
use eoj_disk::source::SourcePath;
use eoj_ledger::{AuditEvent, AuditKind, JobKey, Listing, OperatorRequest, Query, SeenFile, Stage, Tables};
use eoj_protocol::types::{Hash, JobId, PartnerName, Printable, RelativePath};

use super::claimed;
use super::queued_job::Row;
use super::rules::route_id;
use crate::Error;
use crate::destination::identity_of;
use crate::job::is_sealed;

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

impl<'a> UnwatchedQueue<'a> {
    /// `None` if a watcher has the route.
    pub fn open(state: &'a State, route: Hash) -> Result<Option<Self>, Error> {
        let Some(_lock) = state.try_lock(route).map_err(Error::storage)? else { return Ok(None) };
        let volumes = state.ledger.read(|tables| tables.places().volumes(route)).map_err(Error::storage)?;
        Ok(Some(Self { state, route, folders: volumes.into_iter().map(|volume| volume.folder).collect(), _lock }))
    }

    /// Gives the job's files their names back. It returns whether its receiver may have published it all the same.
    pub fn cancel(&self, key: &JobKey) -> Result<bool, Error> {
        let Some((row, is_in_doubt)) = self.read(key.job)? else { return Ok(false) };
        let mut restored = Vec::new();
        for (index, file) in row.record.files.iter().enumerate() {
            let top = self.folder_of(&file.path)?;
            // A crash may have come between its rename and the record of that.
            let names = claimed::names(row.job, index, file.path.strip_prefix(top).unwrap_or(&file.path));
            let to = SourcePath::under(&self.state.disk, top, &file.path);
            for aside in names.iter().map(|name| top.join(name)).chain(file.is_claimed().then(|| file.at.clone())) {
                let from = SourcePath::under(&self.state.disk, top, &aside);
                if to.was_renamed_to(&from).context("examine", || &aside).map_err(Error::storage)? {
                    restored.push((claimed::put_back(&from, &to).map_err(Error::storage)?, file.version));
                }
            }
        }
        self.commit(|tables| {
            for (path, version) in &restored {
                tables.routes().set_seen_file(self.route, path, Some(SeenFile::without_receipt(*version)))?;
            }
            tables.audit().add(&note(key, AuditKind::Cancelled, "on request, while nothing watched its route"))?;
            tables.routes().dequeue(key.job)
        })?;
        Ok(is_in_doubt)
    }

    /// The route that takes the same folder to that partner and folder.
    pub fn find_route(&self, partner: &PartnerName, folder: &Path) -> Result<Hash, Error> {
        let identity = identity_of(self.state, partner)?;
        let destination = RelativePath::from_typed(folder.as_os_str().as_encoded_bytes()).map_err(Error::config)?;
        for id in self.folders.iter().map(|folder| route_id(folder, &identity, &destination)) {
            let queue = self.state.ledger.read(|tables| tables.routes().queue_of(id)).map_err(Error::storage)?;
            if queue.is_some() && id != self.route {
                return Ok(id);
            }
        }
        let watched = Printable::path(self.folders.first().map_or(Path::new("its folder"), PathBuf::as_path));
        Err(Error::config(format!(
            "no other route takes {watched} to {partner}:{destination}; start a watcher with one first"
        )))
    }

    /// Puts the job at the end of that route's queue, under a new id. It returns whether it is held there, because its
    /// first receiver may have published it.
    pub fn move_to(&self, key: &JobKey, route: Hash) -> Result<bool, Error> {
        let Some((row, is_in_doubt)) = self.read(key.job)? else { return Ok(false) };
        if row.stage == Stage::Claiming {
            // The names aside follow from the old id. The other route finds the files by itself once they are back.
            return self.cancel(key);
        }
        let (old_partner, job) = (&key.partner, JobId::generate());
        let held = is_in_doubt
            .then(|| format!("it is in doubt: look at {old_partner} for whether it was delivered before it was moved"));
        let mut moved = Row { job, held, stage: if is_in_doubt { Stage::Passed } else { Stage::Ready }, ..row };
        moved.record.needs_new_id = false;
        moved.record.cancel_pending = false;
        self.commit(|tables| {
            tables.routes().dequeue(key.job)?;
            if !has_taken(tables, route, &moved)? {
                self.enqueue(tables, key, route, &moved)?;
            }
            tables.audit().add(&note(
                key,
                AuditKind::Cancelled,
                &format!("it was moved to another route, as job {job}"),
            ))
        })?;
        Ok(is_in_doubt)
    }

    fn enqueue(&self, tables: &Tables, from: &JobKey, route: Hash, row: &Row) -> Query<()> {
        let routes = tables.routes();
        routes.enqueue(route, row.job, row.stage, &row.record)?;
        routes.update_queued(row)?;
        for file in row.record.files.iter().filter(|file| !file.is_claimed()) {
            routes.set_seen_file(route, &file.path, Some(SeenFile::without_receipt(file.version)))?;
        }
        let key =
            JobKey { partner: routes.partner_of(route)?.unwrap_or(from.partner.clone()), job: row.job, ..from.clone() };
        tables.listings().add(&Listing::new(key, row.record.work().map(|file| (&file.path, file.version.size))))?;
        // Its watcher looks at its queue again for a request.
        if row.held.is_none() {
            tables.requests().ask(row.job, OperatorRequest::Retry)?;
        }
        Ok(())
    }

    /// With whether it is sealed.
    fn read(&self, job: JobId) -> Result<Option<(Row, bool)>, Error> {
        let read = |tables: &Tables| Ok(tables.routes().get_queued(job)?.zip(Some(is_sealed(tables, job)?)));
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

/// Files that were not claimed may have been found by that route itself.
fn has_taken(tables: &Tables, route: Hash, row: &Row) -> Query<bool> {
    for file in &row.record.files {
        let seen = tables.routes().seen_file(route, &file.path)?;
        if file.is_claimed() || !seen.is_some_and(|seen| seen.version.looks_like(file.version)) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn note(key: &JobKey, kind: AuditKind, detail: &str) -> AuditEvent {
    AuditEvent::new(key.role, &key.partner, Some(key.job), kind, detail)
}
