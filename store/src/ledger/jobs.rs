//! Jobs on their way to a receipt, and the receipts. Each side encodes its own records.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use eoj_protocol::signed::{Manifest, Receipt, Signed};
use eoj_protocol::types::{Hash, Invalid, JobId, PartnerId, PartnerName, PublicKey, QueueId};
use eoj_protocol::wire::{self, Place};
use rusqlite::{Row, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::record::encode;
use super::{JobKey, Query, Tables, checked, parsed, path, record};
use crate::system;

/// Our part in a job. One host can have both in the same job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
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

/// The other end of a job.
///
/// A job is looked for by the id and by the key, since a key can move to another partner, and a partner to another key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Peer {
    pub id: PartnerId,
    pub key: PublicKey,
}

/// A place in a queue, as records keep it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredPlace {
    pub queue: QueueId,
    pub number: u32,
}

impl From<Place> for StoredPlace {
    fn from(Place { queue, number }: Place) -> Self {
        Self { queue, number }
    }
}

impl From<StoredPlace> for Place {
    fn from(StoredPlace { queue, number }: StoredPlace) -> Self {
        Self { queue, number }
    }
}

/// A folder that is watched, or has a staging folder.
#[derive(Debug, Clone)]
pub struct Volume {
    pub folder: PathBuf,
    /// When it was last used.
    pub mount_point: PathBuf,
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
        Ok(Self { manifest: signed(row, 0)?, receipt: signed(row, 1)? })
    }
}

impl Tables<'_> {
    pub fn seal(&self, owner: Hash, to: Peer, job: JobId, record: &impl Serialize) -> Query<()> {
        let sql = "INSERT OR IGNORE INTO sealed (job, owner, partner_id, peer, record) VALUES (?, ?, ?, ?, ?)";
        self.change(sql, params![job.0, owner.0, to.id.0, to.key.0, encode(record)]).map(drop)
    }

    /// The jobs that a `send` has sealed, each with its owner, oldest first.
    pub fn sealed_by_sends(&self, to: Peer) -> Query<Vec<(JobId, Hash)>> {
        let sql = "SELECT job, owner FROM sealed
                   WHERE (partner_id = ? OR peer = ?) AND owner NOT IN (SELECT id FROM routes) ORDER BY id";
        self.all(sql, params![to.id.0, to.key.0], |row| Ok((JobId(row.get(0)?), Hash(row.get(1)?))))
    }

    pub fn sealed_job<T: DeserializeOwned>(&self, job: JobId) -> Query<Option<T>> {
        self.one("SELECT record FROM sealed WHERE job = ?", [job.0], |row| record(row, 0))
    }

    pub fn amend_sealed(&self, job: JobId, record: &impl Serialize) -> Query<()> {
        self.change("UPDATE sealed SET record = ? WHERE job = ?", params![encode(record), job.0]).map(drop)
    }

    pub fn unseal(&self, job: JobId) -> Query<()> {
        self.change("DELETE FROM sealed WHERE job = ?", [job.0]).map(drop)
    }

    pub fn add_intent(&self, root: &Path, from: Peer, job: JobId, record: &impl Serialize) -> Query<()> {
        let values = params![root.as_os_str().as_bytes(), from.id.0, from.key.0, job.0, encode(record)];
        let sql = "INSERT INTO intents (root, partner_id, peer, job, record) VALUES (?, ?, ?, ?, ?)";
        self.change(sql, values).map(drop)
    }

    pub fn amend_intent(&self, partner: PartnerId, job: JobId, record: &impl Serialize) -> Query<()> {
        let sql = "UPDATE intents SET record = ? WHERE partner_id = ? AND job = ?";
        self.change(sql, params![encode(record), partner.0, job.0]).map(drop)
    }

    /// Oldest first.
    pub fn intents<T: DeserializeOwned>(&self, root: &Path, partner: PartnerId) -> Query<Vec<T>> {
        let sql = "SELECT record FROM intents WHERE root = ? AND partner_id = ? ORDER BY id";
        self.all(sql, params![root.as_os_str().as_bytes(), partner.0], |row| record(row, 0))
    }

    /// Whichever folder it was being received into, with the partner that it is recorded under.
    pub fn intent_of<T: DeserializeOwned>(&self, from: Peer, job: JobId) -> Query<Option<(PartnerId, T)>> {
        let sql = "SELECT partner_id, record FROM intents WHERE job = ? AND (partner_id = ? OR peer = ?)";
        self.one(sql, params![job.0, from.id.0, from.key.0], |row| Ok((PartnerId(row.get(0)?), record(row, 1)?)))
    }

    /// Of every partner and folder.
    pub fn all_intents<T: DeserializeOwned>(&self) -> Query<Vec<T>> {
        self.all("SELECT record FROM intents", [], |row| record(row, 0))
    }

    pub fn partners_with_intents(&self, root: &Path) -> Query<Vec<PartnerId>> {
        let root = [root.as_os_str().as_bytes()];
        self.all("SELECT DISTINCT partner_id FROM intents WHERE root = ?", root, |row| row.get(0).map(PartnerId))
    }

    pub fn remove_intent(&self, partner: PartnerId, job: JobId) -> Query<()> {
        self.change("DELETE FROM intents WHERE partner_id = ? AND job = ?", [partner.0, job.0]).map(drop)
    }

    pub fn is_unfinished_folder(&self, path: &Path) -> Query<bool> {
        let sql = "SELECT 1 FROM unfinished_folders WHERE path = ?";
        Ok(self.one(sql, [path.as_os_str().as_bytes()], |_| Ok(()))?.is_some())
    }

    pub fn add_unfinished_folder(&self, path: &Path) -> Query<()> {
        self.change("INSERT OR IGNORE INTO unfinished_folders VALUES (?)", [path.as_os_str().as_bytes()]).map(drop)
    }

    pub fn finish_folder(&self, path: &Path) -> Query<()> {
        self.change("DELETE FROM unfinished_folders WHERE path = ?", [path.as_os_str().as_bytes()]).map(drop)
    }

    pub fn add_proof(&self, role: Role, name: &PartnerName, peer: Peer, job: JobId, proof: &Proof) -> Query<()> {
        let (manifest, receipt) = (wire::encode(&proof.manifest), wire::encode(&proof.receipt));
        let time = system::now().seconds();
        let values = params![role.as_str(), peer.key.0, job.0, name.as_str(), time, manifest, receipt, peer.id.0];
        self.change("INSERT OR IGNORE INTO receipts VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values).map(drop)
    }

    pub fn proof(&self, role: Role, peer: Peer, job: JobId) -> Query<Option<Proof>> {
        let sql = "SELECT manifest, receipt FROM receipts WHERE job = ? AND role = ? AND (partner_id = ? OR peer = ?)";
        self.one(sql, params![job.0, role.as_str(), peer.id.0, peer.key.0], Proof::read)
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
            signed(row, 0)
        })
    }

    /// There is more than one only if a host is its own partner, or two partners chose the same id.
    pub fn proofs_with_id(&self, job: JobId) -> Query<Vec<(PartnerName, Proof)>> {
        let read = |row: &Row| Ok((parsed(row, "partner")?, Proof::read(row)?));
        self.all("SELECT manifest, receipt, partner FROM receipts WHERE job = ?", [job.0], read)
    }

    /// The number of the queue's last published job, or zero.
    pub fn published_in(&self, partner: PartnerId, queue: QueueId) -> Query<u32> {
        let sql = "SELECT published FROM queues WHERE partner_id = ? AND queue = ?";
        Ok(self.one(sql, [partner.0, queue.0], |row| row.get(0))?.unwrap_or(0))
    }

    pub fn mark_published(&self, partner: PartnerId, place: StoredPlace) -> Query<()> {
        let sql = "INSERT INTO queues VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET published = max(published, excluded.published)";
        self.change(sql, params![partner.0, place.queue.0, place.number]).map(drop)
    }

    /// Those that `owner` has used.
    pub fn volumes(&self, owner: Hash) -> Query<Vec<Volume>> {
        self.all("SELECT folder, mount_point FROM volumes WHERE owner = ?", [owner.0], |row| {
            Ok(Volume { folder: path(row, 0)?, mount_point: path(row, 1)? })
        })
    }

    /// Whether release 1 had a staging folder in this one, whatever it was receiving into.
    pub fn has_v1_staging(&self, folder: &Path) -> Query<bool> {
        let sql = "SELECT 1 FROM volumes WHERE folder = ? AND has_v1_staging";
        Ok(self.one(sql, [folder.as_os_str().as_bytes()], |_| Ok(()))?.is_some())
    }

    pub fn set_volume(&self, owner: Hash, folder: &Path, mount_point: &Path) -> Query<()> {
        let sql = "INSERT INTO volumes (owner, folder, mount_point) VALUES (?1, ?2, ?3)
                   ON CONFLICT DO UPDATE SET mount_point = ?3";
        self.change(sql, params![owner.0, folder.as_os_str().as_bytes(), mount_point.as_os_str().as_bytes()]).map(drop)
    }
}

fn signed<T>(row: &Row, column: usize) -> Query<Signed<T>> {
    checked(wire::decode(checked(row.get_ref(column)?.as_blob())?))
}
