use std::sync::Arc;
use std::time::Duration;

use eoj_agent::live::{JobProgress, JobResult, StatusEntry};
use eoj_ledger::{AuditEvent, AuditKind, JobKey, Listing, Role};
use eoj_protocol::types::{JobId, RelativePath};
use eoj_protocol::wire::{Message, Offer, Refusal, RefusalCode};
use eoj_transport::{ControlReceiver, ControlSender};
use futures_util::future::OptionFuture;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::chunks::State;
use super::{Stop, assembly};
use crate::Event;
use crate::error::Failure;
use crate::server::Peer;

/// A sender with nothing to say about a job says so every few seconds.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// The control stream, and how an attempt is brought to an end on it.
pub struct Line {
    pub peer: Arc<Peer>,
    pub job: Option<JobId>,
    status_entry: Option<StatusEntry>,
    pub receiver: ControlReceiver,
    pub evicted: CancellationToken,
    sender: ControlSender,
}

impl Line {
    pub fn new(peer: Arc<Peer>, sender: ControlSender, receiver: ControlReceiver) -> Self {
        peer.job_opened();
        Self { peer, job: None, status_entry: None, receiver, evicted: CancellationToken::new(), sender }
    }

    /// From here on the job can be seen and searched for, under the paths that it was offered with.
    pub fn begin(&mut self, offer: &Offer) {
        let (shared, partner) = (&self.peer.shared, &self.peer.sender.name);
        let key = JobKey { role: Role::Receiver, partner: partner.clone(), job: offer.job };
        let terms = shared.policies().terms(&shared.root.path, partner, &offer.folder);
        let folder =
            terms.map_or_else(|_| shared.root.path.clone(), |terms| terms.landing.path_of(&RelativePath::default()));
        let listing = Listing::new(
            key.clone(),
            offer.entries.iter().map(|entry| (folder.join(entry.path.as_path()), entry.size())),
        );
        let reason = "there is no memory for it yet, or another job has the same names";
        self.status_entry = Some(shared.state.live.open(key, listing.label.clone(), shared.root.id, reason));
        shared.state.ledger.list(listing);
    }

    pub fn show(&self, progress: &assembly::Progress, waits_for: Option<&str>) {
        let (Some(status_entry), chunks) = (&self.status_entry, &progress.chunks) else { return };
        let here = chunks.select(0..chunks.count(), |state| state != State::Missing);
        status_entry.advance(JobProgress::new(progress.bytes, &here, chunks.count()), waits_for);
    }

    pub fn evicted() -> Stop {
        Failure(Refusal::retryable(RefusalCode::INTERRUPTED, "a newer attempt took over its files")).into()
    }

    pub async fn send(&mut self, message: Message) -> Result<(), Stop> {
        tokio::select! {
            biased;
            sent = timeout(LONGEST_SILENCE, self.sender.send(&message)) => Ok(sent.map_err(|_| silence())??),
            () = self.evicted.cancelled() => Err(Self::evicted()),
        }
    }

    /// If the last message is lost, the sender offers the job again and gets the same answer.
    pub async fn end(mut self, last: Message) {
        _ = self.send(last).await;
    }

    pub async fn stop(self, stop: Stop) {
        let (partner, job) =
            (self.peer.sender.name.to_string(), self.job.map(|job| job.to_string()).unwrap_or_default());
        let (kind, reason, answer) = match stop {
            Stop::Failed(Failure(refusal)) if refusal.code == RefusalCode::INTERRUPTED => {
                (AuditKind::Interrupted, refusal.to_string(), Some(Message::Refuse(refusal)))
            }
            Stop::Failed(Failure(refusal)) => (AuditKind::Refused, refusal.to_string(), Some(Message::Refuse(refusal))),
            Stop::Cancelled { .. } => {
                (AuditKind::Cancelled, "the sender cancelled it".into(), Some(Message::Cancelled))
            }
            Stop::Gone(_) if self.job.is_none() => return,
            Stop::Gone(error) => (AuditKind::Interrupted, error.to_string(), None),
        };
        self.note(kind, &reason);
        let outcome = match kind {
            AuditKind::Refused => JobResult::Refused,
            AuditKind::Cancelled => JobResult::Cancelled,
            _ => JobResult::Interrupted,
        };
        self.peer.shared.state.live.count_job(&self.peer.sender.name, outcome);
        self.peer.shared.report(match &answer {
            Some(Message::Refuse(refusal)) if kind == AuditKind::Refused => {
                Event::Refused { partner, job, path: None, reason, retry: refusal.retry }
            }
            _ => Event::Interrupted { partner, job, reason },
        });
        OptionFuture::from(answer.map(|answer| self.end(answer))).await;
    }

    pub fn note(&self, kind: AuditKind, detail: impl ToString) {
        self.peer.shared.state.ledger.note(AuditEvent::new(
            Role::Receiver,
            &self.peer.sender.name,
            self.job,
            kind,
            detail,
        ));
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.peer.job_closed();
    }
}

pub fn silence() -> Stop {
    Failure(Refusal::retryable(RefusalCode::INTERRUPTED, "the sender went silent on this job")).into()
}
