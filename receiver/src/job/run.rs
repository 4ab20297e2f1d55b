//! The steps of an admitted job, in order.

use std::sync::Arc;

use eoj_agent::blocking;
use eoj_ledger::{AuditEvent, AuditKind};
use eoj_protocol::chunk::Chunk;
use eoj_protocol::limits::MIB;
use eoj_protocol::signed::{Outcome, Receipt, Signed};
use eoj_protocol::types::Invalid;
use eoj_protocol::wire::{Accept, AttemptId, Message, Refusal, RefusalCode};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use tokio::time::Instant;

use super::Stop;
use super::assembly::Assembly;
use super::chunks::State;
use super::exchange::Exchange;
use super::line::Line;
use super::recheck::Recheck;
use super::survey::{Admitted, survey};
use crate::Event;
use crate::error::Failure;

pub async fn run(mut line: Line, admitted: Admitted) {
    let (shared, sender) = (line.peer.shared.clone(), line.peer.sender.clone());
    let assembly = match blocking(move || survey(shared, sender, admitted)).await {
        Ok(assembly) => Arc::new(assembly),
        Err(failure) => return line.stop(failure.into()).await,
    };
    match carry_out(&mut line, &assembly).await {
        Ok(receipt) => {
            drop(assembly);
            line.end(Message::Receipt(receipt)).await;
        }
        Err(stop) => {
            let is_void = matches!(&stop, Stop::Failed(Failure(refusal)) if refusal.code == RefusalCode::INVALID);
            let keep = !is_void && !matches!(stop, Stop::Cancelled { keep_partials: false });
            if let Err(failure) = blocking(move || assembly.set_aside(keep)).await {
                tracing::debug!("while setting a job aside: {}", failure.0);
            }
            line.stop(stop).await;
        }
    }
}

async fn carry_out(line: &mut Line, assembly: &Arc<Assembly>) -> Result<Signed<Receipt>, Stop> {
    let issued = assembly.shared.active_jobs.issue(assembly.clone());
    let accept = accept(line, assembly, issued.attempt);
    line.send(Message::Accept(accept)).await?;
    let mut exchange = Exchange::new(line, assembly.clone());

    // Batches flow in from here on. Meanwhile, hash what was here before.
    let is_unread = |state| matches!(state, State::InPartial { .. } | State::InOldFile);
    exchange.during(for_each_chunk(assembly, is_unread, Assembly::verify)).await??;
    exchange.until(|exchange| exchange.manifest.is_some()).await?;

    if has_any(assembly, State::Stale) {
        exchange.during(off_thread(assembly, |assembly| Ok(assembly.forget_stale()?))).await??;
        exchange.during(for_each_chunk(assembly, is_unread, Assembly::verify)).await??;
    }
    if assembly.targets.iter().any(|target| target.old_size().is_some()) {
        exchange.during(off_thread(assembly, |assembly| assembly.compare_with_old())).await??;
    }

    exchange.recheck = Some(Recheck::new(Instant::now(), assembly.shared.policies().recheck));
    exchange.during(for_each_chunk(assembly, |state| state == State::Old, Assembly::copy_old)).await??;
    exchange.until(|exchange| exchange.assembly.progress.lock().chunks.is_complete()).await?;
    exchange.recheck = None;

    let verified = exchange.during(off_thread(assembly, Assembly::finish)).await??;
    let manifest = exchange.manifest.clone().ok_or_else(|| Invalid::new("the job has no manifest"))?;
    let mut waiting = assembly.sender.inbox.publisher.submit(verified, manifest, exchange.is_head);
    loop {
        let stop = match exchange.turn(waiting.outcome()).await {
            Ok(Some(outcome)) => return Ok(outcome?),
            Ok(None) if exchange.is_head => {
                waiting.make_head();
                continue;
            }
            Ok(None) => continue,
            Err(stop) => stop,
        };
        // Once publishing has begun it cannot be cancelled, and its outcome is the answer.
        return if waiting.withdraw() { Err(stop) } else { Ok(waiting.outcome().await?) };
    }
}

fn accept(line: &Line, assembly: &Assembly, attempt: AttemptId) -> Accept {
    let (offer, progress) = (&assembly.offer, &mut *assembly.progress.lock());
    let held = progress.chunks.select(0..progress.chunks.count(), |state| state != State::Missing).first_page();
    let refused = (0..).zip(&progress.outcomes).filter_map(|(index, verdict)| match verdict {
        Some(Outcome::Refused(refusal)) => Some((index, refusal.clone())),
        Some(Outcome::Skipped) => Some((index, Refusal::permanent(RefusalCode::CONFLICT, "the name is taken"))),
        _ => None,
    });
    let refused = refused.collect();

    progress.bytes =
        held.iter().filter_map(|number| progress.layout.chunk(number)).map(|chunk| chunk.extent.size() as u64).sum();
    let bytes = offer.entries.iter().map(|entry| entry.size()).sum();
    line.note(AuditKind::Offered, AuditEvent::of_offer(progress.chunks.count(), held.len()));
    line.show(progress, None);
    assembly.shared.report(Event::Accepted {
        partner: assembly.sender.name.to_string(),
        job: offer.job.to_string(),
        name: offer.folder.as_path().join(offer.entries[0].path.as_path()),
        entries: offer.entries.len(),
        bytes,
        held: progress.bytes,
    });
    Accept { attempt, held, refused }
}

fn has_any(assembly: &Assembly, state: State) -> bool {
    let chunks = &assembly.progress.lock().chunks;
    (0..chunks.count()).any(|number| chunks.state(number) == state)
}

async fn off_thread<T: Send + 'static>(
    assembly: &Arc<Assembly>,
    step: impl FnOnce(Arc<Assembly>) -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let assembly = assembly.clone();
    blocking(move || step(assembly)).await
}

/// Runs `work` on the workers over the chunks that are `wanted`, in runs short enough to let new data in between.
async fn for_each_chunk(
    assembly: &Arc<Assembly>,
    wanted: fn(State) -> bool,
    work: fn(&Assembly, &[Chunk]) -> Result<(), eoj_disk::Error>,
) -> Result<(), Failure> {
    let (mut left, layout) = {
        let progress = assembly.progress.lock();
        (progress.chunks.select(0..progress.chunks.count(), wanted), progress.layout.clone())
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
    let workers = &assembly.shared.workers;
    let start = |run: Vec<Chunk>| {
        let assembly = assembly.clone();
        workers.run(move || work(&assembly, &run))
    };
    Ok(stream::iter(runs).map(start).buffer_unordered(workers.count()).try_collect::<()>().await?)
}
