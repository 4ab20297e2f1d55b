//! Turns what happens into all that shows it: the caller's [`Event`]s, the live status, the metrics and the audit trail.

use std::path::PathBuf;
use std::sync::Arc;

use eoj_agent::State;
use eoj_agent::live::{JobResult, TroubleKind};
use eoj_agent::network::GreetingEvent;
use eoj_ledger::{AuditEvent, AuditKind, Role};
use eoj_protocol::types::{Hash, JobId, PartnerName};
use eoj_protocol::wire::{MissingReason, Refusal, RefusalCode};

use crate::event::Event;

#[derive(Clone)]
pub struct Reporter {
    state: Arc<State>,
    callback: Arc<dyn Fn(Event) + Send + Sync>,
}

/// What happens to an attempt at a job, short of its receipt.
#[derive(Debug, Clone, PartialEq)]
pub enum JobEvent {
    Accepted { name: PathBuf, entries: usize, bytes: u64, bytes_here: u64, chunks: u32, chunks_here: u32 },
    Progress { bytes: u64 },
    AskedAgain { reason: MissingReason, chunks: u32, have: u32, total: u32 },
    Refused(Refusal),
    Interrupted(String),
    Cancelled,
}

impl Reporter {
    pub fn new(state: Arc<State>, callback: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { state, callback: Arc::new(callback) }
    }

    /// For what only the caller is told.
    pub fn emit(&self, event: Event) {
        (self.callback)(event);
    }

    pub fn warn(&self, message: impl ToString) {
        self.emit(Event::Warning { message: message.to_string() });
    }

    /// Until it next connects, or a job of its own is accepted.
    pub fn partner_is_away(&self, partner: &PartnerName, reason: impl ToString) {
        self.state.live.set_trouble(partner, TroubleKind::Away, reason);
    }

    pub fn greeting(&self, event: GreetingEvent) {
        self.emit(match event {
            GreetingEvent::Joined { partner, address } => Event::Joined { partner: partner.to_string(), address },
            GreetingEvent::TurnedAway { key, address, reason } => {
                Event::TurnedAway { key: key.to_string(), address, reason }
            }
            GreetingEvent::Warning(message) => Event::Warning { message },
        });
    }

    /// An offer that could not be read has no `job`.
    pub fn job(&self, partner: &PartnerName, job: Option<JobId>, event: JobEvent) {
        if let Some((kind, detail)) = event.audit_entry() {
            self.state.ledger.note(AuditEvent::new(Role::Receiver, partner, job, kind, detail));
        }
        let (live, who) = (&self.state.live, || Hash::of(&job.map_or([0; 16], |job| job.0)));
        match event {
            // A sender that changes its transport may connect before its old job is known to have ended.
            JobEvent::Accepted { .. } => live.clear_trouble(partner, TroubleKind::Away),
            JobEvent::Progress { .. } => live.needs_no_room(partner, who()),
            JobEvent::AskedAgain { chunks, .. } => {
                live.count(partner, |totals| totals.chunks_resent += u64::from(chunks))
            }
            JobEvent::Refused(ref refusal) => {
                live.count_job(partner, JobResult::Refused);
                if refusal.code == RefusalCode::NO_SPACE {
                    live.lacks_room(partner, who(), refusal);
                }
            }
            JobEvent::Interrupted(_) => live.count_job(partner, JobResult::Interrupted),
            JobEvent::Cancelled => {
                live.count_job(partner, JobResult::Cancelled);
                live.needs_no_room(partner, who());
            }
        }
        self.emit(event.into_public(partner.to_string(), job.map(|job| job.to_string()).unwrap_or_default()));
    }
}

const CANCELLED: &str = "the sender cancelled it";

impl JobEvent {
    fn audit_entry(&self) -> Option<(AuditKind, String)> {
        Some(match self {
            Self::Accepted { chunks, chunks_here, .. } => {
                (AuditKind::Offered, AuditEvent::of_offer(*chunks, *chunks_here))
            }
            Self::Progress { .. } => return None,
            Self::AskedAgain { have, total, .. } => (AuditKind::Missing, format!("have {have} of {total} chunks")),
            Self::Refused(refusal) => (AuditKind::Refused, refusal.to_string()),
            Self::Interrupted(reason) => (AuditKind::Interrupted, reason.clone()),
            Self::Cancelled => (AuditKind::Cancelled, CANCELLED.into()),
        })
    }

    fn into_public(self, partner: String, job: String) -> Event {
        match self {
            Self::Accepted { name, entries, bytes, bytes_here, .. } => {
                Event::Accepted { partner, job, name, entries, bytes, held: bytes_here }
            }
            Self::Progress { bytes } => Event::Progress { job, bytes },
            Self::AskedAgain { reason: MissingReason::Absent, have, total, .. } => {
                Event::Missing { partner, job, have, total }
            }
            Self::AskedAgain { reason: MissingReason::Corrupt, chunks, .. } => Event::Corrupt { partner, job, chunks },
            Self::Refused(refusal) => {
                Event::Refused { partner, job, path: None, reason: refusal.to_string(), retry: refusal.retry }
            }
            Self::Interrupted(reason) => Event::Interrupted { partner, job, reason },
            Self::Cancelled => Event::Interrupted { partner, job, reason: CANCELLED.into() },
        }
    }
}
