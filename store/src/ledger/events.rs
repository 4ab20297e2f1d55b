use eoj_protocol::types::{JobId, PartnerName, Timestamp};
use rusqlite::params;

use super::{Query, Role, Tables};
use crate::system;

/// A line of the audit trail.
#[derive(Debug, Clone)]
pub struct Note {
    time: Timestamp,
    role: Role,
    partner: PartnerName,
    job: Option<JobId>,
    kind: NoteKind,
    detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoteKind {
    Joined,
    Offered,
    Missing,
    Interrupted,
    Refused,
    Cancelled,
    Published,
    Removed,
    Queued,
    Held,
    Retried,
    Superseded,
    Incomplete,
    Step,
    Forwarded,
    Failed,
    Expired,
}

impl Note {
    pub fn new(role: Role, partner: &PartnerName, job: Option<JobId>, kind: NoteKind, detail: impl ToString) -> Self {
        Self { time: system::now(), role, partner: partner.clone(), job, kind, detail: detail.to_string() }
    }
}

impl NoteKind {
    fn as_str(self) -> &'static str {
        match self {
            Self::Joined => "joined",
            Self::Offered => "offered",
            Self::Missing => "missing",
            Self::Interrupted => "interrupted",
            Self::Refused => "refused",
            Self::Cancelled => "cancelled",
            Self::Published => "published",
            Self::Removed => "removed",
            Self::Queued => "queued",
            Self::Held => "held",
            Self::Retried => "retried",
            Self::Superseded => "superseded",
            Self::Incomplete => "incomplete",
            Self::Step => "step",
            Self::Forwarded => "forwarded",
            Self::Failed => "failed",
            Self::Expired => "expired",
        }
    }
}

impl Tables<'_> {
    pub fn add_note(&self, note: &Note) -> Query<()> {
        let Note { time, role, partner, job, kind, detail } = note;
        let values =
            params![time.seconds(), role.as_str(), partner.as_str(), job.map(|job| job.0), kind.as_str(), detail];
        self.change("INSERT INTO events (time, role, partner, job, kind, detail) VALUES (?, ?, ?, ?, ?, ?)", values)
            .map(drop)
    }
}
