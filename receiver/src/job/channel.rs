use std::sync::Arc;
use std::time::Duration;

use eoj_agent::live::{JobProgress, StatusEntry};
use eoj_agent::network::Trust;
use eoj_protocol::limits::SMALL_MESSAGE;
use eoj_protocol::signed::{Receipt, Signed};
use eoj_protocol::types::JobId;
use eoj_protocol::wire::{Message, Refusal, RefusalCode};
use eoj_transport::{ControlReceiver, ControlSender};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::machine::LONGEST_SILENCE;
use super::stop::Stop;
use crate::error::Failure;
use crate::event::Event;
use crate::peer::Peer;
use crate::report::{JobEvent, Reporter};

/// An attempt's control stream, and how the attempt is brought to an end on it.
pub struct JobChannel {
    peer: Arc<Peer>,
    reporter: Reporter,
    job: Option<JobId>,
    status: Option<StatusEntry>,
    sender: ControlSender,
    receiver: ControlReceiver,
    evicted: CancellationToken,
}

impl JobChannel {
    pub fn new(peer: Arc<Peer>, reporter: Reporter, sender: ControlSender, receiver: ControlReceiver) -> Self {
        peer.job_opened();
        Self { peer, reporter, job: None, status: None, sender, receiver, evicted: CancellationToken::new() }
    }

    pub fn peer(&self) -> &Arc<Peer> {
        &self.peer
    }

    /// It is cancelled when a newer attempt wants the job's files.
    pub fn evicted(&self) -> CancellationToken {
        self.evicted.clone()
    }

    pub fn set_job(&mut self, job: JobId) {
        self.job = Some(job);
    }

    pub fn set_status(&mut self, status: StatusEntry) {
        self.status = Some(status);
    }

    pub fn show(&self, progress: JobProgress, waits_for: Option<&str>) {
        if let Some(status) = &self.status {
            status.advance(progress, waits_for);
        }
    }

    pub fn report(&self, event: JobEvent) {
        self.reporter.job(&self.peer.partner().name, self.job, event);
    }

    pub async fn next_length(&mut self) -> Result<usize, Stop> {
        Ok(self.receiver.next_length().await?)
    }

    /// Safe to cancel.
    pub async fn receive(&mut self, most_bytes: usize) -> Result<Message, Stop> {
        tokio::select! {
            message = self.receiver.receive_at_most(most_bytes) => Ok(message?),
            () = self.evicted.cancelled() => Err(Stop::evicted()),
        }
    }

    pub async fn send(&mut self, message: Message) -> Result<(), Stop> {
        tokio::select! {
            biased;
            sent = timeout(LONGEST_SILENCE, self.sender.send(&message)) => match sent {
                Ok(sent) => Ok(sent?),
                Err(_) => Err(Stop::silence()),
            },
            () = self.evicted.cancelled() => Err(Stop::evicted()),
        }
    }

    /// If the last message is lost, the sender offers the job again and gets the same answer.
    pub async fn end(mut self, last: Message) {
        _ = self.send(last).await;
    }

    pub async fn repeat_receipt(self, receipt: Signed<Receipt>) {
        if self.peer.partner().trust != Trust::Accepted {
            self.reporter.emit(Event::ReceiptRepeated);
        }
        self.end(Message::Receipt(receipt)).await;
    }

    /// A sender that only wants to know what became of an earlier run's job sends its cancel right behind the offer.
    pub async fn refuse_unless_cancelled(mut self, refusal: Refusal) {
        let longest_wait = Duration::from_secs(1) + self.peer.connection().traffic().rtt * 8;
        match timeout(longest_wait, self.receive(SMALL_MESSAGE)).await {
            Ok(Ok(Message::Cancel(_))) => self.end(Message::Cancelled).await,
            _ => self.stop(Failure(refusal).into()).await,
        }
    }

    pub async fn stop(self, stop: Stop) {
        match stop {
            Stop::Failed(Failure(refusal)) => {
                if refusal.code == RefusalCode::INTERRUPTED {
                    self.report(JobEvent::Interrupted(refusal.to_string()));
                } else {
                    self.report(JobEvent::Refused(refusal.clone()));
                }
                self.end(Message::Refuse(refusal)).await;
            }
            Stop::Cancelled { .. } => {
                self.report(JobEvent::Cancelled);
                self.end(Message::Cancelled).await;
            }
            Stop::Gone(_) if self.job.is_none() => {}
            Stop::Gone(error) => {
                self.report(JobEvent::Interrupted(error.to_string()));
                if !self.peer.has_newer_connection() {
                    self.reporter.partner_is_away(
                        &self.peer.partner().name,
                        "it left in the middle of a job, and has not come back",
                    );
                }
            }
        }
    }
}

impl Drop for JobChannel {
    fn drop(&mut self) {
        self.peer.job_closed();
    }
}
