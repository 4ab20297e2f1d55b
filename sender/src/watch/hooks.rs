//! A route's hooks. Each is kept in the ledger until it has run.

use std::ffi::OsStr;
use std::sync::Arc;

use eoj_agent::State;
use eoj_agent::steps::hook;
use eoj_agent::steps::notice::{Notice, NoticeFile, Status};
use eoj_agent::steps::runner::{self, Done, StepRunner};
use eoj_disk::system;
use eoj_ledger::{Ledger, Query, Role, Step, Tables, Task};
use eoj_protocol::types::{Hash, JobId, Metadata, PartnerId};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::config::WatchedFolder;
use super::rules::CurrentRules;
use crate::report::Reporter;

pub struct Hooks {
    state: Arc<State>,
    route: Hash,
    partner: PartnerId,
    rules: Arc<CurrentRules>,
    reporter: Arc<Reporter>,
    added: Notify,
}

impl Hooks {
    pub fn new(
        state: Arc<State>,
        route: Hash,
        partner: PartnerId,
        rules: Arc<CurrentRules>,
        reporter: Arc<Reporter>,
    ) -> Self {
        Self { state, route, partner, rules, reporter, added: Notify::new() }
    }

    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        runner::run(self.clone(), self.route, &self.added, stop).await;
    }

    /// It has no metadata.
    pub fn notice(&self, job: JobId, status: Status, reason: &str, files: Vec<NoticeFile>) -> Notice {
        Notice {
            job,
            sender: system::host_name(),
            receiver: self.reporter.partner(),
            time: system::now(),
            status,
            reason: reason.into(),
            meta: Metadata::default(),
            forward: None,
            files,
        }
    }

    /// Has the hook for this outcome run, if there is one. Call [`wake`](Self::wake) after the commit.
    pub fn add(&self, tables: &Tables, notice: &Notice) -> Query<()> {
        if command(&self.rules.get().settings, notice.status).is_some() {
            tables.follow_ups().add_task(self.route, self.partner, notice.job, Step::Hook, notice)?;
        }
        Ok(())
    }

    pub fn wake(&self) {
        self.added.notify_one();
    }
}

impl StepRunner for Hooks {
    type Record = Notice;
    const ROLE: Role = Role::Sender;

    fn ledger(&self) -> &Ledger {
        &self.state.ledger
    }

    fn wants(&self, _: &Task<Notice>, step: Step) -> bool {
        step == Step::Hook
    }

    async fn carry_out(
        self: Arc<Self>,
        task: Arc<Task<Notice>>,
        _: &CancellationToken,
    ) -> Result<Done<Notice>, String> {
        let settings = &self.rules.get().settings;
        if let Some(command) = command(settings, task.record.status) {
            hook::run(command, settings.hook_timeout, &task.record, settings.notice_format).await?;
        }
        Ok(Done::default())
    }

    fn warn(&self, message: String) {
        self.reporter.warn(message);
    }
}

fn command(settings: &WatchedFolder, status: Status) -> Option<&OsStr> {
    let command = if status == Status::Delivered { &settings.on_receipt } else { &settings.on_failure };
    command.as_deref()
}
