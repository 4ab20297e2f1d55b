//! Acts on jobs' ends. Receipts are taken in the queue's order, and those that wait together share a commit.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use eoj_agent::live::{FolderEntry, JobResult};
use eoj_agent::steps::notice::{Notice, NoticeFile, Status};
use eoj_agent::{MOST_OPEN_JOBS, blocking};
use eoj_disk::{FileId, Links, system};
use eoj_ledger::{Query, SeenFile, Stage, Tables};
use eoj_protocol::signed::{Content, Outcome};
use eoj_protocol::types::{JobId, Printable};
use eoj_protocol::wire::{OnConflict, RefusalCode};
use futures_util::future::{BoxFuture, FutureExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::Error;
use crate::budget::Charge;
use crate::dispatcher::{Finisher, Next};
use crate::job::{Delivered, EndedJob, JobOutcome, Plan, Problem, SendLog};
use crate::job_event::JobEvent;
use crate::report::Reporter;
use crate::session::AttemptError;
use crate::source::{Disposal, Disposer, Source};
use crate::watch::config::After;
use crate::watch::expiry;
use crate::watch::hooks::Hooks;
use crate::watch::queue::{LockedQueue, RouteQueue};
use crate::watch::queued_job::{Dropped, QueuedFile, Row};
use crate::watch::rules::{CurrentRules, Rules};
use crate::watch::seen::SeenUpdate;
use crate::watch::siblings::Siblings;

/// Jobs that have been offered and not finished. Moving their files may be slower than sending them.
const MOST_UNFINISHED: usize = 2 * MOST_OPEN_JOBS as usize;

/// Where the feeder tells of each job, and the dispatcher of its end.
pub struct FinishQueue {
    messages: mpsc::UnboundedSender<Message>,
    room: Arc<Semaphore>,
}

enum Message {
    Expected(Expected),
    Ended(EndedJob),
}

struct Expected {
    row: Row,
    ended: Option<EndedJob>,
    _room: Option<OwnedSemaphorePermit>,
    memory: Charge,
}

/// A job whose end is to be acted on now.
struct Due {
    row: Row,
    ended: EndedJob,
    memory: Charge,
}

pub struct QueueFinisher {
    log: Arc<SendLog>,
    rules: Arc<CurrentRules>,
    queue: Arc<RouteQueue>,
    hooks: Arc<Hooks>,
    siblings: Arc<Siblings>,
    reporter: Arc<Reporter>,
}

/// A job with a receipt, and what has been done with its files.
struct Finished {
    /// With only the files that were not delivered, if there are any.
    row: Row,
    delivered: Box<Delivered>,
    seen: Vec<SeenUpdate>,
    moved: Vec<(PathBuf, FileId)>,
    notices: Vec<Notice>,
    events: Vec<JobEvent>,
}

impl FinishQueue {
    /// Call it before the job is offered.
    pub async fn expect(&self, row: Row, memory: Charge) {
        let room = self.room.clone().acquire_owned().await.ok();
        _ = self.messages.send(Message::Expected(Expected { row, ended: None, _room: room, memory }));
    }
}

impl Finisher for FinishQueue {
    /// Only a receipt for all of a job lets the next become the head. Any other end must be in the ledger first.
    fn finish(self: Arc<Self>, job: EndedJob) -> BoxFuture<'static, Result<Next, AttemptError>> {
        let is_whole = matches!(&job.outcome, JobOutcome::Receipt(delivered) if delivered.is_whole());
        _ = self.messages.send(Message::Ended(job));
        std::future::ready(Ok(if is_whole { Next::GoOn } else { Next::Stop })).boxed()
    }
}

/// The future ends once the queue is dropped, and gives the jobs that it has held. A receipt that then waits behind a
/// gap is let go: the next run asks for it again.
pub fn finish_in_order(
    finisher: QueueFinisher,
    status: FolderEntry,
) -> (Arc<FinishQueue>, impl Future<Output = Result<Vec<JobId>, Error>>) {
    let (messages, mut finish_queue) = mpsc::unbounded_channel();
    let finisher = Arc::new(finisher);
    let finishing = async move {
        let (mut expected, mut received, mut held) = (VecDeque::new(), Vec::new(), Vec::new());
        while finish_queue.recv_many(&mut received, usize::MAX).await > 0 {
            let due = take_due(&mut expected, received.drain(..));
            if due.iter().any(|job| matches!(job.ended.outcome, JobOutcome::Receipt(_))) {
                status.update(|folder| folder.trouble = None);
            }
            if !due.is_empty() {
                let finisher = finisher.clone();
                held.extend(blocking(move || finisher.finish(due)).await?);
            }
        }
        Ok(held)
    };
    (Arc::new(FinishQueue { messages, room: Arc::new(Semaphore::new(MOST_UNFINISHED)) }), finishing)
}

/// The receipts that have no job before them, and every other end.
fn take_due(expected: &mut VecDeque<Expected>, messages: impl Iterator<Item = Message>) -> Vec<Due> {
    let mut due = Vec::new();
    for message in messages {
        match message {
            Message::Expected(job) => expected.push_back(job),
            Message::Ended(ended) => {
                let Some(index) = expected.iter().position(|job| job.row.job == ended.plan.offer.job) else { continue };
                if matches!(ended.outcome, JobOutcome::Receipt(_)) {
                    expected[index].ended = Some(ended);
                } else {
                    due.extend(expected.remove(index).map(|Expected { row, memory, .. }| Due { row, ended, memory }));
                }
            }
        }
    }
    let receipts = expected.iter().take_while(|job| job.ended.is_some()).count();
    due.extend(
        expected.drain(..receipts).filter_map(|job| Some(Due { row: job.row, ended: job.ended?, memory: job.memory })),
    );
    due
}

impl QueueFinisher {
    pub fn new(
        log: Arc<SendLog>,
        rules: Arc<CurrentRules>,
        queue: Arc<RouteQueue>,
        hooks: Arc<Hooks>,
        siblings: Arc<Siblings>,
        reporter: Arc<Reporter>,
    ) -> Self {
        Self { log, rules, queue, hooks, siblings, reporter }
    }

    /// Returns the jobs that it has held.
    fn finish(&self, jobs: Vec<Due>) -> Result<Vec<JobId>, Error> {
        if jobs.iter().any(|job| job.memory.is_past_budget()) {
            system::release_free_memory();
        }
        // Kept to the end, so that the feeder makes no more jobs while these still take their memory.
        let mut charges = Vec::new();
        let (mut receipts, mut others) = (Vec::new(), Vec::new());
        for Due { row, ended, memory } in jobs {
            charges.push(memory);
            match ended.outcome {
                JobOutcome::Receipt(delivered) => receipts.push((row, ended.plan, delivered)),
                _ => others.push((row, ended)),
            }
        }
        let queue = self.queue.lock();
        let mut held = if receipts.is_empty() { Vec::new() } else { self.with_receipts(&queue, receipts)? };
        for (mut row, job) in others {
            self.without_receipt(&queue, &mut row, job)?;
            if row.held.is_some() {
                held.push(row.job);
            }
        }
        Ok(held)
    }

    fn without_receipt(&self, queue: &LockedQueue, row: &mut Row, job: EndedJob) -> Result<(), Error> {
        let (partner, offer) = (&self.reporter.partner(), &job.plan.offer);
        let mut problems = job.problems.iter().zip(&job.plan.sources);
        let fault = problems.find(|(problem, _)| !matches!(problem, None | Some(Problem::Changed)));
        let reason = match job.outcome {
            JobOutcome::InDoubt(doubt) => {
                // Later jobs have no need to wait for the answer.
                row.stage = Stage::Passed;
                row.record.needs_new_id = doubt.needs_new_id();
                format!("it is in doubt: {}, so look there for whether it was delivered", doubt.explain(partner))
            }
            JobOutcome::Forgotten => {
                row.stage = Stage::Passed;
                row.record.needs_new_id = true;
                format!(
                    "{partner} has a receipt for it from after this ledger was backed up, so a retry would send it twice"
                )
            }
            _ if row.record.cancel_pending => return queue.drop_job(row, Dropped::Cancelled),
            JobOutcome::Refused(refusal) => match offer.sequence {
                _ if refusal.code == RefusalCode::CONFLICT && offer.on_conflict == OnConflict::Skip => {
                    return queue.drop_job(row, Dropped::Skipped);
                }
                // This ledger is an old copy, whose numbers the receiver has seen. The job itself has not been published.
                Some(sequence) if refusal.code == RefusalCode::OUT_OF_ORDER => {
                    return queue.unseal_and_leave(row.job, sequence.queue);
                }
                _ => format!("on {partner}: {refusal}"),
            },
            JobOutcome::Cancelled | JobOutcome::Receipt(_) => match fault {
                Some((Some(Problem::Refused(refusal)), _)) => format!("on {partner}: {refusal}"),
                Some((Some(Problem::Unreadable(why)), source)) => {
                    self.queue.check_present()?;
                    format!("{}: {why}", Printable::path(source.path()))
                }
                _ => return queue.unseal(row.job),
            },
        };
        queue.hold(row, reason)
    }

    /// The commit comes last, so that after a crash the jobs are still sealed, and this is done again.
    fn with_receipts(
        &self,
        queue: &LockedQueue,
        jobs: Vec<(Row, Arc<Plan>, Box<Delivered>)>,
    ) -> Result<Vec<JobId>, Error> {
        let rules = self.rules.get();
        let _finishing = self.siblings.lock();
        let mut disposer = Disposer::new(rules.disk.clone());
        let files = || jobs.iter().flat_map(|(row, ..)| &row.record.files);
        if rules.settings.after != After::Keep || files().any(QueuedFile::is_claimed) {
            self.queue.check_present()?;
            for file in files() {
                disposer.include(&file.at);
            }
        }
        let mut finished = Vec::new();
        for (row, plan, delivered) in jobs {
            finished.push(self.settle_files(queue, &rules, &mut disposer, row, &plan, delivered)?);
        }
        disposer.sync().map_err(Error::storage)?;
        queue.commit(|tables| finished.iter().try_for_each(|job| self.write(queue, &rules, tables, job)))?;
        let mut held = Vec::new();
        for Finished { row, events, .. } in finished {
            for event in events {
                self.reporter.announce(row.job, event);
            }
            if row.held.is_some() {
                self.queue.remind_of_held(&row);
                held.push(row.job);
            }
        }
        Ok(held)
    }

    fn settle_files(
        &self,
        queue: &LockedQueue,
        rules: &Rules,
        disposer: &mut Disposer,
        mut row: Row,
        plan: &Plan,
        delivered: Box<Delivered>,
    ) -> Result<Finished, Error> {
        let (partner, files) = (&self.reporter.partner(), std::mem::take(&mut row.record.files));
        if let Some(outcome) = delivered.receipt.outcomes.iter().find(|outcome| !outcome.is_delivered()) {
            let why =
                if let Outcome::Refused(refusal) = outcome { refusal.to_string() } else { "it was left out".into() };
            row.held = Some(format!("on {partner}: {why}"));
            row.record.needs_new_id = true;
        }
        let result = if row.held.is_some() { JobResult::Held } else { JobResult::Delivered };
        let events =
            vec![delivered.event(partner, plan, result, |entry| files.get(entry).map(|file| file.path.clone()))];
        let mut job = Finished { row, delivered, seen: Vec::new(), moved: Vec::new(), notices: Vec::new(), events };
        let mut sent_files = Vec::new();
        for (entry, file) in files.into_iter().enumerate() {
            // A signal is no entry, and goes only once all of its work has.
            if !job.delivered.receipt.outcomes.get(entry).map_or(job.row.held.is_none(), Outcome::is_delivered) {
                job.row.record.files.push(file);
                continue;
            }
            let as_queued = || Source::new(rules.source(&file.at), Links::Keep, file.version);
            let sent = plan.sources.get(entry).cloned().unwrap_or_else(as_queued);
            let hash = match job.delivered.manifest.entries.get(entry).map(|entry| &entry.content) {
                Some(Content::File { hash, .. }) => Some(*hash),
                _ => None,
            };
            if hash.is_some() {
                sent_files.push(NoticeFile { path: file.path.clone(), size: sent.version.size, hash });
            }
            let must_stay = rules.settings.after == After::Keep
                || (!file.is_claimed()
                    && self.siblings.still_need(self.log.owner(), rules, &file.path, sent.version)?
                    && !disposer.has_begun(&sent, (job.row.job, entry)));
            let is_gone = !must_stay && self.dispose(rules, disposer, &mut job, &file, &sent, entry);
            let seen = (!is_gone).then_some(SeenFile { version: sent.version, hash, has_receipt: true });
            if !file.is_claimed() {
                job.seen.push(file.seen_update(seen));
            } else if !is_gone {
                queue.put_back(&file, seen)?;
            }
        }
        if !sent_files.is_empty() {
            let notice = self.hooks.notice(job.row.job, Status::Delivered, "", sent_files);
            job.notices.insert(0, Notice { meta: job.delivered.manifest.meta.clone(), ..notice });
        }
        Ok(job)
    }

    /// Removes or moves the version that was sent, and says whether it has gone.
    fn dispose(
        &self,
        rules: &Rules,
        disposer: &mut Disposer,
        job: &mut Finished,
        file: &QueuedFile,
        sent: &Source,
        entry: usize,
    ) -> bool {
        let target = match &rules.settings.after {
            After::Keep => return false,
            After::Delete => None,
            After::Move(folder) => Some(folder.join(place_in_archive(rules, &file.path))),
        };
        let content = job.delivered.manifest.entries.get(entry).map(|entry| &entry.content);
        let source = file.path.clone();
        match disposer.dispose(sent, content, (job.row.job, entry), target.as_deref()) {
            Ok(Disposal::Kept) => return false,
            Ok(Disposal::WasGone) => {}
            Ok(Disposal::Removed) => job.events.push(JobEvent::Removed { source }),
            Ok(Disposal::Moved(path)) => {
                if let Ok(stat) = rules.disk.stat(&path, Links::Keep) {
                    job.moved.push((path.clone(), stat.into()));
                }
                job.events.push(JobEvent::Moved { source, path });
            }
            Err(reason) => {
                let files = vec![NoticeFile { path: source.clone(), size: sent.version.size, hash: None }];
                job.notices.push(self.hooks.notice(job.row.job, Status::NotRemoved, &reason, files));
                job.events.push(JobEvent::Failed { source, reason });
                return false;
            }
        }
        true
    }

    fn write(&self, queue: &LockedQueue, rules: &Rules, tables: &Tables, job: &Finished) -> Query<()> {
        let id = job.row.job;
        self.log.write_receipt(tables, &job.delivered)?;
        job.events.iter().try_for_each(|event| self.reporter.audit(tables, id, event))?;
        job.seen.iter().try_for_each(|update| self.queue.seen().update(tables, update))?;
        if rules.settings.delete_after.is_some() {
            let scope = expiry::scope(self.log.owner(), self.log.destination().id);
            job.moved.iter().try_for_each(|(path, file)| tables.expiring().add(&scope, id, path, *file))?;
        }
        job.notices.iter().try_for_each(|notice| self.hooks.add(tables, notice))?;
        if job.row.held.is_some() { queue.write_hold(tables, &job.row) } else { tables.routes().dequeue(id) }
    }
}

/// A signal from a folder of its own may have the very name of its work file.
fn place_in_archive(rules: &Rules, path: &Path) -> PathBuf {
    match rules.locate(path) {
        Some((root, rest)) if root == rules.settings.path => rest.into(),
        Some((_, rest)) => Path::new("signals").join(rest),
        None => Path::new("signals").join(path.file_name().unwrap_or_default()),
    }
}
