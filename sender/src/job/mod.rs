//! One job, from its offer to its receipt. It outlives any connection.

mod accept;
mod compress;
mod earlier;
mod ending;
mod exchange;
mod progress;
mod pump;
mod read;
mod record;
mod requests;
mod rerun;
mod schedule;
mod seal;
mod settle;
mod status_entry;
mod stream;

use std::sync::Arc;

pub use compress::{Compressor, Pressure};
pub use earlier::Earlier;
pub use ending::{Delivered, Ending};
use eoj_agent::live::StatusEntry;
use eoj_protocol::chunk::{ChunkSet, Layout};
use eoj_protocol::signed::{Manifest, Signed};
use eoj_protocol::types::{Hash, Invalid, JobId, LedgerId};
use eoj_protocol::wire::{Offer, Refusal, Sequence};
pub use exchange::{Head, attempt};
pub use record::is_sealed;
pub use rerun::DoneEarlier;
pub use settle::{Doubt, End, Settled};

use self::earlier::Stake;
use crate::route::Route;
use crate::source::{Group, Source, Spool};

pub struct Job {
    plan: Arc<Plan>,
    /// From reading the sources, never from the receiver.
    hashes: Vec<Hash>,
    hashed: ChunkSet,
    sent: ChunkSet,
    /// What the receiver has said would survive a power cut.
    durable: ChunkSet,
    /// For each entry, why it has left the job.
    problems: Vec<Option<Problem>>,
    /// Once this is set the job is sealed, and never changes.
    manifest: Option<Signed<Manifest>>,
    /// The receiver's ledger when it was sealed.
    ledger: Option<LedgerId>,
    /// It was sealed before, and only its receipt is wanted, if it has one.
    is_recovered: bool,
    /// For such a job of an earlier send, what each entry is to this one.
    stakes: Vec<Stake>,
    /// The most chunks that the receiver has claimed so far.
    most_held: u32,
    /// What it has added to its route's progress.
    bytes_counted: u64,
    /// From when it is in a queue.
    status_entry: Option<StatusEntry>,
}

/// The part of a job that never changes, except that a stream's gets its length at the end.
#[derive(Clone)]
struct Plan {
    spool: Option<Arc<Spool>>,
    offer: Offer,
    sources: Vec<Source>,
    layout: Layout,
}

#[derive(Debug, Clone, PartialEq)]
enum Problem {
    Changed,
    Unreadable(String),
    Refused(Refusal),
}

impl Job {
    pub fn new(route: &Route, sequence: Sequence, group: Group) -> Result<Self, Invalid> {
        let (entries, sources) = group.items.into_iter().map(|item| (item.entry, item.source)).unzip();
        let offer = Offer {
            job: JobId::generate(),
            sequence: Some(sequence),
            is_head: false,
            folder: route.folder.clone(),
            chunk_size: group.chunk_size,
            on_conflict: route.on_conflict,
            all_or_none: false,
            meta: route.meta.clone(),
            entries,
        };
        Self::from_offer(offer, sources)
    }

    pub fn from_offer(offer: Offer, sources: Vec<Source>) -> Result<Self, Invalid> {
        let layout = offer.layout()?;
        Ok(Self {
            hashes: vec![Hash::default(); if layout.is_open_ended() { 0 } else { layout.chunk_count() as usize }],
            hashed: ChunkSet::default(),
            sent: ChunkSet::default(),
            durable: ChunkSet::default(),
            problems: vec![None; sources.len()],
            manifest: None,
            ledger: None,
            is_recovered: false,
            stakes: Vec::new(),
            most_held: 0,
            bytes_counted: 0,
            status_entry: None,
            plan: Arc::new(Plan { offer, sources, layout, spool: None }),
        })
    }

    /// Only more than ever before is progress, or a receiver that loses its work would be served for ever.
    fn note_held(&mut self, route: &Route) {
        let held = self.durable.len().min(self.hashes.len() as u32);
        if held > self.most_held {
            self.most_held = held;
            route.tally.note_gain();
        }
    }

    /// `bytes` of it are done. A new attempt may start with less, and counts from where the last one ended.
    fn count_progress(&mut self, route: &Route, bytes: u64) {
        route.tally.add_done(bytes.saturating_sub(self.bytes_counted));
        self.bytes_counted = self.bytes_counted.max(bytes);
    }

    pub fn id(&self) -> JobId {
        self.plan.offer.job
    }

    pub fn bytes(&self) -> u64 {
        self.plan.offer.entries.iter().map(|entry| entry.size()).sum()
    }

    /// Of the entries that this send has asked for, and that have not left the job.
    fn requested_bytes(&self) -> u64 {
        let is_requested = |entry: usize| matches!(self.stakes.get(entry), None | Some(Stake::Requested));
        let entries = self.plan.offer.entries.iter().enumerate();
        entries.filter(|&(i, _)| self.problems[i].is_none() && is_requested(i)).map(|(_, entry)| entry.size()).sum()
    }

    /// A generous guess at what its lists take.
    pub fn memory(&self) -> u64 {
        let entries = self.plan.sources.iter().map(|source| 600 + 5 * source.path().as_os_str().len());
        (entries.sum::<usize>() + 33 * self.hashes.len()) as u64
    }
}
