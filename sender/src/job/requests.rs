//! Answers a receiver that asks for chunks again, but not without end.

use std::collections::HashMap;

use eoj_ledger::AuditKind;
use eoj_protocol::chunk::ChunkSet;
use eoj_protocol::types::Invalid;
use eoj_protocol::wire::{Missing, MissingReason};

use super::Job;
use super::pump::Pump;
use crate::Event;
use crate::route::Route;
use crate::session::AttemptError;

/// An honest receiver gives up sooner.
const MOST_REQUESTS_FOR_A_CHUNK: u8 = 16;
/// Requests in a row that there is nothing to send for. An honest receiver's cross with our answers now and then.
const MOST_IDLE_REQUESTS: u32 = 1024;

#[derive(Default)]
pub struct Requests {
    by_chunk: HashMap<u32, u8>,
    /// Our count of batches at the last request, and the requests since it last moved.
    idle: (u64, u32),
}

impl Requests {
    pub fn answer(&mut self, job: &Job, route: &Route, pump: &mut Pump, missing: Missing) -> Result<(), AttemptError> {
        let corrupt = missing.reason == MissingReason::Corrupt;
        let without_end = || Invalid::new("it asks for the same chunks without end").into();
        let (batches, count) = self.idle;
        self.idle = (pump.batches(), if batches == pump.batches() { count + 1 } else { 0 });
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
            let requests = self.by_chunk.entry(number).or_default();
            *requests += 1;
            if *requests > MOST_REQUESTS_FOR_A_CHUNK {
                return Err(without_end());
            }
            if job.problems[chunk.entry].is_none() {
                wanted.insert(number);
            }
        }
        let (id, Missing { have, total, .. }) = (job.plan.offer.job, missing);
        route.note(id, AuditKind::Missing, format!("the receiver has {have} of {total} chunks"));
        route.report(Event::Missing { job: id.to_string(), have, total, resending: wanted.len(), corrupt });
        pump.resend(&job.plan.layout, &wanted);
        Ok(())
    }
}
