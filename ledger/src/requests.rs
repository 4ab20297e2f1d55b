use eoj_protocol::types::JobId;
use rusqlite::{Row, params};

use crate::sql::{Query, Sql};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OperatorRequest {
    Retry,
    Cancel,
}

impl OperatorRequest {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Retry => "retry",
            Self::Cancel => "cancel",
        }
    }

    pub(crate) fn read(row: &Row, column: usize) -> Query<Option<Self>> {
        let name: Option<String> = row.get(column)?;
        Ok([Self::Retry, Self::Cancel].into_iter().find(|request| Some(request.as_str()) == name.as_deref()))
    }
}

/// What `eoj retry` and `eoj cancel` leave for an agent to find.
pub struct Requests<'a>(pub(crate) Sql<'a>);

impl Requests<'_> {
    /// For a queued job or, failing that, a job's step that has failed. `false` if there is neither.
    pub fn ask(&self, job: JobId, request: OperatorRequest) -> Query<bool> {
        let values = params![request.as_str(), job.0];
        Ok(self.0.change("UPDATE queued SET request = ? WHERE job = ?", values)? > 0
            || self.0.change("UPDATE outbox SET request = ? WHERE job = ? AND error IS NOT NULL", values)? > 0)
    }

    /// Some of the jobs that are held or have a failing step, each with its reason.
    pub fn stuck_jobs(&self) -> Query<Vec<(JobId, String)>> {
        let sql = "SELECT job, held FROM queued WHERE held IS NOT NULL
                   UNION ALL SELECT job, 'the ' || step || ': ' || error FROM outbox WHERE error IS NOT NULL LIMIT 20";
        self.0.all(sql, [], |row| Ok((JobId(row.get(0)?), row.get(1)?)))
    }
}
