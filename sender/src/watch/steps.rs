//! A route's hooks, and the clean-up of what it has moved.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use eoj_agent::steps::expiry::{Sweep, repeat};
use eoj_agent::steps::hook;
use eoj_agent::steps::notice::{Notice, NoticeFile, Status};
use eoj_agent::steps::runner::{Done, StepRunner};
use eoj_disk::system;
use eoj_ledger::{ExpiryScope, Ledger, Query, Role, Step, Tables, Task};
use eoj_protocol::types::{JobId, Metadata};
use tokio_util::sync::CancellationToken;

use super::{Watched, WatchedFolder};
use crate::Event;

fn command(settings: &WatchedFolder, status: Status) -> Option<&std::ffi::OsStr> {
    if status == Status::Delivered { &settings.on_receipt } else { &settings.on_failure }.as_deref()
}

impl Watched {
    /// It has no metadata.
    pub(super) fn notice(&self, job: JobId, status: Status, reason: &str, files: Vec<NoticeFile>) -> Notice {
        let (sender, receiver) = (system::host_name(), self.rules().partner.clone());
        Notice {
            job,
            sender,
            receiver,
            time: system::now(),
            status,
            reason: reason.into(),
            meta: Metadata::default(),
            forward: None,
            files,
        }
    }

    pub(super) fn scope(&self) -> ExpiryScope {
        ExpiryScope { owner: self.id, partner: self.partner_id, folder: Default::default() }
    }

    /// Has the hook for this outcome run, if there is one.
    pub(super) fn announce(&self, tables: &Tables, notice: &Notice) -> Query<()> {
        let is_wanted = command(&self.rules().settings, notice.status).is_some();
        if is_wanted {
            tables.follow_ups().add_task(self.id, self.partner_id, notice.job, Step::Hook, notice)
        } else {
            Ok(())
        }
    }
}

impl StepRunner for Watched {
    type Record = Notice;
    const ROLE: Role = Role::Sender;

    fn ledger(&self) -> &Ledger {
        Watched::ledger(self)
    }

    fn wants(&self, _: &Task<Notice>, step: Step) -> bool {
        step == Step::Hook
    }

    async fn carry_out(
        self: Arc<Self>,
        task: Arc<Task<Notice>>,
        _: &CancellationToken,
    ) -> Result<Done<Notice>, String> {
        let settings = &self.rules().settings;
        let Some(command) = command(settings, task.record.status) else { return Ok(Done::default()) };
        hook::run(command, settings.hook_timeout, &task.record, settings.notice_format).await.map(|()| Done::default())
    }

    fn warn(&self, message: String) {
        Watched::warn(self, message);
    }
}

pub async fn expire(watched: Arc<Watched>) {
    let keep = || watched.rules().settings.delete_after.filter(|_| !watched.is_retired.load(Relaxed));
    let sweeping = watched.clone();
    repeat(&watched.stop, keep, move |keep| sweep(&sweeping, keep).unwrap_or_else(|error| sweeping.warn(error))).await;
}

fn sweep(watched: &Watched, keep: Duration) -> Result<(), eoj_disk::Error> {
    let (ledger, partner) = (watched.ledger(), &watched.rules().partner);
    Sweep { ledger, role: Role::Sender, partner, scope: &watched.scope(), keep }.run(
        || (!watched.stop.is_cancelled()).then_some(()),
        |placed, removed| match removed {
            Ok(()) => watched.report(Event::Expired { job: placed.job.to_string(), path: placed.path.clone() }),
            Err(error) => watched.warn(error),
        },
    )
}
