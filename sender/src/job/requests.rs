//! Answers a receiver that asks for chunks again, but not without end.

use std::collections::HashMap;

use eoj_protocol::chunk::ChunkSet;
use eoj_protocol::types::Invalid;
use eoj_protocol::wire::{Missing, MissingReason};

use super::state::Job;
use super::transfer::Transfer;

/// An honest receiver gives up sooner.
const MOST_REQUESTS_FOR_A_CHUNK: u8 = 16;
/// Requests in a row that there is nothing to send for. An honest receiver's cross with our answers now and then.
const MOST_IDLE_REQUESTS: u32 = 1024;

#[derive(Default)]
pub struct Requests {
    by_chunk: HashMap<u32, u8>,
    batches_at_last: u64,
    /// Since our count of batches last moved.
    idle_requests: u32,
}

impl Requests {
    /// The chunks to send again, or `None` if the request is out of date.
    pub fn answer(&mut self, job: &Job, transfer: &Transfer, missing: &Missing) -> Result<Option<ChunkSet>, Invalid> {
        let without_end = || Invalid::new("it asks for the same chunks without end");
        if self.idle_requests > MOST_IDLE_REQUESTS {
            return Err(without_end());
        }
        self.idle_requests = if self.batches_at_last == transfer.batches() { self.idle_requests + 1 } else { 0 };
        self.batches_at_last = transfer.batches();
        // It asked before it had seen our last answer, and will ask again for what that does not bring.
        if missing.reason != MissingReason::Corrupt && (missing.batches < transfer.batches() || !transfer.is_idle()) {
            return Ok(None);
        }
        let mut wanted = ChunkSet::default();
        for number in missing.chunks.iter() {
            let chunk = job.plan().layout.chunk(number).filter(|_| number < job.chunk_count());
            let chunk = chunk.ok_or_else(|| Invalid::new("it asked for a chunk that the job does not have"))?;
            let requests = self.by_chunk.entry(number).or_default();
            *requests += 1;
            if *requests > MOST_REQUESTS_FOR_A_CHUNK {
                return Err(without_end());
            }
            if job.problems()[chunk.entry].is_none() {
                wanted.insert(number);
            }
        }
        Ok(Some(wanted))
    }
}
