//! Takes each partner's verified jobs in their turn, and publishes those that are ready together,
//! so that they share their flushes and commits. No partner waits for another's thread.
//!
//! Locks are taken in the order `publishing`, `removal`, and then the volumes' names.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use eoj_agent::network::KnownHost;
use eoj_agent::spawn_blocking;
use eoj_disk::{Context, Error};
use eoj_protocol::signed::{Manifest, Receipt, Signed};
use eoj_protocol::types::{JobId, PartnerId};
use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

use super::group::{Obstacle, POLL, RemovalTurn};
use super::names::{PlannedPaths, Resolved, resolve_names};
use super::queue::{PublishQueue, Queued, out_of_order};
use super::runner::IntentRunner;
use crate::assembly::ReadyJob;
use crate::error::Failure;
use crate::tree::LastTree;

type Answer = Result<Signed<Receipt>, Failure>;

/// Past this many files, one flush of the volume is quicker than one for each.
const MANY_FILES: usize = 8;
/// Twice what it takes to fence a node that has died.
const LONGEST_WAIT_FOR_NODE: Duration = Duration::from_secs(8);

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

    /// In a group: finishes the jobs that fenced nodes have left half published.
    pub fn recover_orphans(&self) -> Result<(), Failure> {
        let Some(group) = self.intents.group() else { return Ok(()) };
        let recover = |partner| {
            let queue = self.queue_of(partner);
            let publishing = queue.publishing.lock();
            queue.needs_recovery.store(true, SeqCst);
            group.take_over_orphans(partner)?;
            drop(publishing);
            self.recover(partner)
        };
        let results: Vec<_> = group.partners_with_orphans()?.into_iter().map(recover).collect();
        results.into_iter().collect()
    }

    /// In a group: returns once no other node has that job half published.
    pub fn wait_for_other_node(&self, sender: &KnownHost, job: JobId) -> Result<(), Failure> {
        let (Some(group), began) = (self.intents.group(), Instant::now()) else { return Ok(()) };
        while group.is_with_other_node(sender.identity.id, job).map_err(|error| Failure::from(error).retryable())? {
            if began.elapsed() > LONGEST_WAIT_FOR_NODE {
                return Err(Failure::interrupted("another node is still publishing it"));
            }
            std::thread::sleep(5 * POLL);
            // Another partner's failure is not this job's.
            _ = self.recover_orphans();
        }
        self.recover(sender.identity.id)
    }

    /// While this is held, no job is about to get a receipt for a file that is there already.
    ///
    /// All publishing waits behind each try, and a volume may hang. So the tries are short, with gaps between them.
    pub fn pause(&self) -> Option<(RwLockWriteGuard<'_, ()>, Option<RemovalTurn<'_>>)> {
        const TRIES: u32 = 30;
        let try_once = |_| {
            let paused = self.removal.try_write_for(Duration::from_secs(1));
            if paused.is_none() {
                std::thread::sleep(Duration::from_millis(100));
            }
            paused
        };
        let paused = (0..TRIES).find_map(try_once)?;
        let turn = match self.intents.group() {
            Some(group) => Some(group.take_removal_turn().ok()??),
            None => None,
        };
        self.intents.partners().is_ok_and(|half_published| half_published.is_empty()).then_some((paused, turn))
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
            self.tasks.spawn(spawn_blocking(move || publisher.run(&queue)));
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
        if let Err(error) = sync_partials(&mut due) {
            return fail_all(due, &error.into());
        }
        let began = Instant::now();
        loop {
            let obstacle = match self.try_publish(queue, &mut due) {
                Ok(None) => return,
                Ok(Some(obstacle)) => obstacle,
                Err(failure) => {
                    queue.needs_recovery.store(true, SeqCst);
                    return fail_all(due, &failure.retryable());
                }
            };
            let cleared = match (obstacle, self.intents.group()) {
                (Obstacle::FencedRemover(epoch), Some(group)) => group.clear_fenced(&[epoch]).map_err(Failure::from),
                (Obstacle::OtherNode, _) if began.elapsed() < LONGEST_WAIT_FOR_NODE => {
                    std::thread::sleep(POLL);
                    self.recover_orphans()
                }
                (Obstacle::Overtaken, _) => Err(Failure::interrupted("another node has taken over the job")),
                _ => Err(Failure::interrupted("another node is publishing in the same place")),
            };
            if let Err(failure) = cleared.and_then(|()| self.recover(queue.partner)) {
                return fail_all(due, &failure.retryable());
            }
        }
    }

    /// The jobs that it has answered leave `due`.
    fn try_publish(&self, queue: &PartnerQueue, due: &mut Vec<Submitted>) -> Result<Option<Obstacle>, Failure> {
        let _publishing = queue.publishing.lock();
        if queue.needs_recovery.load(SeqCst) {
            return Ok(Some(Obstacle::OtherNode));
        }
        let _no_removal = self.removal.read();
        let mut volumes = BTreeMap::new();
        if self.intents.has_shared_folders() {
            let all = due.iter().map(|submitted| &submitted.job.plan.staging.volume);
            volumes.extend(all.map(|volume| (volume.id().device, volume.clone())));
        }
        let _names: Vec<_> = volumes.values().map(|volume| volume.lock_names()).collect();

        let mut resolved = Vec::new();
        for (names, submitted) in self.resolve(due).into_iter().zip(std::mem::take(due)) {
            match names {
                Ok(names) => {
                    due.push(submitted);
                    resolved.push(names);
                }
                Err(failure) => _ = submitted.answer.send(Err(failure)),
            }
        }
        if due.is_empty() {
            return Ok(None);
        }
        let jobs: Vec<_> = due.iter().map(|submitted| &*submitted.job.plan).zip(resolved).collect();
        if let Some(obstacle) = self.intents.commit(queue.partner, &jobs)? {
            return Ok(Some(obstacle));
        }
        // Another node may have published or removed a file between the look at the names and the commit.
        let is_same =
            |(now, (_, before)): (Result<Resolved, _>, &(_, Resolved))| now.is_ok_and(|now| now.has_steps_of(before));
        if self.intents.group().is_some() && !self.resolve(due).into_iter().zip(&jobs).all(is_same) {
            self.intents.take_back(queue.partner, &jobs)?;
            return Ok(Some(Obstacle::OtherNode));
        }
        let receipts = self.intents.begin(queue.partner, jobs)?;
        for (submitted, receipt) in due.drain(..).zip(receipts) {
            _ = submitted.answer.send(receipt.ok_or_else(lost_turn));
        }
        Ok(None)
    }

    fn resolve(&self, due: &[Submitted]) -> Vec<Result<Resolved, Failure>> {
        let (mut planned, mut stalled, mut last_tree) = (PlannedPaths::new(), HashSet::new(), LastTree::default());
        let resolve = |submitted: &Submitted| {
            let id = submitted.job.plan.offer.sequence.map(|sequence| sequence.queue);
            // It had its turn only because the job before it was about to be published.
            if id.is_some_and(|id| stalled.contains(&id)) {
                return Err(lost_turn());
            }
            resolve_names(
                &submitted.job,
                submitted.manifest.clone(),
                self.intents.ledger(),
                &mut planned,
                &mut last_tree,
            )
            .inspect_err(|_| stalled.extend(id))
        };
        due.iter().map(resolve).collect()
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
        if files > MANY_FILES || jobs.iter().any(|job| job.needs_volume_flush()) {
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
