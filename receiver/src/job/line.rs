use std::sync::Arc;
use std::time::Duration;

use eoj_protocol::transport::{ControlReceiver, ControlSender};
use eoj_protocol::types::JobId;
use eoj_protocol::wire::{Message, Refusal, RefusalCode};
use eoj_store::ledger::{Note, NoteKind, Role};
use futures_util::future::OptionFuture;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Stop;
use crate::Event;
use crate::error::Failure;
use crate::server::Peer;

/// A sender with nothing to say about a job says so every few seconds.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// The control stream, and how an attempt is brought to an end on it.
pub struct Line {
    pub peer: Arc<Peer>,
    pub job: Option<JobId>,
    pub receiver: ControlReceiver,
    pub evicted: CancellationToken,
    sender: ControlSender,
}

impl Line {
    pub fn new(peer: Arc<Peer>, sender: ControlSender, receiver: ControlReceiver) -> Self {
        peer.job_opened();
        Self { peer, job: None, receiver, evicted: CancellationToken::new(), sender }
    }

    pub fn evicted() -> Stop {
        Failure(Refusal::for_now(RefusalCode::INTERRUPTED, "a newer attempt took over its files")).into()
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
                (NoteKind::Interrupted, refusal.to_string(), Some(Message::Refuse(refusal)))
            }
            Stop::Failed(Failure(refusal)) => (NoteKind::Refused, refusal.to_string(), Some(Message::Refuse(refusal))),
            Stop::Cancelled { .. } => (NoteKind::Cancelled, "the sender cancelled it".into(), Some(Message::Cancelled)),
            Stop::Gone(_) if self.job.is_none() => return,
            Stop::Gone(error) => (NoteKind::Interrupted, error.to_string(), None),
        };
        self.note(kind, &reason);
        self.peer.shared.report(match &answer {
            Some(Message::Refuse(refusal)) if kind == NoteKind::Refused => {
                Event::Refused { partner, job, path: None, reason, retry: refusal.retry }
            }
            _ => Event::Interrupted { partner, job, reason },
        });
        OptionFuture::from(answer.map(|answer| self.end(answer))).await;
    }

    pub fn note(&self, kind: NoteKind, detail: impl ToString) {
        self.peer.shared.state.ledger.note(Note::new(Role::Receiver, &self.peer.sender.name, self.job, kind, detail));
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.peer.job_closed();
    }
}

pub fn silence() -> Stop {
    Failure(Refusal::for_now(RefusalCode::INTERRUPTED, "the sender went silent on this job")).into()
}
