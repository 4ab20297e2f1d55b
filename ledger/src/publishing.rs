use std::path::Path;

use eoj_protocol::types::{JobId, PartnerId, QueueId};
use eoj_protocol::wire::Sequence;
use rusqlite::params;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::keys::PartnerRef;
use crate::record::encode;
use crate::sql::{Query, Sql, record};

/// A place in a queue, as records keep it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredSequence {
    pub queue: QueueId,
    pub number: u32,
}

impl From<Sequence> for StoredSequence {
    fn from(Sequence { queue, number }: Sequence) -> Self {
        Self { queue, number }
    }
}

impl From<StoredSequence> for Sequence {
    fn from(StoredSequence { queue, number }: StoredSequence) -> Self {
        Self { queue, number }
    }
}

/// Receiver: jobs that are being published, and how far each queue has come.
pub struct Publishing<'a>(pub(crate) Sql<'a>);

impl Publishing<'_> {
    pub fn add_intent(&self, root: &Path, from: PartnerRef, job: JobId, record: &impl Serialize) -> Query<()> {
        let values = params![root.as_os_str().as_encoded_bytes(), from.id.0, from.key.0, job.0, encode(record)];
        let sql = "INSERT INTO intents (root, partner_id, peer, job, record) VALUES (?, ?, ?, ?, ?)";
        self.0.change(sql, values).map(drop)
    }

    pub fn amend_intent(&self, partner: PartnerId, job: JobId, record: &impl Serialize) -> Query<()> {
        let sql = "UPDATE intents SET record = ? WHERE partner_id = ? AND job = ?";
        self.0.change(sql, params![encode(record), partner.0, job.0]).map(drop)
    }

    /// Oldest first.
    pub fn intents<T: DeserializeOwned>(&self, root: &Path, partner: PartnerId) -> Query<Vec<T>> {
        let sql = "SELECT record FROM intents WHERE root = ? AND partner_id = ? ORDER BY id";
        self.0.all(sql, params![root.as_os_str().as_encoded_bytes(), partner.0], |row| record(row, 0))
    }

    /// Whichever folder it was being received into, with the partner that it is recorded under.
    pub fn intent_of<T: DeserializeOwned>(&self, from: PartnerRef, job: JobId) -> Query<Option<(PartnerId, T)>> {
        let sql = "SELECT partner_id, record FROM intents WHERE job = ? AND (partner_id = ? OR peer = ?)";
        self.0.one(sql, params![job.0, from.id.0, from.key.0], |row| Ok((PartnerId(row.get(0)?), record(row, 1)?)))
    }

    /// Of every partner and folder.
    pub fn all_intents<T: DeserializeOwned>(&self) -> Query<Vec<T>> {
        self.0.all("SELECT record FROM intents", [], |row| record(row, 0))
    }

    pub fn partners_with_intents(&self, root: &Path) -> Query<Vec<PartnerId>> {
        let root = [root.as_os_str().as_encoded_bytes()];
        self.0.all("SELECT DISTINCT partner_id FROM intents WHERE root = ?", root, |row| row.get(0).map(PartnerId))
    }

    pub fn remove_intent(&self, partner: PartnerId, job: JobId) -> Query<()> {
        self.0.change("DELETE FROM intents WHERE partner_id = ? AND job = ?", [partner.0, job.0]).map(drop)
    }

    pub fn is_unfinished_folder(&self, path: &Path) -> Query<bool> {
        let sql = "SELECT 1 FROM unfinished_folders WHERE path = ?";
        Ok(self.0.one(sql, [path.as_os_str().as_encoded_bytes()], |_| Ok(()))?.is_some())
    }

    pub fn add_unfinished_folder(&self, path: &Path) -> Query<()> {
        self.0
            .change("INSERT OR IGNORE INTO unfinished_folders VALUES (?)", [path.as_os_str().as_encoded_bytes()])
            .map(drop)
    }

    pub fn finish_folder(&self, path: &Path) -> Query<()> {
        self.0.change("DELETE FROM unfinished_folders WHERE path = ?", [path.as_os_str().as_encoded_bytes()]).map(drop)
    }

    /// The number of the queue's last published job, or zero.
    pub fn published_in(&self, partner: PartnerId, queue: QueueId) -> Query<u32> {
        let sql = "SELECT published FROM queues WHERE partner_id = ? AND queue = ?";
        Ok(self.0.one(sql, [partner.0, queue.0], |row| row.get(0))?.unwrap_or(0))
    }

    /// Whether the queue shows that this job has never had a receipt.
    pub fn is_next_in(&self, partner: PartnerId, Sequence { queue, number }: Sequence) -> Query<bool> {
        let sql = "SELECT 1 FROM queues WHERE partner_id = ? AND queue = ? AND max(published, signed) < ?";
        Ok(self.0.one(sql, params![partner.0, queue.0, number], |_| Ok(()))?.is_some())
    }

    /// For a job that has its receipt. One that `blocks` its queue does not count as published.
    pub fn advance_queue(&self, partner: PartnerId, sequence: StoredSequence, blocks: bool) -> Query<()> {
        let sql = "INSERT INTO queues VALUES (?1, ?2, iif(?4, 0, ?3), ?3, unixepoch()) ON CONFLICT DO UPDATE
            SET published = max(published, excluded.published), signed = max(signed, ?3), time = excluded.time";
        self.0.change(sql, params![partner.0, sequence.queue.0, sequence.number, blocks]).map(drop)
    }
}
