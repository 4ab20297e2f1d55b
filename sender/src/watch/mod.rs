//! Watched folders.
//!
//! Each route has a scanner, which finds ready files and queues them in the ledger, and a runner, which
//! sends what is queued. They share only the ledger, so a crash of both loses nothing, and the runner
//! meets any surprise by starting again from there.

mod agent;
mod claimed;
mod config;
mod queued_job;
mod rules;
mod run;
mod scan;
mod steps;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use agent::{Reloader, Watcher};
pub use claimed::unclaim;
pub use config::{After, Order, WatchedFolder};
use eoj_agent::live::{FolderStatus, JobResult};
use eoj_agent::{Lock, Workers};
use eoj_disk::source::SourcePath;
use eoj_disk::{Context, Disk, RealDisk};
use eoj_ledger::{AuditEvent, AuditKind, JobKey, Ledger, Listing, Query, Role, Tables};
use eoj_protocol::types::{Hash, JobId, PartnerId, Printable};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::queued_job::QueuedJob;
use self::rules::Rules;
use crate::agent::Shared;
use crate::{Error, ErrorKind, Event};

/// An operator makes a file of this name to say that a folder has left its volume for good.
const MOVED_MARK: &str = ".eoj-moved";

/// What a route's scanner, runner and steps have in common.
struct Watched {
    shared: Arc<Shared>,
    id: Hash,
    partner_id: PartnerId,
    rules: RwLock<Arc<Rules>>,
    /// Its own, so that a share that hangs holds up no other route.
    workers: Workers,
    changes: Arc<scan::Changes>,
    /// Held while files are queued or put back, so that the ledger and the folder agree.
    queue_lock: Mutex<()>,
    jobs_queued: Notify,
    follow_ups_added: Notify,
    /// A reload has removed it. It finishes what it has queued, and takes no more.
    is_retired: AtomicBool,
    stop: CancellationToken,
    _lock: Lock,
}

impl Watched {
    fn rules(&self) -> Arc<Rules> {
        self.rules.read().clone()
    }

    fn source(&self, path: &Path) -> SourcePath {
        self.rules().source(path)
    }

    fn ledger(&self) -> &Ledger {
        &self.shared.state.ledger
    }

    fn read<T>(&self, query: impl FnOnce(&Tables) -> Query<T>) -> Result<T, Error> {
        self.ledger().read(query).map_err(Error::storage)
    }

    fn commit<T>(&self, change: impl FnOnce(&Tables) -> Query<T>) -> Result<T, Error> {
        self.ledger().commit(change).map_err(Error::storage).inspect(|_| self.follow_ups_added.notify_one())
    }

    fn note(&self, tables: &Tables, job: JobId, kind: AuditKind, detail: impl ToString) -> Query<()> {
        tables.audit().add(&AuditEvent::new(Role::Sender, &self.rules().partner, Some(job), kind, detail))
    }

    fn list(&self, tables: &Tables, job: JobId, queued_job: &QueuedJob) -> Query<()> {
        let key = JobKey { role: Role::Sender, partner: self.rules().partner.clone(), job };
        tables.listings().add(&Listing::new(key, queued_job.work().map(|member| (&member.path, member.version.size))))
    }

    fn count(&self, outcome: JobResult) {
        self.shared.state.live.count_job(&self.rules().partner, outcome);
    }

    fn show(&self, change: impl FnOnce(&mut FolderStatus)) {
        self.shared.state.live.update_folder(self.id, &self.rules().settings.path, change);
    }

    fn report(&self, event: Event) {
        self.shared.report(event);
    }

    fn warn(&self, message: impl ToString) {
        self.report(Event::Warning { message: message.to_string() });
    }

    /// Fails if a folder is missing or its volume is not mounted. Files that are not there prove nothing then.
    fn check_present(&self) -> Result<(), Error> {
        let known = self.read(|tables| tables.places().volumes(self.id))?;
        for folder in self.rules().roots() {
            let (now, mark) = (RealDisk.mount_point(folder), folder.join(MOVED_MARK));
            let before: Option<&PathBuf> =
                known.iter().find(|known| known.folder == folder).map(|known| &known.mount_point);
            if let Some(before) = before.filter(|before| !now.starts_with(before) && !mark.exists()) {
                let (before, mark) = (Printable::path(before), Printable::path(&mark));
                let why = format!("nothing is mounted on {before}; mount it or, if it is gone for good, create {mark}");
                return Err(Error::new(ErrorKind::Temporary, why));
            }
            std::fs::read_dir(folder).context("watch", || folder).map_err(Error::storage)?;
            if before != Some(&now) {
                self.commit(|tables| tables.places().set_volume(self.id, folder, &now))?;
                _ = std::fs::remove_file(mark);
            }
        }
        Ok(())
    }
}
