use eoj_protocol::types::{Hash, JobId};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::keys::PartnerRef;
use crate::params::params;
use crate::record::encode;
use crate::sql::{Query, Sql, record};

/// Sender: jobs whose manifest may have gone out, and that have no receipt yet.
pub struct SealedJobs<'a>(pub(crate) Sql<'a>);

impl SealedJobs<'_> {
    pub fn seal(&self, owner: Hash, to: PartnerRef, job: JobId, record: impl Serialize) -> Query<()> {
        let encoded = encode(&record);
        // It can take tens of MiB, and the database makes two more copies.
        drop(record);
        let sql = "INSERT INTO sealed (job, owner, partner_id, peer, record) VALUES (?, ?, ?, ?, ?)
                   ON CONFLICT DO NOTHING";
        self.0.change(sql, params![job.0, owner.0, to.id.0, to.key.0, encoded]).map(drop)
    }

    /// The jobs that a `send` has sealed, each with its owner, oldest first.
    ///
    /// Partners with one key are one receiver. An id that is no partner's stands for one folder there, and is kept apart.
    pub fn of_sends(&self, to: PartnerRef) -> Query<Vec<(JobId, Hash)>> {
        let sql = "SELECT job, owner FROM sealed
                   WHERE (partner_id = ?1
                          OR (peer = ?2
                              AND ?1 IN (SELECT id FROM partners)
                              AND (partner_id IS NULL OR partner_id IN (SELECT id FROM partners))))
                     AND owner NOT IN (SELECT id FROM routes)
                   ORDER BY id";
        self.0.all(sql, params![to.id.0, to.key.0], |row| Ok((JobId(row.get(0)?), Hash(row.get(1)?))))
    }

    pub fn contains(&self, job: JobId) -> Query<bool> {
        self.0.has_row("SELECT 1 FROM sealed WHERE job = ?", params![job.0])
    }

    pub fn get<T: DeserializeOwned>(&self, job: JobId) -> Query<Option<T>> {
        self.0.one("SELECT record FROM sealed WHERE job = ?", params![job.0], |row| record(row, 0))
    }

    pub fn amend(&self, job: JobId, record: &impl Serialize) -> Query<()> {
        self.0.change("UPDATE sealed SET record = ? WHERE job = ?", params![encode(record), job.0]).map(drop)
    }

    pub fn unseal(&self, job: JobId) -> Query<()> {
        self.0.change("DELETE FROM sealed WHERE job = ?", params![job.0]).map(drop)
    }
}
