//! Turns the queue's rows into jobs, a little ahead of the link.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use eoj_agent::blocking;
use eoj_disk::source::FolderCache;
use eoj_disk::system;
use eoj_ledger::Stage;
use eoj_protocol::limits::KIB;
use eoj_protocol::types::{JobId, QueueId};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::build::JobBuilder;
use super::finish::FinishQueue;
use crate::Error;
use crate::budget::{BudgetShare, Charge};
use crate::job::{Job, SendLog};
use crate::watch::queue::RouteQueue;
use crate::watch::queued_job::{Dropped, Row};
use crate::watch::rules::CurrentRules;

/// What a job takes beside its lists: its row, its status and its receipt.
const JOB_BYTES: u64 = 4 * KIB;

pub struct Feeder {
    log: Arc<SendLog>,
    builder: JobBuilder,
    rules: Arc<CurrentRules>,
    queue: Arc<RouteQueue>,
    /// Of the jobs that it has made, until they are finished. While they are open, the dispatcher counts them too.
    memory: Arc<BudgetShare>,
    /// The number of the last row that it has dealt with.
    last: u32,
    /// A held job keeps the later ones back.
    is_blocked: bool,
}

/// What came of a page of the queue.
#[derive(Default)]
struct Page {
    jobs: Vec<(Row, Job, Charge)>,
    /// Those that were held before.
    held: Vec<Row>,
    just_held: Vec<JobId>,
    then: Then,
}

#[derive(Default)]
enum Then {
    #[default]
    GoOn,
    WaitForMore,
    Pause(Duration),
}

enum Prepared {
    Job(Box<Job>),
    /// Look at it again after this long.
    Later(Duration),
    Held,
    Gone,
}

impl Feeder {
    pub fn new(
        log: Arc<SendLog>,
        builder: JobBuilder,
        rules: Arc<CurrentRules>,
        queue: Arc<RouteQueue>,
        memory: Arc<BudgetShare>,
    ) -> Self {
        Self { log, builder, rules, queue, memory, last: 0, is_blocked: false }
    }

    /// It ends only between steps, so that none of them can overlap the next run.
    pub async fn run(
        mut self,
        reported_held: &mut HashSet<JobId>,
        jobs: mpsc::Sender<Job>,
        finish_queue: Arc<FinishQueue>,
        halt: &CancellationToken,
    ) -> Result<(), Error> {
        // If a reload lets jobs go by a held one, the next run starts again from that.
        while !(halt.is_cancelled() || (self.is_blocked && self.rules.get().settings.unordered)) {
            let (page, feeder) = blocking(move || (self.next_page(), self)).await;
            self = feeder;
            let page = page?;
            reported_held.extend(page.just_held);
            for row in page.held.iter().filter(|row| reported_held.insert(row.job)) {
                self.queue.remind_of_held(row);
            }
            let feed = async {
                for (row, job, memory) in page.jobs {
                    finish_queue.expect(row, memory).await;
                    _ = jobs.send(job).await;
                }
                match page.then {
                    Then::GoOn => self.memory.wait_until_not_full().await,
                    Then::WaitForMore => self.queue.wait_for_more().await,
                    Then::Pause(time) => sleep(time).await,
                }
            };
            halt.run_until_cancelled(feed).await;
        }
        Ok(())
    }

    fn next_page(&mut self) -> Result<Page, Error> {
        let rows = self.queue.page_after(self.last)?;
        if rows.is_empty() {
            return Ok(Page { then: Then::WaitForMore, ..Page::default() });
        }
        let (queue, mut page) = (self.queue.id()?, Page::default());
        let mut folders = FolderCache::default();
        let are_sealed = self.log.are_sealed(rows.iter().map(|row| row.job))?;
        for (mut row, is_sealed) in rows.into_iter().zip(are_sealed) {
            let number = row.number;
            if row.held.is_some() {
                self.meet_held(&mut row)?;
                page.held.push(row);
            } else if !self.is_blocked || row.record.cancel_pending {
                match self.prepare(queue, &mut row, is_sealed, &mut folders)? {
                    Prepared::Job(job) => {
                        let memory = self.memory.charge(job.memory().total() + JOB_BYTES);
                        if memory.is_past_budget() {
                            system::release_free_memory();
                        }
                        page.jobs.push((row, *job, memory));
                    }
                    Prepared::Later(time) => return Ok(Page { then: Then::Pause(time), ..page }),
                    Prepared::Held => {
                        self.meet_held(&mut row)?;
                        page.just_held.push(row.job);
                    }
                    Prepared::Gone => {}
                }
            }
            self.last = number;
            if self.memory.is_full() {
                break;
            }
        }
        Ok(page)
    }

    fn meet_held(&mut self, row: &mut Row) -> Result<(), Error> {
        if row.stage != Stage::Passed && self.rules.get().settings.unordered {
            row.stage = Stage::Passed;
            self.queue.lock().update(row)?;
        }
        self.is_blocked |= row.stage != Stage::Passed;
        Ok(())
    }

    fn prepare(
        &self,
        queue: QueueId,
        row: &mut Row,
        is_sealed: bool,
        folders: &mut FolderCache,
    ) -> Result<Prepared, Error> {
        if is_sealed && let Some(restored) = self.log.restore(row.job)? {
            let mut job = restored.into_job();
            if row.record.cancel_pending {
                job.ask_only_for_receipt();
            }
            return Ok(Prepared::Job(job.into()));
        }
        if row.record.cancel_pending {
            self.queue.lock().drop_job(row, Dropped::Cancelled)?;
            return Ok(Prepared::Gone);
        }
        let rules = self.rules.get();
        let built = self.builder.build(&rules, queue, row, folders);
        let changed = row.record.work().find_map(|file| Some((file, file.superseded(&rules, folders).ok()??)));
        // A file that is missing or unreadable may only be on a volume that is away. The scanner says so.
        if (built.is_err() || changed.is_some()) && self.queue.check_present().is_err() {
            return Ok(Prepared::Later(Duration::from_secs(1)));
        }
        match (changed, built) {
            // Nothing can replace a claimed file, so this is a writer that we could not see, or a person's repair.
            (Some((file, _)), _) if file.is_claimed() && rules.source(&file.at).stat().is_ok() => {
                for file in row.record.files.iter_mut().filter(|file| file.is_claimed()) {
                    file.version = rules.source(&file.at).stat().map_or(file.version, Into::into);
                }
                self.queue.lock().update(row).map(|()| Prepared::Later(rules.settle()))
            }
            (Some((_, why)), _) => self.queue.lock().drop_job(row, why).map(|()| Prepared::Gone),
            (None, Ok(job)) => Ok(Prepared::Job(job.into())),
            (None, Err(reason)) => self.queue.lock().hold(row, reason).map(|()| Prepared::Held),
        }
    }
}
