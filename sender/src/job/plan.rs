//! What a job is to send.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use eoj_disk::clock_tick;
use eoj_protocol::chunk::Layout;
use eoj_protocol::types::{Invalid, Timestamp};
use eoj_protocol::wire::{Offer, Refusal};

use crate::source::{Source, Spool};

/// It never changes, except that a stream's gets its length at the end.
#[derive(Clone)]
pub struct Plan {
    pub offer: Offer,
    /// One for each entry.
    pub sources: Vec<Source>,
    pub layout: Layout,
    /// For a job whose one entry is a stream.
    pub spool: Option<Arc<Spool>>,
}

/// Why an entry has left its job.
#[derive(Debug, Clone, PartialEq)]
pub enum Problem {
    Changed,
    Unreadable(String),
    Refused(Refusal),
}

impl Plan {
    pub fn new(offer: Offer, sources: Vec<Source>) -> Result<Self, Invalid> {
        Ok(Self { layout: offer.layout()?, offer, sources, spool: None })
    }

    pub fn bytes(&self) -> u64 {
        self.offer.entries.iter().map(|entry| entry.size()).sum()
    }

    /// Each entry's full path and its size.
    pub fn files(&self) -> impl Iterator<Item = (PathBuf, u64)> {
        let here = std::env::current_dir().unwrap_or_default();
        self.sources.iter().enumerate().map(move |(index, source)| {
            let size = if self.layout.is_open_ended() { 0 } else { self.layout.size_of(index) };
            (here.join(source.path()).components().collect(), size)
        })
    }

    /// A file is read only once the tick of its last change is over. One that has changed on us is given longer.
    pub fn settling_time(&self, now: Timestamp) -> Duration {
        let files = self.sources.iter().zip(&self.offer.entries).filter(|(_, entry)| entry.has_data());
        let waits = files.map(|(source, _)| {
            let changed = source.version.changed;
            let least = Duration::from_millis(if source.changes > 0 { 500 } else { 0 });
            clock_tick(changed).max(least).saturating_sub(now.since(changed))
        });
        waits.max().unwrap_or_default()
    }
}
