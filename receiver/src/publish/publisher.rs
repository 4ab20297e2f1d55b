//! Takes one sender's verified jobs in their turn, and publishes those that are ready together,
//! so that they share their flushes and commits.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use eoj_protocol::signed::{Manifest, Receipt, Signed};
use eoj_protocol::types::{JobId, PartnerId, QueueId};
use eoj_protocol::wire::{Refusal, RefusalCode};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::apply::Progress;
use super::carry_out;
use super::intent::Intent;
use super::settle::{Settled, Taken, settle};
use crate::error::Failure;
use crate::job::Verified;
use crate::shared::{PartnerState, Shared};

type Answer = Result<Signed<Receipt>, Failure>;

/// From one queue. A longer batch would hold its receipts back until the sender had run out of jobs to offer.
const MOST_ENTRIES_AT_ONCE: usize = 4000;

pub struct Publisher {
    partner: PartnerId,
    line: Mutex<PublishQueue>,
    /// Held while names are being made.
    publishing: Mutex<()>,
    /// Whether the ledger may hold an intent that nobody is carrying out.
    needs_recovery: AtomicBool,
}

#[derive(Default)]
struct PublishQueue {
    ready: Vec<Ready>,
    is_running: bool,
    has_news: bool,
}

struct Ready {
    verified: Verified,
    manifest: Signed<Manifest>,
    is_head: bool,
    answer: oneshot::Sender<Answer>,
}

/// A job's hold on its place in the line.
pub struct Waiting {
    shared: Arc<Shared>,
    inbox: Arc<PartnerState>,
    job: JobId,
    is_head: bool,
    answer: oneshot::Receiver<Answer>,
}

impl Publisher {
    pub fn new(partner: PartnerId) -> Self {
        Self { partner, line: Mutex::default(), publishing: Mutex::default(), needs_recovery: true.into() }
    }

    pub fn submit(&self, verified: Verified, manifest: Signed<Manifest>, is_head: bool) -> Waiting {
        let (send, answer) = oneshot::channel();
        let assembly = verified.assembly();
        let waiting = Waiting {
            shared: assembly.shared.clone(),
            inbox: assembly.sender.inbox.clone(),
            job: assembly.offer.job,
            is_head,
            answer,
        };
        self.line.lock().ready.push(Ready { verified, manifest, is_head, answer: send });
        waiting.wake_publisher();
        waiting
    }

    /// Finishes any intent that a crash or a failure left behind.
    pub fn recover(&self, shared: &Shared) -> Result<(), Failure> {
        self.roll_forward(shared).map_err(Failure::retryable)
    }

    fn roll_forward(&self, shared: &Shared) -> Result<(), Failure> {
        if !self.needs_recovery.load(Ordering::SeqCst) {
            return Ok(());
        }
        let _publishing = self.publishing.lock();
        let (ledger, mut jobs) = (&shared.state.ledger, Vec::new());
        for intent in ledger.read(|tables| tables.publishing().intents::<Intent>(&shared.root.path, self.partner))? {
            let staging = shared.root.enter(ledger, &intent.landing)?;
            if staging.marker == intent.marker {
                jobs.push((staging, intent));
            } else {
                ledger.commit(|tables| tables.publishing().remove_intent(self.partner, intent.job))?;
                shared.warn(format!(
                    "job {} lost its staging folder while it was being published, and must be sent again",
                    intent.job
                ));
            }
        }
        let jobs = jobs.iter_mut().map(|(staging, intent)| (&*staging, intent)).collect();
        carry_out(shared, self.partner, jobs, Progress::Unknown)?;
        self.needs_recovery.store(false, Ordering::SeqCst);
        Ok(())
    }

    fn run(&self, shared: &Shared) {
        loop {
            let mut line = self.line.lock();
            if !std::mem::take(&mut line.has_news) {
                line.is_running = false;
                return;
            }
            drop(line);
            match self.recover(shared).and_then(|()| self.take_due(shared)) {
                Ok(due) => self.publish(shared, due),
                Err(failure) => std::mem::take(&mut self.line.lock().ready)
                    .into_iter()
                    .for_each(|job| job.answer(Err(failure.clone()))),
            }
        }
    }

    /// The jobs whose turn it is, in order.
    fn take_due(&self, shared: &Shared) -> Result<Vec<Ready>, Failure> {
        let sequence = |job: &Ready| job.verified.assembly().offer.sequence;
        let queues: HashSet<QueueId> =
            self.line.lock().ready.iter().filter_map(sequence).map(|sequence| sequence.queue).collect();
        let mut published: HashMap<_, _> = shared.state.ledger.read(|tables| {
            queues
                .into_iter()
                .map(|queue| Ok((queue, tables.publishing().published_in(self.partner, queue)?)))
                .collect()
        })?;

        let mut line = self.line.lock();
        line.ready.sort_by_key(|job| sequence(job).map(|sequence| sequence.number));
        let (mut due, mut entries) = (Vec::new(), HashMap::<_, usize>::new());
        for job in std::mem::take(&mut line.ready) {
            let entries = entries.entry(sequence(&job).map(|sequence| sequence.queue)).or_default();
            match sequence(&job).map(|sequence| (sequence.number, published.get_mut(&sequence.queue))) {
                _ if *entries >= MOST_ENTRIES_AT_ONCE => {
                    line.has_news = true;
                    line.ready.push(job);
                }
                None => due.push(job),
                Some((number, Some(last))) if number <= *last => job.answer(Err(super::out_of_order())),
                Some((number, Some(last))) if job.is_head || number == *last + 1 => {
                    *last = number;
                    *entries += job.verified.assembly().offer.entries.len();
                    due.push(job);
                }
                Some(_) => line.ready.push(job),
            }
        }
        Ok(due)
    }

    fn publish(&self, shared: &Shared, due: Vec<Ready>) {
        let _publishing = self.publishing.lock();
        if let Err(failure) = sync_partials(&due) {
            return due.into_iter().for_each(|job| job.answer(Err(failure.clone())));
        }
        // Where partners may share a folder, a name that was found free must stay so.
        let is_shared = shared.policies().has_own_places();
        let _naming = (is_shared.then(|| shared.naming.write()), (!is_shared).then(|| shared.naming.read()));
        let (mut jobs, mut taken, mut stalled) = (Vec::new(), Taken::new(), HashSet::new());
        for job in due {
            let queue = job.verified.assembly().offer.sequence.map(|sequence| sequence.queue);
            // It had its turn only because the job before it was about to be published.
            if queue.is_some_and(|queue| stalled.contains(&queue)) {
                job.answer(Err(lost_turn()));
                continue;
            }
            match settle(&job.verified, job.manifest.clone(), &mut taken) {
                Ok(settled) => jobs.push((job, settled)),
                Err(failure) => {
                    stalled.extend(queue);
                    job.answer(Err(failure));
                }
            }
        }
        if jobs.is_empty() {
            return;
        }
        match self.commit_and_carry_out(shared, &mut jobs) {
            Ok(receipts) => {
                for ((job, _), receipt) in jobs.into_iter().zip(receipts) {
                    job.answer(receipt.ok_or_else(lost_turn));
                }
            }
            Err(failure) => {
                self.needs_recovery.store(true, Ordering::SeqCst);
                let failure = failure.retryable();
                jobs.into_iter().for_each(|(job, _)| job.answer(Err(failure.clone())));
            }
        }
    }

    fn commit_and_carry_out(
        &self,
        shared: &Shared,
        jobs: &mut [(Ready, Settled)],
    ) -> Result<Vec<Option<Signed<Receipt>>>, Failure> {
        shared.state.ledger.commit(|tables| {
            for (job, Settled { intent, unfinished_folders }) in jobs.iter() {
                tables.publishing().add_intent(
                    &shared.root.path,
                    job.verified.assembly().sender.peer(),
                    intent.job,
                    intent,
                )?;
                unfinished_folders.iter().try_for_each(|folder| tables.publishing().add_unfinished_folder(folder))?;
            }
            Ok(())
        })?;
        let jobs = jobs.iter_mut().map(|(job, settled)| (&job.verified.assembly().staging, &mut settled.intent));
        carry_out(shared, self.partner, jobs.collect(), Progress::Unstarted)
    }
}

fn lost_turn() -> Failure {
    Failure::interrupted("the job before it could not be published")
}

/// Makes the partials' data and names durable, where each job has not seen to that itself.
fn sync_partials(jobs: &[Ready]) -> Result<(), Failure> {
    let mut assemblies: Vec<_> = jobs.iter().map(|job| job.verified.assembly()).collect();
    // A volume reports the failures since a handle was opened, so the oldest handle speaks for all.
    assemblies.sort_by_key(|assembly| (!assembly.sync_whole_volume, assembly.staging.opened));
    let mut synced = HashSet::new();
    for assembly in assemblies.into_iter().filter(|assembly| synced.insert(&assembly.staging.path)) {
        if assembly.sync_whole_volume { assembly.staging.sync_volume()? } else { assembly.staging.sync_names()? }
    }
    Ok(())
}

impl Ready {
    fn answer(self, answer: Answer) {
        _ = self.answer.send(answer);
    }
}

impl Waiting {
    /// Safe to cancel.
    pub async fn outcome(&mut self) -> Answer {
        (&mut self.answer)
            .await
            .unwrap_or_else(|_| Err(Failure(Refusal::retryable(RefusalCode::INTERRUPTED, "publishing was cut short"))))
    }

    pub fn make_head(&mut self) {
        let mut line = self.inbox.publisher.line.lock();
        let found = line.ready.iter_mut().find(|job| job.verified.assembly().offer.job == self.job);
        if let Some(job) = found.filter(|_| !self.is_head) {
            (job.is_head, self.is_head) = (true, true);
            drop(line);
            self.wake_publisher();
        }
    }

    /// `false` if it is too late.
    pub fn withdraw(&self) -> bool {
        let ready = &mut self.inbox.publisher.line.lock().ready;
        ready.extract_if(.., |job| job.verified.assembly().offer.job == self.job).count() > 0
    }

    fn wake_publisher(&self) {
        let mut line = self.inbox.publisher.line.lock();
        line.has_news = true;
        if !std::mem::replace(&mut line.is_running, true) {
            let (shared, inbox) = (self.shared.clone(), self.inbox.clone());
            self.shared.tasks.spawn_blocking(move || inbox.publisher.run(&shared));
        }
    }
}
