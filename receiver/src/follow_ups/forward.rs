//! `--forward`: gives a job's files to the bridge, and tells of the outcome.

use std::sync::Arc;
use std::time::Duration;

use eoj_agent::blocking;
use eoj_agent::steps::notice::{Forward, Notice, NoticeFile, Status};
use eoj_agent::steps::runner::Done;
use eoj_bridge::forward::{self, Item, Job, Plan};
use eoj_disk::{Access, Context, Error, File, if_present};
use eoj_ledger::{AuditKind, Task};
use eoj_protocol::limits::MIB;
use eoj_protocol::types::RelativePath;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::files::FileWriter;
use crate::Event;
use crate::error::Failure;
use crate::policy::{CurrentPolicies, Rule};
use crate::publish::FollowUp;
use crate::report::Reporter;
use crate::staging::{ForwardLink, Root, Staging};

/// On a stop, an upload gets this long to clear up after itself. One to a silent server would need its whole timeout.
const GRACE: Duration = Duration::from_secs(5);

pub struct Forwarder {
    root: Arc<Root>,
    policies: CurrentPolicies,
    reporter: Reporter,
    files: FileWriter,
    /// The memory for all partners' uploads. One that does not fit waits.
    budget: u64,
    free_mib: Arc<Semaphore>,
}

impl Forwarder {
    pub fn new(root: Arc<Root>, policies: CurrentPolicies, reporter: Reporter, files: FileWriter, budget: u64) -> Self {
        let mib = (budget / MIB).min(1 << 20);
        Self { root, policies, reporter, files, budget: mib * MIB, free_mib: Semaphore::new(mib as usize).into() }
    }

    pub async fn run(
        self: &Arc<Self>,
        rule: Arc<Rule>,
        task: Arc<Task<FollowUp>>,
        stop: &CancellationToken,
    ) -> Result<Done<FollowUp>, String> {
        let given_up = async {
            stop.cancelled().await;
            tokio::time::sleep(GRACE).await;
        };
        let outcome = tokio::select! {
            outcome = self.upload(rule.clone(), task.clone(), stop.clone()) => outcome,
            () = given_up => Err("the receiver is stopping".into()),
        };
        if outcome.is_err() && stop.is_cancelled() {
            return outcome.map(|_| Done::default());
        }
        let forwarder = self.clone();
        blocking(move || {
            // A notice that an earlier try began must appear before the one that takes it back.
            if outcome.is_err() || task.is_staged {
                forwarder.tell_of_failure(&rule, &task, outcome.clone().err().unwrap_or_default());
            }
            let addresses = outcome?;
            let notes = addresses.iter().map(|address| (AuditKind::Forwarded, address.clone())).collect();
            if !addresses.is_empty() {
                let (partner, job) = (task.partner.to_string(), task.job.to_string());
                forwarder.reporter.emit(Event::Forwarded { partner, job, addresses: addresses.clone() });
            }
            Ok(Done { record: Some(with_outcome(&task, Forward::Done(addresses))), notes })
        })
        .await
    }

    pub fn remove_links(&self, task: &Task<FollowUp>) -> Result<(), Failure> {
        let staging = self.root.enter(&task.record.destination)?;
        let remove = |path| {
            if_present(staging.folder.remove(ForwardLink::new(&task.record.notice.sender, task.job, path).name()))
                .map(drop)
        };
        Ok(task.record.files.iter().try_for_each(remove).context("remove a file from", || &staging.path)?)
    }

    async fn upload(
        self: &Arc<Self>,
        rule: Arc<Rule>,
        task: Arc<Task<FollowUp>>,
        stop: CancellationToken,
    ) -> Result<Vec<String>, String> {
        // A slip in the config must not let go of what may be the only copy.
        let to = rule.forwarding.as_ref().ok_or("it was to be forwarded, and --forward is no longer set for it")?;
        if chosen(&rule, &task.record).next().is_none() {
            return Ok(Vec::new());
        }
        let sizes = chosen(&rule, &task.record).map(|(_, file)| file.size);
        let plan = Plan::new(&to.remote, sizes, to.as_zip, self.budget).map_err(|why| why.message)?;
        let memory = self.free_mib.clone().acquire_many_owned(plan.memory.div_ceil(MIB) as u32).await;
        let forwarder = self.clone();
        blocking(move || {
            let (_memory, Some(to), follow_up) = (memory, &rule.forwarding, &task.record) else {
                return Ok(Vec::new());
            };
            let staging = forwarder.root.enter(&follow_up.destination).map_err(|failure| failure.0.to_string())?;
            let (staging, task) = (&staging, &*task);
            let items = chosen(&rule, follow_up).map(|(path, file)| Item {
                path: path.clone(),
                local_path: file.path.clone(),
                size: file.size,
                hash: file.hash.unwrap_or_default(),
                may_replace: follow_up.may_replace,
                open: Box::new(move || open(staging, task, path)),
            });
            let job = Job {
                id: task.job,
                sender: &task.partner,
                meta: &follow_up.notice.meta,
                folder: forwarder
                    .policies
                    .get()
                    .forward_folder(&task.partner, &follow_up.folder)
                    .map_err(|why| why.0)?,
                items: items.collect(),
                as_zip: to.as_zip,
            };
            forward::send(&to.remote, &job, plan, &stop).map_err(|why| why.message)
        })
        .await
    }

    fn tell_of_failure(&self, rule: &Rule, task: &Task<FollowUp>, error: String) {
        let (status, reason) = (Status::ForwardFailed, error.clone());
        let notice = Notice { status, reason, forward: Some(Forward::Failed(error)), ..task.record.notice.clone() };
        let written = self.files.write_notice_as(rule, task, &format!("{}.failed", task.job), &notice);
        if let Err(failure) = written {
            self.reporter.warn(failure.0);
        }
    }
}

pub fn cancelled(task: &Task<FollowUp>) -> Done<FollowUp> {
    let outcome = Forward::Cancelled(task.error.clone().unwrap_or_default());
    Done { record: Some(with_outcome(task, outcome)), notes: Vec::new() }
}

fn chosen<'a>(rule: &'a Rule, follow_up: &'a FollowUp) -> impl Iterator<Item = (&'a RelativePath, &'a NoticeFile)> {
    let is_wanted =
        |path| rule.forwarding.iter().any(|to| to.filter.allows_file(&follow_up.folder.join(path).unwrap_or_default()));
    follow_up.files.iter().zip(&follow_up.notice.files).filter(move |(path, _)| is_wanted(path))
}

fn open(staging: &Staging, task: &Task<FollowUp>, path: &RelativePath) -> Result<Arc<dyn File>, Error> {
    let (pin, full) = (ForwardLink::new(&task.record.notice.sender, task.job, path), || staging.tree.full_path(path));
    if let Some(file) = if_present(staging.folder.open_file(pin.name(), Access::Read)).context("read", full)? {
        return Ok(file);
    }
    let folder = staging.tree.clone().open(&path.parent())?.ok_or(std::io::ErrorKind::NotFound.into());
    folder.and_then(|folder| folder.open_file(path.name(), Access::Read)).context("read", full)
}

fn with_outcome(task: &Task<FollowUp>, outcome: Forward) -> FollowUp {
    let mut record = task.record.clone();
    record.notice.forward = Some(outcome);
    record
}
