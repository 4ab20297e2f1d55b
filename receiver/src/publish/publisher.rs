//! Takes each partner's verified jobs in their turn, and publishes those that are ready together,
//! so that they share their flushes and commits. No partner waits for another's thread.
//!
//! Locks are taken in the order `publishing`, `removal`, and then the volumes' names.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use eoj_disk::{Context, Error};
use eoj_protocol::signed::{Manifest, Receipt, Signed};
use eoj_protocol::types::{JobId, PartnerId};
use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

use super::names::{PlannedPaths, resolve_names};
use super::queue::{PublishQueue, Queued, out_of_order};
use super::runner::IntentRunner;
use crate::assembly::{ReadyJob, SyncPlan};
use crate::error::Failure;

type Answer = Result<Signed<Receipt>, Failure>;

/// Past this many files, one flush of the volume is quicker than one for each.
const MANY_FILES: usize = 8;

pub struct Publisher {
    intents: IntentRunner,
    tasks: TaskTracker,
    partners: Mutex<HashMap<PartnerId, Arc<PartnerQueue>>>,
    /// Held from choosing final names until they have their receipts, and exclusively to remove an old file.
    removal: RwLock<()>,
}

struct PartnerQueue {
    partner: PartnerId,
    waiting: Mutex<Waiting>,
    /// Held while names are being made.
    publishing: Mutex<()>,
    /// Whether the ledger may hold an intent that nobody is carrying out.
    needs_recovery: AtomicBool,
}

struct Waiting {
    jobs: PublishQueue<Submitted>,
    has_thread: bool,
    has_changed: bool,
}

struct Submitted {
    job: ReadyJob,
    manifest: Signed<Manifest>,
    answer: oneshot::Sender<Answer>,
}

/// A job's hold on its place in the queue.
pub struct Submission {
    publisher: Arc<Publisher>,
    queue: Arc<PartnerQueue>,
    job: JobId,
    answer: oneshot::Receiver<Answer>,
}

impl Publisher {
    pub fn new(intents: IntentRunner, tasks: TaskTracker) -> Self {
        Self { intents, tasks, partners: Mutex::default(), removal: RwLock::default() }
    }

    pub fn intents(&self) -> &IntentRunner {
        &self.intents
    }

    pub fn submit(self: &Arc<Self>, job: ReadyJob, manifest: Signed<Manifest>, is_head: bool) -> Submission {
        let (answer, answered) = oneshot::channel();
        let queue = self.queue_of(job.plan.partner.identity.id);
        let offer = job.plan.offer.clone();
        let job = Submitted { job, manifest, answer };
        let queued = Queued { id: offer.job, sequence: offer.sequence, entries: offer.entries.len(), is_head, job };
        queue.waiting.lock().jobs.push(queued);
        self.wake(&queue);
        Submission { publisher: self.clone(), queue, job: offer.job, answer: answered }
    }

    /// Finishes any intent of the partner's that a crash or a failure left behind.
    pub fn recover(&self, partner: PartnerId) -> Result<(), Failure> {
        let queue = self.queue_of(partner);
        if queue.needs_recovery.load(SeqCst) {
            let _publishing = queue.publishing.lock();
            self.intents.roll_forward(partner).map_err(Failure::retryable)?;
            queue.needs_recovery.store(false, SeqCst);
        }
        Ok(())
    }

    /// One partner's failure does not keep the others from it.
    pub fn recover_all(&self) -> Result<(), Failure> {
        let results: Vec<_> = self.intents.partners()?.into_iter().map(|partner| self.recover(partner)).collect();
        results.into_iter().collect()
    }

    /// While this is held, no job is about to get a receipt for a file that is there already.
    ///
    /// All publishing waits behind each try, and a volume may hang. So the tries are short, with gaps between them.
    pub fn pause(&self) -> Option<RwLockWriteGuard<'_, ()>> {
        const TRIES: u32 = 30;
        let try_once = |_| {
            let paused = self.removal.try_write_for(Duration::from_secs(1));
            if paused.is_none() {
                std::thread::sleep(Duration::from_millis(100));
            }
            paused
        };
        let paused = (0..TRIES).find_map(try_once)?;
        self.intents.partners().is_ok_and(|half_published| half_published.is_empty()).then_some(paused)
    }

    fn queue_of(&self, partner: PartnerId) -> Arc<PartnerQueue> {
        let new = || {
            let waiting = Mutex::new(Waiting { jobs: PublishQueue::new(), has_thread: false, has_changed: false });
            Arc::new(PartnerQueue { partner, waiting, publishing: Mutex::default(), needs_recovery: true.into() })
        };
        self.partners.lock().entry(partner).or_insert_with(new).clone()
    }

    fn wake(self: &Arc<Self>, queue: &Arc<PartnerQueue>) {
        let mut waiting = queue.waiting.lock();
        waiting.has_changed = true;
        if !waiting.has_thread {
            waiting.has_thread = true;
            let (publisher, queue) = (self.clone(), queue.clone());
            self.tasks.spawn_blocking(move || publisher.run(&queue));
        }
    }

    fn run(&self, queue: &PartnerQueue) {
        loop {
            let mut waiting = queue.waiting.lock();
            if !waiting.has_changed {
                waiting.has_thread = false;
                return;
            }
            waiting.has_changed = false;
            drop(waiting);
            match self.recover(queue.partner).and_then(|()| self.take_due(queue)) {
                Ok(due) if due.is_empty() => {}
                Ok(due) => self.publish(queue, due),
                Err(failure) => fail_all(queue.waiting.lock().jobs.take_all(), &failure),
            }
        }
    }

    fn take_due(&self, queue: &PartnerQueue) -> Result<Vec<Submitted>, Failure> {
        let ids = queue.waiting.lock().jobs.queues();
        let published = self.intents.ledger().read(|tables| {
            ids.into_iter().map(|id| Ok((id, tables.publishing().published_in(queue.partner, id)?))).collect()
        })?;
        let mut waiting = queue.waiting.lock();
        let taken = waiting.jobs.take_due(published);
        waiting.has_changed |= taken.has_more;
        fail_all(taken.overtaken, &out_of_order());
        Ok(taken.due)
    }

    fn publish(&self, queue: &PartnerQueue, mut due: Vec<Submitted>) {
        let _publishing = queue.publishing.lock();
        if let Err(error) = sync_partials(&mut due) {
            return fail_all(due, &error.into());
        }
        let _no_removal = self.removal.read();
        let mut volumes = BTreeMap::new();
        if self.intents.has_shared_folders() {
            let all = due.iter().map(|submitted| &submitted.job.plan.staging.volume);
            volumes.extend(all.map(|volume| (volume.id().device, volume.clone())));
        }
        let _names: Vec<_> = volumes.values().map(|volume| volume.lock_names()).collect();

        let (mut jobs, mut resolved) = (Vec::new(), Vec::new());
        let (mut planned, mut stalled) = (PlannedPaths::new(), HashSet::new());
        for submitted in due {
            let id = submitted.job.plan.offer.sequence.map(|sequence| sequence.queue);
            // It had its turn only because the job before it was about to be published.
            let names = if id.is_some_and(|id| stalled.contains(&id)) {
                Err(lost_turn())
            } else {
                resolve_names(&submitted.job, submitted.manifest.clone(), self.intents.ledger(), &mut planned)
            };
            match names {
                Ok(names) => {
                    jobs.push(submitted);
                    resolved.push(names);
                }
                Err(failure) => {
                    stalled.extend(id);
                    _ = submitted.answer.send(Err(failure));
                }
            }
        }
        if jobs.is_empty() {
            return;
        }
        let plans = jobs.iter().map(|submitted| &*submitted.job.plan);
        match self.intents.begin(queue.partner, plans.zip(resolved).collect()) {
            Ok(receipts) => {
                for (submitted, receipt) in jobs.into_iter().zip(receipts) {
                    _ = submitted.answer.send(receipt.ok_or_else(lost_turn));
                }
            }
            Err(failure) => {
                queue.needs_recovery.store(true, SeqCst);
                fail_all(jobs, &failure.retryable());
            }
        }
    }
}

impl Submission {
    /// Safe to cancel.
    pub async fn outcome(&mut self) -> Answer {
        (&mut self.answer).await.unwrap_or_else(|_| Err(Failure::interrupted("publishing was cut short")))
    }

    pub fn make_head(&self) {
        self.queue.waiting.lock().jobs.make_head(self.job);
        self.publisher.wake(&self.queue);
    }

    /// `false` if it is too late.
    pub fn withdraw(&self) -> bool {
        self.queue.waiting.lock().jobs.withdraw(self.job).is_some()
    }
}

fn fail_all(jobs: Vec<Submitted>, failure: &Failure) {
    for submitted in jobs {
        _ = submitted.answer.send(Err(failure.clone()));
    }
}

fn lost_turn() -> Failure {
    Failure::interrupted("the job before it could not be published")
}

/// Makes the partials' data and names durable, where each job has not seen to that itself, and closes them.
fn sync_partials(due: &mut [Submitted]) -> Result<(), Error> {
    let mut by_folder = BTreeMap::<_, Vec<&ReadyJob>>::new();
    for submitted in due.iter() {
        by_folder.entry(&submitted.job.plan.staging.path).or_default().push(&submitted.job);
    }
    for jobs in by_folder.values() {
        // A volume reports the failures since a handle was opened, so the oldest handle speaks for all.
        let Some(oldest) = jobs.iter().map(|job| &job.plan.staging).min_by_key(|staging| staging.opened) else {
            continue;
        };
        let files: usize = jobs.iter().map(|job| job.unsynced.len()).sum();
        if files > MANY_FILES || jobs.iter().any(|job| job.plan.sync == SyncPlan::WholeVolume) {
            oldest.sync_volume()?;
            continue;
        }
        for job in jobs {
            for (entry, file) in &job.unsynced {
                file.sync().context("flush", || job.plan.path_of(*entry))?;
            }
        }
        oldest.sync_names()?;
    }
    for submitted in due {
        submitted.job.unsynced.clear();
    }
    Ok(())
}
