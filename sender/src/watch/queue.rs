//! A route's queue in the ledger, and the ways in which a job joins it, is held, or leaves it with no receipt.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use eoj_agent::State;
use eoj_agent::steps::notice::{NoticeFile, Status};
use eoj_disk::Context;
use eoj_ledger::{OperatorRequest, Query, SeenFile, Stage, Tables};
use eoj_protocol::types::{Hash, JobId, Printable, QueueId};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::changes::Changes;
use super::claim::claim;
use super::claimed;

use super::hooks::Hooks;
use super::queued_job::{Dropped, QueuedFile, QueuedJob, Row};
use super::rules::CurrentRules;
use super::seen::SeenFiles;
use super::volumes::Volumes;
use crate::job_event::{CancelCause, JobEvent};
use crate::report::Reporter;
use crate::{Error, Event};

/// Its calls block.
pub struct RouteQueue {
    state: Arc<State>,
    route: Hash,
    rules: Arc<CurrentRules>,
    seen: SeenFiles,
    volumes: Volumes,
    changes: Arc<Changes>,
    hooks: Arc<Hooks>,
    reporter: Arc<Reporter>,
    lock: Mutex<()>,
    has_grown: Notify,
}

/// Files are queued and put back only through this, so that the ledger and the folder agree.
pub struct LockedQueue<'a> {
    queue: &'a RouteQueue,
    _guard: MutexGuard<'a, ()>,
}

/// Files that have waited too long for what they lack.
pub struct IncompleteSet {
    pub source: PathBuf,
    pub reason: String,
    pub files: Vec<NoticeFile>,
}

impl RouteQueue {
    pub fn new(
        state: Arc<State>,
        route: Hash,
        rules: Arc<CurrentRules>,
        changes: Arc<Changes>,
        hooks: Arc<Hooks>,
        reporter: Arc<Reporter>,
    ) -> Self {
        let (seen, volumes) = (SeenFiles::new(state.clone(), route), Volumes::new(state.clone(), route));
        Self {
            state,
            route,
            rules,
            seen,
            volumes,
            changes,
            hooks,
            reporter,
            lock: Mutex::new(()),
            has_grown: Notify::new(),
        }
    }

    pub fn lock(&self) -> LockedQueue<'_> {
        LockedQueue { queue: self, _guard: self.lock.lock() }
    }

    pub fn seen(&self) -> &SeenFiles {
        &self.seen
    }

    /// See [`Volumes::check_present`].
    pub fn check_present(&self) -> Result<(), Error> {
        self.volumes.check_present(&self.rules.get())
    }

    /// Its id at the receiver.
    pub fn id(&self) -> Result<QueueId, Error> {
        let id = self.read(|tables| tables.routes().queue_of(self.route))?;
        id.ok_or_else(|| Error::config("the ledger has lost the route"))
    }

    /// Up to the first job whose files are not all claimed.
    pub fn page_after(&self, number: u32) -> Result<Vec<Row>, Error> {
        let page = self.read(|tables| tables.routes().queued_after(self.route, number))?;
        Ok(page.into_iter().take_while(|row| row.stage != Stage::Claiming).collect())
    }

    /// A page of the jobs for which there is an `eoj retry` or an `eoj cancel`.
    pub fn requested(&self) -> Result<Vec<Row>, Error> {
        self.read(|tables| tables.routes().requested(self.route))
    }

    pub async fn wait_for_more(&self) {
        self.has_grown.notified().await;
    }

    pub fn wake(&self) {
        self.has_grown.notify_one();
    }

    /// For a job that was held before, and is counted and in the audit trail already.
    pub fn remind_of_held(&self, row: &Row) {
        if let Some(reason) = row.held.clone() {
            self.reporter.emit(Event::Held { job: row.job.to_string(), sources: row.record.sources(), reason });
        }
    }

    /// None is a job yet, so their ids only tell one report from another.
    pub fn report_incomplete(&self, sets: Vec<IncompleteSet>) -> Result<(), Error> {
        let describe = |IncompleteSet { source, reason, files }| {
            let why = format!("{}: {reason}", Printable::path(&source));
            let notice = self.hooks.notice(JobId::generate(), Status::Incomplete, &why, files);
            (JobEvent::Incomplete { source, reason }, notice)
        };
        let sets: Vec<_> = sets.into_iter().map(describe).collect();
        self.commit(|tables| {
            for (event, notice) in &sets {
                self.reporter.audit(tables, notice.job, event)?;
                self.hooks.add(tables, notice)?;
            }
            Ok(())
        })?;
        for (event, notice) in sets {
            self.reporter.announce(notice.job, event);
        }
        Ok(())
    }

    fn read<T>(&self, query: impl FnOnce(&Tables) -> Query<T>) -> Result<T, Error> {
        self.state.ledger.read(query).map_err(Error::storage)
    }

    fn commit(&self, change: impl FnOnce(&Tables) -> Query<()>) -> Result<(), Error> {
        let committed = self.state.ledger.commit(change);
        self.hooks.wake();
        // A commit that fails may yet have been made, and its caller will not get to say so.
        committed.inspect_err(|_| self.wake()).map_err(Error::storage)
    }

    fn list(&self, tables: &Tables, job: JobId, record: &QueuedJob) -> Query<()> {
        tables.listings().add(&self.reporter.listing(job, record.work().map(|file| (&file.path, file.version.size))))
    }

    fn announce_queued(&self, job: JobId, record: &QueuedJob) {
        self.reporter.announce(job, JobEvent::Queued { sources: record.sources() });
    }
}

impl LockedQueue<'_> {
    pub fn commit(&self, change: impl FnOnce(&Tables) -> Query<()>) -> Result<(), Error> {
        self.queue.commit(change)
    }

    /// Follow it with [`finish_claims`](Self::finish_claims).
    ///
    /// The job is committed first, and its files' names aside follow from it. So a crash at any point leaves work that
    /// the next start finishes, and never a hidden file that nothing knows of.
    pub fn enqueue(&self, records: Vec<QueuedJob>) -> Result<(), Error> {
        if records.is_empty() {
            return Ok(());
        }
        let queue = self.queue;
        let stage = if queue.rules.get().claims_files() { Stage::Claiming } else { Stage::Ready };
        let jobs: Vec<_> = records.into_iter().map(|record| (JobId::generate(), record)).collect();
        self.commit(|tables| {
            for (job, record) in &jobs {
                tables.routes().enqueue(queue.route, *job, stage, record)?;
                queue.list(tables, *job, record)?;
                queue.reporter.audit(tables, *job, &JobEvent::Queued { sources: Vec::new() })?;
                for file in &record.files {
                    queue.seen.set(tables, &file.path, SeenFile::without_receipt(file.version))?;
                }
            }
            Ok(())
        })?;
        if stage == Stage::Ready {
            // This frees the records before the feeder wakes and reads them again.
            for (job, record) in jobs {
                queue.announce_queued(job, &record);
            }
            queue.wake();
        }
        Ok(())
    }

    /// Claims the files of every job that is at that stage.
    pub fn finish_claims(&self) -> Result<(), Error> {
        let (queue, rules) = (self.queue, self.queue.rules.get());
        let rows: Vec<Row> = queue.read(|tables| tables.routes().claiming(queue.route))?;
        if rows.is_empty() {
            return Ok(());
        }
        let mut ready = Vec::new();
        for mut row in rows {
            match claim(&rules, &mut row, &queue.reporter).map_err(Error::storage)? {
                Some(why) => self.drop_job(&row, why)?,
                None => ready.push(Row { stage: Stage::Ready, ..row }),
            }
        }
        let claimed = || ready.iter().flat_map(|row| &row.record.files).filter(|file| file.is_claimed());
        let folders: BTreeSet<_> =
            claimed().flat_map(|file| [file.path.parent(), file.at.parent()]).flatten().collect();
        for folder in folders {
            rules.disk.sync_folder(folder).context("flush", || folder).map_err(Error::storage)?;
        }
        self.commit(|tables| {
            claimed().try_for_each(|file| queue.seen.update(tables, &file.seen_update(None)))?;
            ready.iter().try_for_each(|row| tables.routes().update_queued(row))
        })?;
        for row in &ready {
            queue.announce_queued(row.job, &row.record);
        }
        queue.wake();
        Ok(())
    }

    pub fn update(&self, row: &Row) -> Result<(), Error> {
        self.commit(|tables| tables.routes().update_queued(row))
    }

    /// The next run looks at the job's files again.
    pub fn unseal(&self, job: JobId) -> Result<(), Error> {
        self.commit(|tables| tables.sealed().unseal(job))
    }

    /// The same, and the route gets a new queue at the receiver, unless it has left this one already.
    pub fn unseal_and_leave(&self, job: JobId, id: QueueId) -> Result<(), Error> {
        self.commit(|tables| {
            tables.routes().leave_queue(self.queue.route, id)?;
            tables.sealed().unseal(job)
        })
    }

    pub fn hold(&self, row: &mut Row, reason: String) -> Result<(), Error> {
        row.held = Some(reason);
        self.commit(|tables| self.write_hold(tables, row))?;
        self.queue.reporter.announce(row.job, held_event(row));
        Ok(())
    }

    pub fn write_hold(&self, tables: &Tables, row: &Row) -> Query<()> {
        let (hooks, reason) = (&self.queue.hooks, row.held.as_deref().unwrap_or_default());
        tables.routes().update_queued(row)?;
        tables.sealed().unseal(row.job)?;
        self.queue.reporter.audit(tables, row.job, &held_event(row))?;
        hooks.add(tables, &hooks.notice(row.job, Status::Held, reason, row.record.files()))
    }

    pub fn drop_job(&self, row: &Row, why: Dropped) -> Result<(), Error> {
        let (queue, job, record) = (self.queue, row.job, &row.record);
        queue.check_present()?;
        for file in record.files.iter().filter(|file| file.is_claimed()) {
            self.put_back(file, why.stays_seen(file).then_some(SeenFile::without_receipt(file.version)))?;
        }
        let event = match &why {
            Dropped::NotReady => JobEvent::Cancelled(CancelCause::OpenedAgain),
            Dropped::Superseded(reason) => JobEvent::Superseded { sources: record.sources(), reason: reason.clone() },
            Dropped::Cancelled => JobEvent::Cancelled(CancelCause::Requested { sources: record.sources() }),
            Dropped::Skipped => JobEvent::Cancelled(CancelCause::NameTaken),
        };
        self.commit(|tables| {
            for file in record.files.iter().filter(|file| !why.stays_seen(file)) {
                queue.seen.update(tables, &file.seen_update(None))?;
            }
            queue.reporter.audit(tables, job, &event)?;
            if let Dropped::Superseded(reason) = &why {
                queue.hooks.add(tables, &queue.hooks.notice(job, Status::Superseded, reason, record.files()))?;
            }
            tables.routes().dequeue(job)
        })?;
        for file in &record.files {
            queue.changes.record_changed(&file.path);
        }
        queue.reporter.announce(job, event);
        if matches!(why, Dropped::Skipped) {
            for source in record.sources() {
                queue.reporter.announce(job, JobEvent::Skipped { source });
            }
        }
        Ok(())
    }

    /// Gives a claimed file its name back, with a suffix if that is in use. With `seen`, it is not queued again.
    pub fn put_back(&self, file: &QueuedFile, seen: Option<SeenFile>) -> Result<(), Error> {
        let rules = self.queue.rules.get();
        let (from, to) = (rules.source(&file.at), rules.source(&file.path));
        if !to.was_renamed_to(&from).context("examine", || from.path()).map_err(Error::storage)? {
            return Ok(());
        }
        let record =
            |path: &Path| seen.map_or(Ok(()), |seen| self.commit(|tables| self.queue.seen.set(tables, path, seen)));
        // First as well, or a crash in between would have it sent again.
        if !to.exists().context("examine", || to.path()).map_err(Error::storage)? {
            record(&file.path)?;
        }
        let path = match claimed::put_back(&from, &to) {
            // A link or a file has taken its folder's place.
            Err(eoj_disk::Error::Io { source, .. }) if source.kind() == std::io::ErrorKind::NotADirectory => {
                claimed::put_back(&from, &rules.source(&file.at.with_file_name(to.name())))
            }
            restored => restored,
        };
        let path = path.map_err(Error::storage)?;
        // Before the record, whose commit may fail and yet be made.
        self.queue.changes.record_changed(&path);
        record(&path)
    }

    /// `eoj retry` and `eoj cancel`. Call it only while no job is on a connection.
    pub fn carry_out_requests(&self) -> Result<(), Error> {
        loop {
            let page = self.queue.requested()?;
            if page.is_empty() {
                return Ok(());
            }
            for row in page {
                if row.request == Some(OperatorRequest::Retry) { self.retry(row)? } else { self.cancel(row)? }
            }
        }
    }

    fn cancel(&self, mut row: Row) -> Result<(), Error> {
        if !self.queue.read(|tables| tables.sealed().contains(row.job))? {
            return self.drop_job(&row, Dropped::Cancelled);
        }
        row.record.cancel_pending = true;
        self.commit(|tables| {
            tables.routes().update_queued(&row)?;
            tables.routes().clear_request(row.job, OperatorRequest::Cancel)
        })
    }

    fn retry(&self, mut row: Row) -> Result<(), Error> {
        let (queue, new_id) = (self.queue, row.record.needs_new_id.then(JobId::generate));
        let job = new_id.unwrap_or(row.job);
        row.held = None;
        row.record.needs_new_id = false;
        row.record.cancel_pending = false;
        self.commit(|tables| {
            queue.reporter.audit(tables, row.job, &JobEvent::Released { new_id })?;
            queue.list(tables, job, &row.record)?;
            if row.stage == Stage::Passed {
                tables.routes().dequeue(row.job)?;
                tables.routes().enqueue(queue.route, job, Stage::Ready, &row.record)
            } else {
                tables.routes().update_queued(&row)?;
                tables.routes().clear_request(row.job, OperatorRequest::Retry)?;
                tables.routes().give_new_id(row.job, job)
            }
        })?;
        queue.announce_queued(job, &row.record);
        Ok(())
    }
}

fn held_event(row: &Row) -> JobEvent {
    JobEvent::Held { sources: row.record.sources(), reason: row.held.clone().unwrap_or_default() }
}
