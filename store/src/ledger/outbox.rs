//! The steps that ended jobs have yet to take, and the files that are to be removed in time.

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use eoj_protocol::types::{Hash, JobId, PartnerId, PartnerName, RelativePath, Timestamp};
use rusqlite::{Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::record::encode;
use super::{Query, Request, Tables, checked, parsed, path, record};
use crate::steps::expiry::Mark;
use crate::system;

/// In the order in which a job takes them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Step {
    DoneFiles,
    Forward,
    Notice,
    Hook,
}

impl Step {
    pub const ALL: [Self; 4] = [Self::DoneFiles, Self::Forward, Self::Notice, Self::Hook];

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::DoneFiles => "done files",
            Self::Forward => "forward",
            Self::Notice => "notice",
            Self::Hook => "hook",
        }
    }

    pub(super) fn read(row: &Row, column: usize) -> Query<Self> {
        let name: String = row.get(column)?;
        Self::ALL.into_iter().find(|step| step.as_str() == name).ok_or(rusqlite::Error::InvalidColumnName(name))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {}", self.as_str())
    }
}

/// A job at one of its steps.
pub struct Task<T> {
    pub id: i64,
    pub partner_id: PartnerId,
    /// Its name now.
    pub partner: PartnerName,
    pub job: JobId,
    pub step: Step,
    /// The step's files have been written under temporary names. One that is gone from there has been renamed.
    pub is_staged: bool,
    /// Why the last try failed.
    pub error: Option<String>,
    pub request: Option<Request>,
    pub record: T,
}

/// Whose setting decides how long a file is kept.
#[derive(Debug, Clone)]
pub struct Scope {
    /// The route or receiver.
    pub owner: Hash,
    pub partner: PartnerId,
    /// As the sender named it. Empty for a route.
    pub folder: RelativePath,
}

/// A file that eoj put in place.
pub struct Placed {
    pub id: i64,
    pub job: JobId,
    pub time: Timestamp,
    pub path: PathBuf,
    pub mark: Mark,
}

impl Tables<'_> {
    pub fn add_task(
        &self,
        owner: Hash,
        partner: PartnerId,
        job: JobId,
        step: Step,
        record: &impl Serialize,
    ) -> Query<()> {
        let values = params![owner.0, partner.0, job.0, step.as_str(), encode(record)];
        self.change("INSERT INTO outbox (owner, partner_id, job, step, record) VALUES (?, ?, ?, ?, ?)", values)
            .map(drop)
    }

    pub fn outbox_lanes(&self, owner: Hash) -> Query<Vec<(PartnerId, Step)>> {
        let read = |row: &Row| Ok((PartnerId(row.get(0)?), Step::read(row, 1)?));
        self.all("SELECT DISTINCT partner_id, step FROM outbox WHERE owner = ?", [owner.0], read)
    }

    pub fn first_task<T: DeserializeOwned>(
        &self,
        owner: Hash,
        partner: PartnerId,
        step: Step,
    ) -> Query<Option<Task<T>>> {
        let sql = "SELECT outbox.id, job, is_staged, request, record, error, name
                   FROM outbox JOIN partners ON partners.id = partner_id
                   WHERE owner = ? AND partner_id = ? AND step = ? ORDER BY outbox.id LIMIT 1";
        self.one(sql, params![owner.0, partner.0, step.as_str()], |row| {
            Ok(Task {
                id: row.get(0)?,
                partner_id: partner,
                partner: parsed(row, "name")?,
                job: JobId(row.get(1)?),
                step,
                is_staged: row.get(2)?,
                error: row.get(5)?,
                request: Request::read(row, 3)?,
                record: record(row, 4)?,
            })
        })
    }

    pub fn task_staged(&self, id: i64) -> Query<()> {
        self.change("UPDATE outbox SET is_staged = 1 WHERE id = ?", [id]).map(drop)
    }

    pub fn amend_task(&self, id: i64, record: &impl Serialize) -> Query<()> {
        self.change("UPDATE outbox SET record = ? WHERE id = ?", params![encode(record), id]).map(drop)
    }

    /// Whether the job is being published, or has yet to get past its forward.
    pub fn may_yet_forward(&self, job: JobId) -> Query<bool> {
        let sql =
            "SELECT 1 FROM intents WHERE job = ?1 UNION ALL SELECT 1 FROM outbox WHERE job = ?1 AND step IN (?2, ?3)";
        Ok(self.one(sql, params![job.0, Step::DoneFiles.as_str(), Step::Forward.as_str()], |_| Ok(()))?.is_some())
    }

    /// `seen` is the request that this try answered. One that came meanwhile stands.
    pub fn task_failed(&self, id: i64, seen: Option<Request>, why: &str) -> Query<()> {
        let sql = "UPDATE outbox SET error = ?, request = nullif(request, ?) WHERE id = ?";
        self.change(sql, params![why, seen.map(Request::as_str), id]).map(drop)
    }

    /// With no `next`, the job leaves the outbox.
    pub fn advance_task(&self, id: i64, next: Option<Step>) -> Query<()> {
        let Some(next) = next else { return self.change("DELETE FROM outbox WHERE id = ?", [id]).map(drop) };
        let sql = "UPDATE outbox SET step = ?, is_staged = 0, error = NULL, request = NULL WHERE id = ?";
        self.change(sql, params![next.as_str(), id]).map(drop)
    }

    /// This replaces any record of that path.
    pub fn add_placed(&self, scope: &Scope, job: JobId, path: &Path, mark: Mark) -> Query<()> {
        let sql =
            "REPLACE INTO placed (owner, partner_id, folder, job, time, path, record) VALUES (?, ?, ?, ?, ?, ?, ?)";
        let (Scope { owner, partner, folder }, now) = (scope, system::now().seconds());
        let values =
            params![owner.0, partner.0, folder.as_bytes(), job.0, now, path.as_os_str().as_bytes(), encode(&mark)];
        self.change(sql, values).map(drop)
    }

    /// For a file that was delivered again, and has `now` as its mark. If eoj put it there, it starts its time anew.
    pub fn renew_placed(&self, scope: &Scope, job: JobId, path: &Path, now: Option<Mark>) -> Query<()> {
        let sql = "SELECT record FROM placed WHERE path = ?";
        let Some(old) = self.one(sql, [path.as_os_str().as_bytes()], |row| record::<Mark>(row, 0))? else {
            return Ok(());
        };
        // The delivery may have given it another time of modification.
        self.add_placed(scope, job, path, now.filter(|now| now.is_of_same_file(old)).unwrap_or(old))
    }

    /// Each with its partner's name.
    pub fn placed_scopes(&self, owner: Hash) -> Query<Vec<(Scope, PartnerName)>> {
        let sql =
            "SELECT partner_id, folder, name FROM (SELECT DISTINCT partner_id, folder FROM placed WHERE owner = ?)
                   JOIN partners ON id = partner_id";
        self.all(sql, [owner.0], |row| {
            let folder = checked(RelativePath::new(row.get::<_, Vec<u8>>(1)?))?;
            Ok((Scope { owner, partner: PartnerId(row.get(0)?), folder }, parsed(row, "name")?))
        })
    }

    /// A page of files from no later than `latest` whose jobs have no step left, newest first.
    pub fn placed_before(&self, scope: &Scope, latest: i64, below_id: i64) -> Query<Vec<Placed>> {
        let sql = "SELECT id, job, time, path, record FROM placed
                   WHERE owner = ?1 AND partner_id = ?2 AND folder = ?3 AND time <= ?4 AND id < ?5
                   AND NOT EXISTS (SELECT 1 FROM outbox WHERE outbox.job = placed.job AND outbox.owner = ?1)
                   ORDER BY id DESC LIMIT 1000";
        self.all(sql, params![scope.owner.0, scope.partner.0, scope.folder.as_bytes(), latest, below_id], |row| {
            let (job, time) = (JobId(row.get(1)?), Timestamp::new(row.get(2)?, 0));
            Ok(Placed { id: row.get(0)?, job, time, path: path(row, 3)?, mark: record(row, 4)? })
        })
    }

    pub fn is_placed(&self, id: i64) -> Query<bool> {
        Ok(self.one("SELECT 1 FROM placed WHERE id = ?", [id], |_| Ok(()))?.is_some())
    }

    pub fn forget_placed(&self, id: i64) -> Query<()> {
        self.change("DELETE FROM placed WHERE id = ?", [id]).map(drop)
    }
}
