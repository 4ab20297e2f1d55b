//! From a new control stream to a job that has its names, its memory and its place.
//!
//! A connection admits one job at a time, in the order offered. An earlier job therefore never
//! waits for something that a later one holds.

use std::sync::Arc;
use std::time::Duration;

use eoj_agent::blocking;
use eoj_ledger::Role;
use eoj_protocol::chunk::Layout;
use eoj_protocol::limits::{MAX_BATCH_DATA, MAX_HASHES_IN_PAGE};
use eoj_protocol::signed::{Receipt, Signed};
use eoj_protocol::types::{Hash, Invalid};
use eoj_protocol::wire::{CloseCode, Message, Offer, Refusal, RefusalCode, WaitReason, Waiting};
use eoj_transport::{ControlReceiver, ControlSender};
use tokio::time::{sleep, timeout};

use super::Stop;
use super::assembly::STREAM_STEP;
use super::budget::Grant;
use super::chunks::Chunks;
use super::line::Line;
use super::survey::Admitted;
use crate::error::Failure;
use crate::server::Peer;
use crate::shared::{Sender, Shared};
use crate::staging::{Owner, PartialName};

/// Returns once the job runs in a task of its own, or has had its answer.
pub async fn admit(peer: &Arc<Peer>, (send, receive): (ControlSender, ControlReceiver)) {
    let mut line = Line::new(peer.clone(), send, receive);
    let admission = tokio::select! {
        admission = reserve(peer, &mut line) => admission,
        error = peer.connection.closed() => Err(error.into()),
    };
    match admission {
        Ok(Admission::New(admitted)) => _ = peer.shared.tasks.spawn(super::run::run(line, *admitted)),
        Ok(Admission::Published(receipt)) => line.end(Message::Receipt(receipt)).await,
        // In this task, so that a connection has only one at a time.
        Ok(Admission::SpeedTest) => {
            let stop = super::speed_test::answer(&mut line).await;
            line.stop(stop).await;
        }
        Err(stop) => line.stop(stop).await,
    }
}

enum Admission {
    New(Box<Admitted>),
    Published(Signed<Receipt>),
    SpeedTest,
}

async fn reserve(peer: &Arc<Peer>, line: &mut Line) -> Result<Admission, Stop> {
    let (first, bytes, _seat_in_lobby) = read_first(peer, line).await?;
    let offer = match first {
        Message::Offer(offer) => offer,
        Message::SpeedTest(_) => return Ok(Admission::SpeedTest),
        other => return Err(Invalid(format!("a job began with {}, not with an offer", other.name())).into()),
    };
    line.job = Some(offer.job);
    let layout = offer.layout()?;
    line.begin(&offer);
    let names: Vec<_> =
        offer.entries.iter().map(|entry| PartialName::new(&peer.sender.identity, &offer, entry)).collect();
    let largest_message = largest_message(&offer, &layout, bytes);
    let most_arriving = most_arriving(&peer.shared, &offer);
    let memory = memory_for(&offer, &layout, bytes, most_arriving) + 2 * largest_message as u64;
    let watched = Arc::downgrade(peer);
    let owner = Arc::new(Owner {
        job: Hash::of_parts("eoj job", [&peer.sender.identity.id.0[..], &offer.job.0]),
        is_silent: Box::new(move || watched.upgrade().is_none_or(|peer| peer.is_silent())),
        evict: line.evicted.clone(),
    });

    // Names first: taking them evicts a dead attempt, which frees its memory.
    let reserving = async {
        let claim = peer.shared.claims.take(names.iter().map(|name| name.0).collect(), &owner).await;
        (claim, peer.sender.inbox.jobs.take(memory).await)
    };
    let (claim, grant) = {
        tokio::pin!(reserving);
        loop {
            tokio::select! {
                reserved = &mut reserving => break reserved,
                () = line.evicted.cancelled() => return Err(Line::evicted()),
                () = sleep(Duration::from_secs(2)) => line.send(Message::Waiting(Waiting { reason: WaitReason::ADMISSION })).await?,
            }
        }
    };

    let (shared, sender) = (peer.shared.clone(), peer.sender.clone());
    let admitted = Admitted { offer, layout, names, largest_message, most_arriving, claim, grant };
    Ok(blocking(move || {
        let receipt = consult_ledger(&shared, &sender, &admitted.offer)?;
        Ok::<_, Failure>(receipt.map_or_else(|| Admission::New(admitted.into()), Admission::Published))
    })
    .await?)
}

async fn read_first(peer: &Peer, line: &mut Line) -> Result<(Message, usize, Grant), Stop> {
    const PATIENCE: Duration = Duration::from_secs(10);
    const SLOWEST_BYTES_PER_SECOND: usize = 1024;
    /// An entry in memory, against the fewest bytes that it can take on the wire.
    const GROWTH: u64 = 16;
    // The streams behind this one would each take their turn to be late.
    let late = |_| {
        let why = "an offer did not come in time";
        peer.connection.close(CloseCode::TryLater, why);
        Failure::interrupted(why)
    };

    let bytes = timeout(PATIENCE, line.receiver.next_length()).await.map_err(late)??.min(Offer::MAX_BYTES);
    let grant = peer.sender.inbox.lobby.take(bytes as u64 * GROWTH).await;
    let patience = PATIENCE + Duration::from_secs((bytes / SLOWEST_BYTES_PER_SECOND) as u64);
    Ok((timeout(patience, line.receiver.receive_at_most(bytes)).await.map_err(late)??, bytes, grant))
}

/// The manifest or a page of hashes, with room for fields that a later version adds.
fn largest_message(offer: &Offer, layout: &Layout, offer_bytes: usize) -> usize {
    let page = 32 * (layout.chunk_count() as usize).min(MAX_HASHES_IN_PAGE);
    (16 << 10) + page.max(offer_bytes + 64 * offer.entries.len())
}

fn slices_in_chunk(offer: &Offer) -> u64 {
    offer.chunk_size.bytes().div_ceil(MAX_BATCH_DATA as u64)
}

/// The chunks that may be part-way here. Batches come nearly in order, so they span a few times the slots.
fn most_arriving(shared: &Shared, offer: &Offer) -> usize {
    (4 * u64::from(shared.slots.total()) / slices_in_chunk(offer)).max(64) as usize
}

/// A generous guess at all that the job will hold: its offer, manifest, intent and chunk lists.
fn memory_for(offer: &Offer, layout: &Layout, offer_bytes: usize, most_arriving: usize) -> u64 {
    let chunks = u64::from(if layout.is_open_ended() { STREAM_STEP } else { layout.chunk_count() });
    let slices_arriving = chunks.min(most_arriving as u64) * slices_in_chunk(offer);
    let lists = 4 * offer_bytes as u64 + 600 * offer.entries.len() as u64;
    (32 << 10) + lists + (chunks + slices_arriving) * Chunks::BYTES_EACH
}

/// Gives the job's receipt if it has one, and otherwise checks that it may go ahead.
fn consult_ledger(shared: &Shared, sender: &Sender, offer: &Offer) -> Result<Option<Signed<Receipt>>, Failure> {
    // A half-published job pins its partials, and may be this very job.
    sender.inbox.publisher.recover(shared)?;
    crate::publish::recover_stranded(shared, sender, offer.job)?;
    let standing = shared.state.ledger.read(|tables| {
        let is_trusted = tables.partners().accepted(sender.key)?.is_some_and(|partner| partner.name == sender.name);
        let published = offer
            .sequence
            .map(|sequence| tables.publishing().published_in(sender.identity.id, sequence.queue))
            .transpose()?;
        Ok((is_trusted, tables.receipts().get(Role::Receiver, sender.peer(), offer.job)?, published))
    });
    // The job may have a receipt, so its sender must not give it up.
    let (is_trusted, proof, published) = standing.map_err(|error| Failure::from(error).retryable())?;
    match proof {
        // The sender hears the reason when it connects again.
        _ if !is_trusted => {
            Err(Failure(Refusal::retryable(RefusalCode::INTERRUPTED, "the receiver's partners have changed")))
        }
        Some(proof) => Ok(Some(proof.receipt)),
        None if offer.sequence.zip(published).is_some_and(|(sequence, published)| sequence.number <= published) => {
            Err(crate::publish::out_of_order())
        }
        None => Ok(None),
    }
}
