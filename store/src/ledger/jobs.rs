//! Jobs on their way to a receipt, and the receipts. Each side encodes its own records.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use eoj_protocol::signed::{Manifest, Receipt, Signed};
use eoj_protocol::types::{Hash, Invalid, JobId, PartnerName, PublicKey, QueueId};
use eoj_protocol::wire::{Place, encode};
use rusqlite::{Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{JobKey, Query, Tables, parsed, path, record};
use crate::system;

/// Our part in a job. One host can have both in the same job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, serde::Deserialize)]
pub enum Role {
    Sender,
    Receiver,
}

impl Role {
    pub(super) fn read(row: &Row) -> Query<Self> {
        Ok(if row.get::<_, String>("role")? == Self::Sender.as_str() { Self::Sender } else { Self::Receiver })
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Sender => "sender",
            Self::Receiver => "receiver",
        }
    }
}

/// All that it takes to prove a delivery.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Proof {
    pub manifest: Signed<Manifest>,
    pub receipt: Signed<Receipt>,
}

impl Proof {
    /// Checks both signatures, against the keys that the manifest itself names.
    pub fn open(&self) -> Result<(Manifest, Receipt), Invalid> {
        self.receipt.verify_for(&self.manifest, self.manifest.unchecked()?.sender)
    }

    fn read(row: &Row) -> Query<Self> {
        Ok(Self { manifest: record(row, 0)?, receipt: record(row, 1)? })
    }
}

impl Tables<'_> {
    pub fn seal(&self, owner: Hash, job: JobId, record: &impl Serialize) -> Query<()> {
        let values = params![job.0, owner.0, encode(record)];
        self.change("INSERT OR IGNORE INTO sealed (job, owner, record) VALUES (?, ?, ?)", values).map(drop)
    }

    pub fn sealed<T: DeserializeOwned>(&self, owner: Hash) -> Query<Vec<T>> {
        self.all("SELECT record FROM sealed WHERE owner = ? ORDER BY id", [owner.0], |row| record(row, 0))
    }

    pub fn sealed_job<T: DeserializeOwned>(&self, job: JobId) -> Query<Option<T>> {
        self.one("SELECT record FROM sealed WHERE job = ?", [job.0], |row| record(row, 0))
    }

    pub fn unseal(&self, job: JobId) -> Query<()> {
        self.change("DELETE FROM sealed WHERE job = ?", [job.0]).map(drop)
    }

    pub fn add_intent(&self, root: &Path, sender: PublicKey, job: JobId, record: &impl Serialize) -> Query<()> {
        let values = params![root.as_os_str().as_bytes(), sender.0, job.0, encode(record)];
        self.change("INSERT INTO intents (root, sender, job, record) VALUES (?, ?, ?, ?)", values).map(drop)
    }

    pub fn amend_intent(&self, sender: PublicKey, job: JobId, record: &impl Serialize) -> Query<()> {
        self.change(
            "UPDATE intents SET record = ? WHERE sender = ? AND job = ?",
            params![encode(record), sender.0, job.0],
        )
        .map(drop)
    }

    /// Oldest first.
    pub fn intents<T: DeserializeOwned>(&self, root: &Path, sender: PublicKey) -> Query<Vec<T>> {
        let values = params![root.as_os_str().as_bytes(), sender.0];
        self.all("SELECT record FROM intents WHERE root = ? AND sender = ? ORDER BY id", values, |row| record(row, 0))
    }

    pub fn senders_with_intents(&self, root: &Path) -> Query<Vec<PublicKey>> {
        let root = [root.as_os_str().as_bytes()];
        self.all("SELECT DISTINCT sender FROM intents WHERE root = ?", root, |row| row.get(0).map(PublicKey))
    }

    pub fn remove_intent(&self, sender: PublicKey, job: JobId) -> Query<()> {
        self.change("DELETE FROM intents WHERE sender = ? AND job = ?", params![sender.0, job.0]).map(drop)
    }

    pub fn add_proof(
        &self,
        role: Role,
        partner: &PartnerName,
        peer: PublicKey,
        job: JobId,
        proof: &Proof,
    ) -> Query<()> {
        let (time, manifest, receipt) = (system::now().seconds(), encode(&proof.manifest), encode(&proof.receipt));
        let values = params![role.as_str(), peer.0, job.0, partner.as_str(), time, manifest, receipt];
        self.change("INSERT OR IGNORE INTO receipts VALUES (?, ?, ?, ?, ?, ?, ?)", values).map(drop)
    }

    pub fn proof(&self, role: Role, peer: PublicKey, job: JobId) -> Query<Option<Proof>> {
        let sql = "SELECT manifest, receipt FROM receipts WHERE job = ? AND peer = ? AND role = ?";
        self.one(sql, params![job.0, peer.0, role.as_str()], Proof::read)
    }

    pub fn proof_of(&self, key: &JobKey) -> Query<Option<Proof>> {
        self.one(
            "SELECT manifest, receipt FROM receipts WHERE job = ? AND role = ? AND partner = ?",
            key.params(),
            Proof::read,
        )
    }

    pub fn receipt_of(&self, key: &JobKey) -> Query<Option<Signed<Receipt>>> {
        self.one("SELECT receipt FROM receipts WHERE job = ? AND role = ? AND partner = ?", key.params(), |row| {
            record(row, 0)
        })
    }

    /// There is more than one only if a host is its own partner, or two partners chose the same id.
    pub fn proofs_with_id(&self, job: JobId) -> Query<Vec<(PartnerName, Proof)>> {
        let read = |row: &Row| Ok((parsed(row, "partner")?, Proof::read(row)?));
        self.all("SELECT manifest, receipt, partner FROM receipts WHERE job = ?", [job.0], read)
    }

    /// The number of the queue's last published job, or zero.
    pub fn published_in(&self, sender: PublicKey, queue: QueueId) -> Query<u32> {
        let sql = "SELECT published FROM queues WHERE sender = ? AND queue = ?";
        Ok(self.one(sql, params![sender.0, queue.0], |row| row.get(0))?.unwrap_or(0))
    }

    pub fn mark_published(&self, sender: PublicKey, place: Place) -> Query<()> {
        let sql = "INSERT INTO queues VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET published = max(published, excluded.published)";
        self.change(sql, params![sender.0, place.queue.0, place.number]).map(drop)
    }

    /// Each folder that `owner` has used, with its volume's mount point at the time.
    pub fn volumes(&self, owner: Hash) -> Query<Vec<(PathBuf, PathBuf)>> {
        self.all("SELECT folder, mount_point FROM volumes WHERE owner = ?", [owner.0], |row| {
            Ok((path(row, 0)?, path(row, 1)?))
        })
    }

    pub fn set_volume(&self, owner: Hash, folder: &Path, mount_point: &Path) -> Query<()> {
        let values = params![owner.0, folder.as_os_str().as_bytes(), mount_point.as_os_str().as_bytes()];
        self.change("REPLACE INTO volumes VALUES (?, ?, ?)", values).map(drop)
    }
}
