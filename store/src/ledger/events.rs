//! The audit trail.

use std::ops::ControlFlow;

use eoj_protocol::types::{JobId, PartnerName, Timestamp};
use rusqlite::{Row, params};

use super::{Query, Role, Tables, parsed};
use crate::system;

/// A line of the audit trail.
#[derive(Debug, Clone)]
pub struct Note {
    pub time: Timestamp,
    pub role: Role,
    pub partner: PartnerName,
    pub job: Option<JobId>,
    /// A [`NoteKind`]'s name. A later version may have written one that this does not know.
    pub kind: std::borrow::Cow<'static, str>,
    pub detail: String,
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
}

/// Which lines are wanted. `None` is any.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    pub partner: Option<PartnerName>,
    pub job: Option<JobId>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub newest_first: bool,
}

impl Note {
    pub fn new(role: Role, partner: &PartnerName, job: Option<JobId>, kind: NoteKind, detail: impl ToString) -> Self {
        let (kind, detail) = (kind.as_str().into(), detail.to_string());
        Self { time: system::now(), role, partner: partner.clone(), job, kind, detail }
    }

    /// The detail for [`NoteKind::Offered`].
    pub fn of_offer(chunks: u32, held: u32) -> String {
        let all = format!("{chunks} chunk{}", if chunks == 1 { "" } else { "s" });
        if held > 0 { format!("{all}, of which the receiver may have {held}") } else { all }
    }

    pub fn is(&self, kind: NoteKind) -> bool {
        self.kind == kind.as_str()
    }

    fn read(row: &Row) -> Query<Self> {
        Ok(Self {
            time: Timestamp::new(row.get("time")?, 0),
            role: Role::read(row)?,
            partner: parsed(row, "partner")?,
            job: row.get::<_, Option<_>>("job")?.map(JobId),
            kind: row.get::<_, String>("kind")?.into(),
            detail: row.get("detail")?,
        })
    }
}

impl NoteKind {
    /// `eoj log` prints these, and programs depend on them.
    pub fn as_str(self) -> &'static str {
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
        }
    }
}

impl Tables<'_> {
    pub fn add_note(&self, note: &Note) -> Query<()> {
        let Note { time, role, partner, job, kind, detail } = note;
        if note.is(NoteKind::Offered) || note.is(NoteKind::Published) {
            self.set_seen(partner)?;
        }
        let values = params![time.seconds(), role.as_str(), partner.as_str(), job.map(|job| job.0), &**kind, detail];
        self.change("INSERT INTO events (time, role, partner, job, kind, detail) VALUES (?, ?, ?, ?, ?, ?)", values)
            .map(drop)
    }

    pub(super) fn set_seen(&self, partner: &PartnerName) -> Query<()> {
        self.change("REPLACE INTO seen VALUES (?, unixepoch())", [partner.as_str()]).map(drop)
    }

    pub fn last_seen(&self, partner: &PartnerName) -> Query<Option<Timestamp>> {
        self.one("SELECT time FROM seen WHERE partner = ?", [partner.as_str()], |row| {
            Ok(Timestamp::new(row.get(0)?, 0))
        })
    }

    pub fn each_note(&self, wanted: &Selection, mut visit: impl FnMut(Note) -> Query<ControlFlow<()>>) -> Query<()> {
        let sql = format!(
            "SELECT * FROM events WHERE {} AND partner = ifnull(?2, partner) AND time BETWEEN ?3 AND ?4 ORDER BY id {}",
            if wanted.job.is_some() { "job = ?1" } else { "?1 IS NULL" },
            if wanted.newest_first { "DESC" } else { "ASC" },
        );
        let (since, until) =
            (wanted.since.map_or(i64::MIN, Timestamp::seconds), wanted.until.map_or(i64::MAX, Timestamp::seconds));
        let values =
            params![wanted.job.map(|job| job.0), wanted.partner.as_ref().map(PartnerName::as_str), since, until];
        self.each(&sql, values, |row| visit(Note::read(row)?))
    }

    /// Removes some of the lines and listings from before that time, and says how many of each. Call it until that is none.
    ///
    /// Those of a job that is still queued, or has a step left, stay.
    pub fn prune(&self, before: Timestamp) -> Query<(usize, usize)> {
        let prune = |table: &str| {
            let sql = format!(
                "DELETE FROM {table} WHERE id IN (SELECT id FROM {table} AS old WHERE time < ?
                 AND NOT EXISTS (SELECT 1 FROM queued WHERE job = old.job)
                 AND NOT EXISTS (SELECT 1 FROM outbox WHERE job = old.job)
                 AND NOT EXISTS (SELECT 1 FROM sealed WHERE job = old.job) LIMIT 2000)"
            );
            self.change(&sql, [before.seconds()])
        };
        Ok((prune("events")?, prune("listings")?))
    }
}
