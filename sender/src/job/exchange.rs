//! One attempt at a job, on one connection.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use eoj_protocol::chunk::ChunkSet;
use eoj_protocol::limits::MAX_HASHES_IN_PAGE;
use eoj_protocol::transport::{self, ControlReceiver, ControlSender};
use eoj_protocol::types::Invalid;
use eoj_protocol::wire::{
    Accept, Cancel, ChunkHashes, EndOfJob, Message, Missing, MissingReason, Offer, Sent, WaitReason, Waiting,
};
use eoj_store::ledger::NoteKind;
use eoj_store::system;
use tokio::sync::watch;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, sleep, sleep_until};

use super::pump::Pump;
use super::settle::End;
use super::{Job, Problem};
use crate::Event;
use crate::session::{Session, Setback};

const HEARTBEAT: Duration = Duration::from_secs(10);
/// How often a stream whose spool is filling asks for a checkpoint.
const URGING: Duration = Duration::from_millis(50);
/// An honest receiver gives up sooner.
const MOST_REQUESTS_FOR_A_CHUNK: u8 = 16;
/// Requests in a row that there is nothing to send for. An honest receiver's cross with our answers now and then.
const MOST_IDLE_REQUESTS: u32 = 1024;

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
) -> Result<End, Setback> {
    let mut heartbeat = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
    heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut exchange = Exchange {
        job,
        session,
        sender,
        receiver,
        head: Some(head),
        heartbeat,
        urge_at: Instant::now(),
        requests: HashMap::new(),
        idle_requests: (0, 0),
    };
    let end = match exchange.run().await {
        Ok(end) => end,
        // A receiver stops reading once it has said its last word, which may be waiting for us.
        Err(Setback::Transport(transport::Error::StreamEnded)) => exchange.last_word().await?,
        Err(setback) => return Err(setback),
    };

    match end {
        End::Refused(refusal) if refusal.retry => Err(Setback::Refused(refusal)),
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
    requests: HashMap<u32, u8>,
    /// Our count of batches at the last request, and the requests since it last moved.
    idle_requests: (u64, u32),
}

/// What the receiver said, as far as the job must act on it.
enum Heard {
    Accept(Accept),
    Missing(Missing),
    End(End),
    Nothing,
}

impl Exchange<'_> {
    async fn run(&mut self) -> Result<End, Setback> {
        if let Some(ledger) = self.job.ledger
            && ledger != self.session.welcomed().await?
        {
            return Ok(End::InDoubt);
        }
        sleep(self.settling_time()).await;
        let is_head = self.head.take_if(|head| *head.current.borrow() == head.turn).is_some();
        self.sender.send(&Message::Offer(Offer { is_head, ..self.job.plan.offer.clone() })).await?;
        // All we want of an earlier run's job is its receipt, if it has one. Finishing it could publish
        // it ahead of jobs that were never sealed, or with sources that have changed. A job that was
        // being called off when its connection broke is called off again.
        if self.job.is_inherited || (self.job.plan.offer.all_or_none && self.job.problems.iter().any(Option::is_some)) {
            return self.cancel().await;
        }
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
        let mut pump = self.start(session, accept)?;
        let (mut is_closed, mut announced) = (false, 0);
        loop {
            if pump.is_idle() && !is_closed {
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
                Ok(Heard::Missing(missing)) => self.answer(&mut pump, missing)?,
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

    /// A change within one tick of the file system's clock leaves no trace in a file's times, so a
    /// file is read only once that tick is over. One that has changed on us is given longer.
    fn settling_time(&self) -> Duration {
        let now = system::now();
        let files =
            self.job.plan.sources.iter().zip(&self.job.plan.offer.entries).filter(|(_, entry)| entry.has_data());
        let waits = files.map(|(source, _)| {
            let changed = source.version.changed;
            let tick = if changed.nanos() == 0 {
                2000
            } else if source.changes > 0 {
                500
            } else {
                20
            };
            Duration::from_millis(tick).saturating_sub(now.since(changed))
        });
        waits.max().unwrap_or_default()
    }

    /// Waits for the receiver or for `work`, whose result is the `Err`. It keeps the receiver informed meanwhile.
    async fn listen<T>(&mut self, work: impl Future<Output = T>) -> Result<Result<Heard, T>, Setback> {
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

    fn hear(&mut self, message: Message) -> Result<Heard, Setback> {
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
            Message::Strain(strain) => route.gauges.set_strain(strain.cause),
            Message::Waiting(_) => route.report(Event::Waiting { job: self.job.plan.offer.job.to_string() }),
            other => return Err(out_of_turn(other.name())),
        }
        Ok(Heard::Nothing)
    }

    fn start<'s>(&mut self, session: &'s Arc<Session>, accept: Accept) -> Result<Pump<'s>, Setback> {
        let (job, route) = (&mut *self.job, &session.route);
        let chunks = job.hashes.len() as u32;
        if accept.held.last().is_some_and(|last| last >= chunks)
            || accept.refused.iter().any(|(entry, _)| *entry as usize >= job.problems.len())
        {
            return Err(Invalid::new("it accepted chunks or entries that the job does not have").into());
        }
        // For a stream, only what is durable counts as held.
        job.durable = accept.held.clone();
        job.release();
        let held = accept.held.len();
        job.note_held(route);
        // A sealed manifest cannot drop an entry, so its chunks are hashed and the receipt has the refusal.
        if job.manifest.is_none() {
            accept
                .refused
                .into_iter()
                .for_each(|(entry, refusal)| job.problems[entry as usize] = Some(Problem::Refused(refusal)));
        }
        let (id, entries, bytes) = (job.plan.offer.job, job.problems.len(), job.bytes());
        route.note(id, NoteKind::Offered, format!("{entries} entries, {bytes} bytes, {held} of {chunks} chunks held"));
        route.report(Event::Accepted {
            job: id.to_string(),
            source: job.plan.sources[0].path.clone(),
            entries,
            bytes,
            chunks,
            held,
        });

        let mut not_to_send = accept.held;
        let count = if chunks > 0 { route.shared.to_withhold.swap(0, Relaxed).min(chunks) } else { 0 };
        let withheld: Vec<_> = (0..count).map(|n| (2 * n + 1) * chunks / (2 * count)).collect();
        if !withheld.is_empty() {
            withheld.iter().for_each(|&number| not_to_send.insert(number));
            route.report(Event::Withheld { job: id.to_string(), chunks: withheld });
        }
        Ok(Pump::new(session, job, accept.ticket, &not_to_send))
    }

    async fn close(&mut self, end: EndOfJob) -> Result<(), Setback> {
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

    fn answer(&mut self, pump: &mut Pump, missing: Missing) -> Result<(), Setback> {
        let (job, corrupt) = (&*self.job, missing.reason == MissingReason::Corrupt);
        let without_end = || Invalid::new("it asks for the same chunks without end").into();
        let (batches, count) = self.idle_requests;
        self.idle_requests = (pump.batches(), if batches == pump.batches() { count + 1 } else { 0 });
        if count > MOST_IDLE_REQUESTS {
            return Err(without_end());
        }
        // It asked before it had seen our last answer, and will ask again for what that does not bring.
        if !corrupt && (missing.batches < pump.batches() || !pump.is_idle()) {
            return Ok(());
        }
        let mut wanted = ChunkSet::default();
        for number in missing.chunks.iter() {
            let chunk = job
                .plan
                .layout
                .chunk(number)
                .filter(|_| (number as usize) < job.hashes.len())
                .ok_or_else(|| Invalid::new("it asked for a chunk that the job does not have"))?;
            let requests = self.requests.entry(number).or_default();
            *requests += 1;
            if *requests > MOST_REQUESTS_FOR_A_CHUNK {
                return Err(without_end());
            }
            if job.problems[chunk.entry].is_none() {
                wanted.insert(number);
            }
        }
        let (id, Missing { have, total, .. }) = (job.plan.offer.job, missing);
        self.session.route.note(id, NoteKind::Missing, format!("{have} of {total}"));
        self.session.route.report(Event::Missing {
            job: id.to_string(),
            have,
            total,
            resending: wanted.len(),
            corrupt,
        });
        pump.resend(&wanted);
        Ok(())
    }

    /// Its files will go again in another job, which can use what has arrived.
    async fn cancel(&mut self) -> Result<End, Setback> {
        match self.sender.send(&Message::Cancel(Cancel { keep_partials: self.job.plan.spool.is_none() })).await {
            Ok(()) | Err(transport::Error::StreamEnded) => {}
            Err(error) => return Err(error.into()),
        }
        let end = self.last_word().await?;
        // A change that the file's times did not show must still count, or the job would go round for ever.
        if self.job.problems.iter().all(Option::is_none) {
            self.job.problems.fill(Some(Problem::Changed));
        }
        Ok(end)
    }

    async fn last_word(&mut self) -> Result<End, Setback> {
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

fn out_of_turn(name: &str) -> Setback {
    Invalid(format!("its {name} came out of turn")).into()
}
