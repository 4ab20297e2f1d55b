//! From a job's offer to its first chunk.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use eoj_disk::system;
use eoj_ledger::{AuditEvent, AuditKind};
use eoj_protocol::types::Invalid;
use eoj_protocol::wire::Accept;

use super::pump::Pump;
use super::{Job, Plan, Problem};
use crate::Event;
use crate::session::{AttemptError, Session};

impl Plan {
    /// A change within one tick of the file system's clock leaves no trace in a file's times, so a
    /// file is read only once that tick is over. One that has changed on us is given longer.
    pub fn settling_time(&self) -> Duration {
        let now = system::now();
        let files = self.sources.iter().zip(&self.offer.entries).filter(|(_, entry)| entry.has_data());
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
}

impl Job {
    pub(super) fn start<'s>(&mut self, session: &'s Arc<Session>, accept: Accept) -> Result<Pump<'s>, AttemptError> {
        let (job, route) = (self, &session.route);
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
        route.note(id, AuditKind::Offered, AuditEvent::of_offer(chunks, held));
        route.report(Event::Accepted {
            job: id.to_string(),
            source: job.plan.sources[0].path().into(),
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
        Ok(Pump::new(session, job, accept.attempt, &not_to_send))
    }
}
