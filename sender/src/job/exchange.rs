//! One attempt at a job, on one connection.

use std::sync::Arc;
use std::time::Duration;

use eoj_agent::blocking;
use eoj_protocol::limits::MAX_HASHES_IN_PAGE;
use eoj_protocol::types::Invalid;
use eoj_protocol::wire::{
    Accept, Cancel, ChunkHashes, EndOfJob, Message, Missing, Offer, RefusalCode, Sent, WaitReason, Waiting,
};
use eoj_transport::{ControlReceiver, ControlSender};
use tokio::sync::watch;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, sleep, sleep_until};

use super::requests::Requests;
use super::settle::End;
use super::{Doubt, Job, Problem};
use crate::Event;
use crate::session::{AttemptError, Session};

const HEARTBEAT: Duration = Duration::from_secs(10);
const BETWEEN_SHOWINGS: Duration = Duration::from_millis(100);
/// How often a stream whose spool is filling asks for a checkpoint.
const URGING: Duration = Duration::from_millis(50);

/// Tells a job when all before it are settled.
pub struct Head {
    pub turn: u64,
    pub current: watch::Receiver<u64>,
}

/// `Ok` once the job has ended, one way or another. Otherwise it is to be offered again.
pub async fn attempt(
    job: &mut Job,
    session: &Arc<Session>,
    (sender, receiver): (ControlSender, ControlReceiver),
    head: Head,
) -> Result<End, AttemptError> {
    let mut heartbeat = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
    heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut exchange =
        Exchange { job, session, sender, receiver, head: Some(head), heartbeat, urge_at: Instant::now() };
    let end = match exchange.run().await {
        Ok(end) => end,
        // A receiver stops reading once it has said its last word, which may be waiting for us.
        Err(AttemptError::Transport(eoj_transport::Error::StreamEnded)) => exchange.last_word().await?,
        Err(failure) => return Err(failure),
    };

    match end {
        End::Refused(refusal) if refusal.retry => Err(AttemptError::Refused(refusal)),
        End::Refused(refusal) if refusal.code == RefusalCode::IN_DOUBT => {
            Ok(End::InDoubt(Doubt { why: format!("on {}, {refusal}", session.route.partner), needs_new_id: true }))
        }
        End::Receipt(_) => {
            // It can overtake the last acknowledgements.
            job.count_progress(&session.route, job.requested_bytes());
            Ok(end)
        }
        end => Ok(end),
    }
}

struct Exchange<'a> {
    job: &'a mut Job,
    session: &'a Arc<Session>,
    sender: ControlSender,
    receiver: ControlReceiver,
    /// `None` once the receiver knows that the job is the head.
    head: Option<Head>,
    heartbeat: Interval,
    urge_at: Instant,
}

/// What the receiver said, as far as the job must act on it.
enum Heard {
    Accept(Accept),
    Missing(Missing),
    End(End),
    Nothing,
}

impl Exchange<'_> {
    async fn run(&mut self) -> Result<End, AttemptError> {
        if let Some(ledger) = self.job.ledger
            && ledger != self.session.welcomed().await?
        {
            let partner = &self.session.route.partner;
            let why = format!("{partner} has lost its ledger, or gone back to a backup of it");
            return Ok(End::InDoubt(Doubt { why, needs_new_id: false }));
        }
        sleep(self.job.plan.settling_time()).await;
        let is_head = self.head.take_if(|head| *head.current.borrow() == head.turn).is_some();
        self.sender.send(&Message::Offer(Offer { is_head, ..self.job.plan.offer.clone() })).await?;
        // All we want of an earlier run's job is its receipt, if it has one. Finishing it could publish
        // it ahead of jobs that were never sealed, or with sources that have changed. A job that was
        // being cancelled when its connection broke is cancelled again.
        if self.job.is_recovered || (self.job.plan.offer.all_or_none && self.job.problems.iter().any(Option::is_some)) {
            return self.cancel().await;
        }
        self.job.wait_for("it has been offered, and the receiver has not taken it yet");
        let ledger = self.session.welcomed().await?;
        let accept = loop {
            match self.listen(std::future::pending::<()>()).await? {
                Ok(Heard::Accept(accept)) => break accept,
                Ok(Heard::End(end)) => return Ok(end),
                Ok(Heard::Missing(_)) => return Err(out_of_turn("Missing")),
                Ok(Heard::Nothing) | Err(()) => {}
            }
        };

        let session = self.session;
        let (mut pump, mut requests) = (self.job.start(session, accept)?, Requests::default());
        let (mut is_closed, mut announced, mut next_showing) = (false, 0, Instant::now());
        loop {
            if pump.is_idle() || pump.awaits_send_lock() || Instant::now() >= next_showing {
                self.job.show_progress(&pump, self.head.is_none());
                next_showing = Instant::now() + if pump.awaits_send_lock() { Duration::ZERO } else { BETWEEN_SHOWINGS };
            }
            if pump.is_idle() && !is_closed {
                if self.job.manifest.is_none() {
                    self.job.problems = self.with_heartbeat(blocking(self.job.last_look())).await?;
                    if self.job.plan.offer.all_or_none && self.job.problems.iter().any(Option::is_some) {
                        return self.cancel().await;
                    }
                }
                let Some(manifest) = self.job.seal(&session.route, ledger).await? else { return self.cancel().await };
                self.close(EndOfJob { manifest, batches: pump.batches() }).await?;
                (is_closed, announced) = (true, pump.batches());
            } else if pump.is_idle() && announced != pump.batches() {
                announced = pump.batches();
                self.sender.send(&Message::Sent(Sent { batches: announced })).await?;
            }
            match self.listen(pump.step()).await? {
                Ok(Heard::Nothing) => {}
                Ok(Heard::End(end)) => return Ok(end),
                Ok(Heard::Accept(_)) => return Err(out_of_turn("Accept")),
                Ok(Heard::Missing(missing)) => requests.answer(self.job, &session.route, &mut pump, missing)?,
                Err(step) => {
                    let problems = pump.apply(step?, self.job);
                    let must_cancel =
                        !problems.is_empty() && (self.job.manifest.is_some() || self.job.plan.offer.all_or_none);
                    problems.into_iter().for_each(|(entry, problem)| pump.withdraw(self.job, entry, problem));
                    if must_cancel {
                        return self.cancel().await;
                    }
                }
            }
        }
    }

    /// Waits for the receiver or for `work`, whose result is the `Err`. It keeps the receiver informed meanwhile.
    async fn listen<T>(&mut self, work: impl Future<Output = T>) -> Result<Result<Heard, T>, AttemptError> {
        let becomes_head = async {
            let Some(Head { turn, current }) = &mut self.head else { return false };
            current.wait_for(|current| current == turn).await.is_ok()
        };
        let is_filling =
            self.job.manifest.is_none() && self.job.plan.spool.as_ref().is_some_and(|spool| spool.is_filling());
        let to_say = tokio::select! {
            biased;
            message = self.receiver.receive() => return self.hear(message?).map(Ok),
            true = becomes_head => {
                self.head = None;
                Message::Head
            }
            _ = self.heartbeat.tick() => Message::Waiting(Waiting { reason: WaitReason::WORKING }),
            () = sleep_until(self.urge_at), if is_filling => {
                self.urge_at = Instant::now() + URGING;
                Message::Waiting(Waiting { reason: WaitReason::DURABLE })
            }
            done = work => return Ok(Err(done)),
        };
        self.sender.send(&to_say).await?;
        Ok(Ok(Heard::Nothing))
    }

    /// For work during which the receiver can have nothing to say that will not keep.
    async fn with_heartbeat<T>(&mut self, work: impl Future<Output = T>) -> Result<T, AttemptError> {
        tokio::pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return Ok(done),
                _ = self.heartbeat.tick() => self.sender.send(&Message::Waiting(Waiting { reason: WaitReason::WORKING })).await?,
            }
        }
    }

    fn hear(&mut self, message: Message) -> Result<Heard, AttemptError> {
        let route = &self.session.route;
        match message {
            Message::Accept(accept) => return Ok(Heard::Accept(accept)),
            Message::Missing(missing) => return Ok(Heard::Missing(missing)),
            Message::Receipt(receipt) => return Ok(Heard::End(End::Receipt(receipt))),
            Message::Refuse(refusal) => return Ok(Heard::End(End::Refused(refusal))),
            Message::Durable(durable) => {
                durable.chunks.ranges().for_each(|range| self.job.durable.insert_range(range));
                self.job.release();
                self.job.note_held(route);
            }
            Message::Backpressure(backpressure) => route.gauges.set_backpressure(backpressure.cause),
            Message::Waiting(_) => route.report(Event::Waiting { job: self.job.plan.offer.job.to_string() }),
            other => return Err(out_of_turn(other.name())),
        }
        Ok(Heard::Nothing)
    }

    async fn close(&mut self, end: EndOfJob) -> Result<(), AttemptError> {
        for (first, hashes) in (0..).step_by(MAX_HASHES_IN_PAGE).zip(self.job.hashes.chunks(MAX_HASHES_IN_PAGE)) {
            self.sender.send(&Message::ChunkHashes(ChunkHashes { first, hashes: hashes.into() })).await?;
        }
        self.sender.send(&Message::EndOfJob(end)).await?;
        let plan = &self.job.plan;
        self.session
            .route
            .report(Event::EndOfJob { job: plan.offer.job.to_string(), chunks: plan.layout.chunk_count() });
        Ok(())
    }

    /// Its files will go again in another job, which can use what has arrived.
    async fn cancel(&mut self) -> Result<End, AttemptError> {
        match self.sender.send(&Message::Cancel(Cancel { keep_partials: self.job.plan.spool.is_none() })).await {
            Ok(()) | Err(eoj_transport::Error::StreamEnded) => {}
            Err(error) => return Err(error.into()),
        }
        let end = self.last_word().await?;
        // A change that the file's times did not show must still count, or the job would go round for ever.
        if !self.job.is_recovered && self.job.problems.iter().all(Option::is_none) {
            self.job.problems.fill(Some(Problem::Changed));
        }
        Ok(end)
    }

    async fn last_word(&mut self) -> Result<End, AttemptError> {
        loop {
            match self.receiver.receive().await? {
                Message::Receipt(receipt) => return Ok(End::Receipt(receipt)),
                Message::Refuse(refusal) => return Ok(End::Refused(refusal)),
                Message::Cancelled => return Ok(End::Cancelled),
                _ => {}
            }
        }
    }
}

fn out_of_turn(name: &str) -> AttemptError {
    Invalid(format!("its {name} came out of turn")).into()
}
