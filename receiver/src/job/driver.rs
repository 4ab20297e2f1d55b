//! Does the I/O that a job's [state machine](super::machine) asks for. It decides nothing.

use std::sync::Arc;
use std::time::Instant;

use eoj_agent::blocking;
use eoj_protocol::chunk::{Chunk, ChunkSet};
use eoj_protocol::delta::{MOST_PIECES, Signature};
use eoj_protocol::limits::MIB;
use eoj_protocol::signed::{Receipt, Signed};
use eoj_protocol::wire::{Message, RefusalCode};
use eoj_transport::HostKeys;
use futures_util::future::{BoxFuture, FutureExt, OptionFuture};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use tokio::time::sleep_until;
use tokio_util::task::AbortOnDropHandle;

use super::active_jobs::ActiveJobs;
use super::admission::{Admission, Prepared};
use super::channel::JobChannel;
use super::machine::{Action, Input, RecvJob, Setup, Task};
use super::stop::Stop;
use crate::assembly::{ChunkState, Partials, ReadyJob, Reuse, Segment, SyncPlan};
use crate::backpressure::BackpressureGauge;
use crate::error::Failure;
use crate::policy::CurrentPolicies;
use crate::publish::{Publisher, Submission};

pub struct JobDriver {
    keys: Arc<HostKeys>,
    policies: CurrentPolicies,
    admission: Arc<Admission>,
    active: Arc<ActiveJobs>,
    publisher: Arc<Publisher>,
    backpressure: Arc<BackpressureGauge>,
}

/// What one attempt has under way.
#[derive(Default)]
struct Pending {
    task: Option<BoxFuture<'static, Result<TaskOutput, Failure>>>,
    checkpoint: Option<AbortOnDropHandle<Result<ChunkSet, eoj_disk::Error>>>,
    ready: Option<ReadyJob>,
    submission: Option<Submission>,
}

enum TaskOutput {
    Nothing,
    Signatures(Vec<Signature>),
    Ready(ReadyJob),
}

impl JobDriver {
    pub fn new(
        keys: Arc<HostKeys>,
        policies: CurrentPolicies,
        admission: Arc<Admission>,
        active: Arc<ActiveJobs>,
        publisher: Arc<Publisher>,
        backpressure: Arc<BackpressureGauge>,
    ) -> Self {
        Self { keys, policies, admission, active, publisher, backpressure }
    }

    /// The job has memory for no message over `largest_message`.
    pub async fn run(&self, mut channel: JobChannel, prepared: Result<Prepared, Failure>, largest_message: usize) {
        let partials = match prepared {
            Ok(Prepared::New(partials)) => partials,
            Ok(Prepared::Published(receipt)) => return channel.repeat_receipt(receipt).await,
            Ok(Prepared::Unasked(refusal)) => return channel.refuse_unless_cancelled(refusal).await,
            Err(failure) => return channel.stop(failure.into()).await,
        };
        match self.drive(&mut channel, &partials, largest_message).await {
            Ok(receipt) => {
                if partials.plan().has_earlier_copies() {
                    let (admission, partials) = (self.admission.clone(), partials.clone());
                    // What stays expires in time.
                    _ = blocking(move || admission.remove_earlier_copies(partials.plan())).await;
                }
                drop(partials);
                channel.end(Message::Receipt(receipt)).await;
            }
            Err(stop) => {
                let is_void = matches!(&stop, Stop::Failed(Failure(refusal)) if refusal.code == RefusalCode::INVALID);
                let keep = !is_void && !matches!(stop, Stop::Cancelled { keep_partials: false });
                let admission = self.admission.clone();
                if let Err(failure) = blocking(move || admission.set_aside(&partials, keep)).await {
                    tracing::debug!("while setting a job aside: {}", failure.0);
                }
                channel.stop(stop).await;
            }
        }
    }

    async fn drive(
        &self,
        channel: &mut JobChannel,
        partials: &Arc<Partials>,
        largest_message: usize,
    ) -> Result<Signed<Receipt>, Stop> {
        let plan = partials.plan();
        let registration = self.active.register(partials.clone());
        let recheck = self.policies.get().recheck;
        let setup = Setup {
            offer: plan.offer.clone(),
            attempt: registration.attempt,
            sender: plan.partner.key,
            receiver: self.keys.get().serving().map(|key| key.public()).collect(),
            has_old_files: plan.targets.iter().any(|target| target.basis_size().is_some()),
            takes_delta: plan.targets.iter().any(|target| target.takes_delta()),
            recheck,
        };
        let mut job = RecvJob::new(setup, &mut partials.progress(), Instant::now());
        let mut pending = Pending::default();
        loop {
            if pending.task.is_some() {
                channel.peer().note_work();
            }
            let input = match job.poll_action() {
                Some(Action::End(outcome)) => return outcome,
                Some(action) => self.carry_out(action, channel, partials, &mut pending).await,
                None => Some(self.next_input(&job, channel, partials, &mut pending, largest_message).await),
            };
            if let Some(input) = input {
                let is_link_busy = channel.peer().is_busy(recheck);
                job.handle(input, &mut partials.progress(), Instant::now(), is_link_busy);
            }
        }
    }

    /// Gives the answer, if there is one at once.
    async fn carry_out(
        &self,
        action: Action,
        channel: &mut JobChannel,
        partials: &Arc<Partials>,
        pending: &mut Pending,
    ) -> Option<Input> {
        match action {
            Action::Send(message) => return channel.send(message).await.err().map(Input::Stopped),
            Action::Start(task) => pending.task = Some(run_task(task, partials.clone()).boxed()),
            Action::Checkpoint => {
                let volume = partials.plan().staging.volume.clone();
                let partials = partials.clone();
                // In a task, so that it gives up its turn even while this driver waits to send.
                let checkpoint = tokio::spawn(async move { volume.checkpoint(move || partials.checkpoint()).await });
                pending.checkpoint = Some(AbortOnDropHandle::new(checkpoint));
            }
            Action::Publish { manifest, is_head } => {
                pending.submission = pending.ready.take().map(|ready| self.publisher.submit(ready, manifest, is_head));
            }
            Action::MakeHead => pending.submission.as_ref()?.make_head(),
            Action::Withdraw => {
                return Some(Input::Withdrawn(pending.submission.as_ref().is_none_or(Submission::withdraw)));
            }
            Action::Report(event) => channel.report(event),
            Action::Show { progress, waits_for } => channel.show(progress, waits_for),
            Action::End(_) => {}
        }
        None
    }

    async fn next_input(
        &self,
        job: &RecvJob,
        channel: &mut JobChannel,
        partials: &Partials,
        pending: &mut Pending,
        largest_message: usize,
    ) -> Input {
        let published = OptionFuture::from(pending.submission.as_mut().map(Submission::outcome));
        let checkpointed = OptionFuture::from(pending.checkpoint.as_mut());
        tokio::select! {
            Some(outcome) = published => Input::Published(outcome),
            Some(result) = OptionFuture::from(pending.task.as_mut()) => {
                pending.task = None;
                match result {
                    Ok(TaskOutput::Signatures(signatures)) => Input::Signed(signatures),
                    Ok(TaskOutput::Ready(ready)) => {
                        pending.ready = Some(ready);
                        Input::TaskDone(Ok(()))
                    }
                    result => Input::TaskDone(result.map(drop)),
                }
            }
            Some(joined) = checkpointed => {
                pending.checkpoint = None;
                let cut_short = |_| Failure::interrupted("a checkpoint was cut short");
                Input::Checkpointed(joined.map_err(cut_short).and_then(|durable| Ok(durable?)))
            }
            received = channel.receive(largest_message), if job.is_listening() => {
                received.map_or_else(Input::Stopped, Input::Message)
            }
            () = partials.changed() => Input::Batches,
            () = sleep_until(job.poll_timeout().into()), if job.is_listening() => {
                let plan = partials.plan();
                let is_disk_behind = plan.staging.volume.is_behind();
                Input::Timeout {
                    is_sender_silent: channel.peer().is_silent(),
                    backpressure: self.backpressure.cause(&plan.partner.name, &plan.offer.folder, is_disk_behind),
                }
            }
        }
    }
}

async fn run_task(task: Task, partials: Arc<Partials>) -> Result<TaskOutput, Failure> {
    match task {
        Task::Verify => for_each_chunk(&partials, ChunkState::is_unread, |reuse, run| reuse.verify(run)).await?,
        Task::ForgetStale => blocking(move || partials.forget_stale()).await?,
        Task::Compare => blocking(move || Reuse::new(&partials).compare_with_old()).await?,
        Task::Sign => return Ok(TaskOutput::Signatures(sign(&partials).await)),
        Task::CopyOld => {
            for_each_chunk(&partials, |state| state == ChunkState::Old, |reuse, run| reuse.copy_old(run)).await?
        }
        // The workers are not to wait for flushes.
        Task::Finish if partials.plan().sync != SyncPlan::WithOtherJobs => {
            return blocking(move || Ok(TaskOutput::Ready(partials.finish()?.flush_if_large()?))).await;
        }
        Task::Finish => {
            return partials.plan().staging.volume.clone().run(move || partials.finish()).await.map(TaskOutput::Ready);
        }
    }
    Ok(TaskOutput::Nothing)
}

async fn sign(partials: &Arc<Partials>) -> Vec<Signature> {
    let volume = &partials.plan().staging.volume;
    let start = |segment: Segment| {
        let partials = partials.clone();
        volume.run(move || segment.sign(partials.plan()))
    };
    let mut signed = stream::iter(Segment::all_of(partials)).map(start).buffered(volume.worker_count());
    let (mut signatures, mut pieces) = (Vec::new(), 0);
    while let Some(more) = signed.next().await {
        pieces += more.iter().map(|signature| signature.pieces().len()).sum::<usize>();
        if pieces > MOST_PIECES {
            break;
        }
        signatures.extend(more);
    }
    signatures
}

/// Runs `work` on the workers over the chunks that are `wanted`, in runs short enough to let new data in between.
async fn for_each_chunk(
    partials: &Arc<Partials>,
    wanted: fn(ChunkState) -> bool,
    work: fn(&Reuse, &[Chunk]) -> Result<(), eoj_disk::Error>,
) -> Result<(), Failure> {
    let (mut left, layout) = {
        let progress = partials.progress();
        (progress.select(wanted), progress.layout.clone())
    };
    let runs = std::iter::from_fn(move || {
        let (mut run, mut bytes) = (Vec::new(), 0);
        while bytes < MIB
            && let Some(chunk) = left.pop_first().and_then(|number| layout.chunk(number))
        {
            // Opening a small file costs about as much as hashing this many bytes.
            bytes += chunk.extent.size().max(16 << 10) as u64;
            run.push(chunk);
        }
        (!run.is_empty()).then_some(run)
    });
    let volume = &partials.plan().staging.volume;
    let start = |run: Vec<Chunk>| {
        let partials = partials.clone();
        volume.run(move || work(&Reuse::new(&partials), &run))
    };
    Ok(stream::iter(runs).map(start).buffer_unordered(volume.worker_count()).try_collect::<()>().await?)
}
