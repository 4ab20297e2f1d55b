//! All that goes on around whichever step the job is at.

use std::sync::Arc;
use std::time::Duration;

use eoj_agent::blocking;
use eoj_ledger::AuditKind;
use eoj_protocol::chunk::{ChunkSet, file_hash};
use eoj_protocol::signed::{Content, Manifest, Outcome, Signed};
use eoj_protocol::types::Invalid;
use eoj_protocol::wire::{
    Backpressure, BackpressureCause, Durable, EndOfJob, Message, Missing, MissingReason, Refusal, RefusalCode,
    WaitReason,
};
use futures_util::future::{BoxFuture, FutureExt, OptionFuture};
use tokio::time::{Instant, sleep_until};

use super::Stop;
use super::assembly::{Assembly, Progress};
use super::chunks::State;
use super::line::{LONGEST_SILENCE, Line, silence};
use super::recheck::{Recheck, Standing, Step};
use crate::Event;
use crate::error::Failure;

const BETWEEN_CHECKPOINTS: Duration = Duration::from_secs(1);

/// An accepted job's side of the conversation.
pub struct Exchange<'a> {
    pub line: &'a mut Line,
    pub assembly: Arc<Assembly>,
    pub manifest: Option<Signed<Manifest>>,
    pub is_head: bool,
    /// Set once it is known what is missing.
    pub recheck: Option<Recheck>,
    batches_announced: u64,
    /// When the sender last spoke, and the batches seen by then.
    last_heard: (Instant, u64),
    next_tick: Instant,
    backpressure: Option<BackpressureCause>,
    checkpoint: Option<BoxFuture<'static, Result<ChunkSet, eoj_disk::Error>>>,
    /// A stream's sender is waiting for one, so it should follow the one under way.
    checkpoint_wanted: bool,
}

impl<'a> Exchange<'a> {
    pub fn new(line: &'a mut Line, assembly: Arc<Assembly>) -> Self {
        let now = Instant::now();
        Self {
            line,
            is_head: assembly.offer.is_head,
            assembly,
            manifest: None,
            recheck: None,
            batches_announced: 0,
            last_heard: (now, 0),
            next_tick: now + BETWEEN_CHECKPOINTS,
            backpressure: None,
            checkpoint: None,
            checkpoint_wanted: false,
        }
    }

    /// Keeps up the conversation until `step` is done.
    pub async fn during<T>(&mut self, step: impl Future<Output = T>) -> Result<T, Stop> {
        tokio::pin!(step);
        loop {
            if let Some(done) = self.turn(&mut step).await? {
                return Ok(done);
            }
        }
    }

    pub async fn until(&mut self, done: impl Fn(&Self) -> bool) -> Result<(), Stop> {
        while !done(self) {
            self.turn(std::future::pending::<()>()).await?;
        }
        Ok(())
    }

    /// Waits for one thing to happen, and deals with it. `Some` if that was the end of `step`.
    pub async fn turn<T>(&mut self, step: impl Future<Output = T>) -> Result<Option<T>, Stop> {
        self.look().await?;
        let wake = self.recheck.as_ref().map_or(self.next_tick, |recheck| recheck.next().min(self.next_tick));
        tokio::select! {
            done = step => return Ok(Some(done)),
            message = self.line.receiver.receive_at_most(self.assembly.largest_message) => self.hear(message?)?,
            () = self.assembly.changed.notified() => {}
            Some(durable) = OptionFuture::from(self.checkpoint.as_mut()) => self.checkpointed(durable.map_err(Failure::from)?).await?,
            () = sleep_until(wake) => self.tick().await?,
            () = self.line.evicted.cancelled() => return Err(Line::evicted()),
        }
        Ok(None)
    }

    fn hear(&mut self, message: Message) -> Result<(), Stop> {
        self.last_heard.0 = Instant::now();
        match message {
            Message::ChunkHashes(page) if self.manifest.is_none() => {
                let progress = &mut *self.assembly.progress.lock();
                if progress.layout.is_open_ended() {
                    self.assembly.make_room(progress, progress.chunks.listed() + page.hashes.len() as u32)?;
                }
                progress.chunks.list(page.first, &page.hashes)?;
            }
            Message::EndOfJob(end) if self.manifest.is_none() => self.close(end)?,
            Message::Sent(sent) => self.batches_announced = sent.batches,
            Message::Head => self.is_head = true,
            Message::Cancel(cancel) => return Err(Stop::Cancelled { keep_partials: cancel.keep_partials }),
            Message::Waiting(waiting) if waiting.reason == WaitReason::DURABLE => self.start_checkpoint(),
            Message::Waiting(_) => {}
            other => return Err(Invalid(format!("{} came out of turn", other.name())).into()),
        }
        Ok(())
    }

    /// Checks the manifest against the offer and against the chunk hashes.
    fn close(&mut self, end: EndOfJob) -> Result<(), Stop> {
        let assembly = &*self.assembly;
        let manifest =
            end.manifest.verify(assembly.sender.key).map_err(|why| Invalid(format!("a bad manifest: {why}")))?;
        let layout = manifest.closes(&assembly.offer, assembly.sender.key, assembly.shared.state.key.public())?;
        let progress = &mut *assembly.progress.lock();
        if assembly.is_stream() {
            assembly.end_stream(progress, layout.size_of(0))?;
        }
        if progress.chunks.listed() != layout.chunk_count() {
            return Err(Invalid::new("the manifest came without all of its chunk hashes").into());
        }
        for (index, entry) in manifest.entries.iter().enumerate() {
            match entry.content {
                Content::Withdrawn if progress.outcomes[index].as_ref().is_none_or(Outcome::is_delivered) => {
                    progress.decide(index, Outcome::Withdrawn);
                }
                Content::File { hash, .. } if hash != file_hash(progress.chunks.hashes(layout.chunks_of(index))) => {
                    return Err(Invalid(format!("the chunk hashes of {} do not give its hash", entry.path)).into());
                }
                _ => {}
            }
        }
        (self.manifest, self.batches_announced) = (Some(end.manifest), end.batches);
        Ok(())
    }

    /// Acts on what the batches have brought.
    async fn look(&mut self) -> Result<(), Stop> {
        let (corrupt, standing) = {
            let mut progress = self.assembly.progress.lock();
            if let Some(failure) = progress.failure.clone() {
                return Err(failure.into());
            }
            let standing = Standing {
                lacking: progress.chunks.lacking(),
                batches_announced: self.batches_announced,
                batches_seen: progress.batches,
                link_is_busy: self.line.peer.is_busy(),
            };
            (std::mem::take(&mut progress.corrupt), standing)
        };
        if !corrupt.is_empty() {
            self.ask(corrupt, MissingReason::Corrupt).await?;
        }
        let step = self.recheck.as_mut().map_or(Step::Wait, |recheck| recheck.step(Instant::now(), standing));
        if step == Step::Wait {
            return Ok(());
        }
        let (missing, total) = {
            let chunks = &self.assembly.progress.lock().chunks;
            (chunks.select(0..chunks.count(), |state| state == State::Missing), chunks.count())
        };
        match step {
            // All that lacks is being copied from the old file, which is no fault of the sender's.
            _ if missing.is_empty() => self.recheck.iter_mut().for_each(Recheck::forgive),
            Step::GiveUp { answered } => {
                let (have, tries) = (total - missing.len(), Recheck::TRIES);
                let why = format!("only {have} of {total} chunks came, after {tries} requests for the rest");
                let failure = Failure(Refusal::permanent(RefusalCode::INCOMPLETE, why));
                return Err(if answered { failure } else { failure.retryable() }.into());
            }
            _ => self.ask(missing, MissingReason::Absent).await?,
        }
        Ok(())
    }

    async fn ask(&mut self, chunks: ChunkSet, reason: MissingReason) -> Result<(), Stop> {
        let (batches, lacking, total) = {
            let progress = self.assembly.progress.lock();
            (progress.batches, progress.chunks.lacking(), progress.chunks.count())
        };
        let have = total - if reason == MissingReason::Absent { chunks.len() } else { lacking };
        let (partner, job) = (self.assembly.sender.name.to_string(), self.assembly.offer.job.to_string());
        self.line.note(AuditKind::Missing, format!("have {have} of {total} chunks"));
        self.assembly
            .shared
            .state
            .live
            .count(&self.assembly.sender.name, |totals| totals.chunks_resent += u64::from(chunks.len()));
        self.assembly.shared.report(match reason {
            MissingReason::Absent => Event::Missing { partner, job, have, total },
            MissingReason::Corrupt => Event::Corrupt { partner, job, chunks: chunks.len() },
        });
        self.line.send(Message::Missing(Missing { chunks: chunks.first_page(), reason, have, total, batches })).await
    }

    async fn tick(&mut self) -> Result<(), Stop> {
        let now = Instant::now();
        if now < self.next_tick {
            return Ok(());
        }
        self.next_tick = now + BETWEEN_CHECKPOINTS;
        let is_silent = self.line.peer.is_silent();
        let (batches, bytes) = {
            let progress = self.assembly.progress.lock();
            self.line.show(&progress, self.waits_for(&progress, is_silent));
            (progress.batches, progress.bytes)
        };
        if batches != self.last_heard.1 {
            self.last_heard = (now, batches);
            self.assembly.shared.report(Event::Progress { job: self.assembly.offer.job.to_string(), bytes });
        } else if now - self.last_heard.0 > LONGEST_SILENCE {
            return Err(silence());
        }
        let cause = self.assembly.shared.backpressure(&self.assembly.sender.name, &self.assembly.offer.folder);
        if self.backpressure.replace(cause) != Some(cause) {
            self.line.send(Message::Backpressure(Backpressure { cause })).await?;
        }
        if self.checkpoint.is_none() {
            self.start_checkpoint();
        }
        Ok(())
    }

    fn waits_for(&self, progress: &Progress, is_silent: bool) -> Option<&'static str> {
        match (progress.chunks.is_complete() && self.manifest.is_some(), self.is_head) {
            (true, true) => Some("it is whole, and is being flushed and published"),
            (true, false) => Some("it is whole, and an earlier job must be published first"),
            _ if is_silent => Some("the sender has gone silent"),
            (false, false) if progress.batches == 0 => Some("an earlier job is being sent"),
            _ => None,
        }
    }

    fn start_checkpoint(&mut self) {
        self.checkpoint_wanted = self.checkpoint.is_some();
        let assembly = self.assembly.clone();
        self.checkpoint.get_or_insert_with(|| blocking(move || assembly.checkpoint()).boxed());
    }

    async fn checkpointed(&mut self, mut durable: ChunkSet) -> Result<(), Stop> {
        self.checkpoint = None;
        if self.checkpoint_wanted {
            self.start_checkpoint();
        }
        while !durable.is_empty() {
            let chunks = durable.first_page();
            chunks.ranges().for_each(|range| durable.remove_range(range));
            self.line.send(Message::Durable(Durable { chunks })).await?;
        }
        Ok(())
    }
}
