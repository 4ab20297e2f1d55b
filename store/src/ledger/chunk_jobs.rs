//! Jobs of chunk files that `eoj assemble` has begun to finish.

use eoj_protocol::types::{Hash, RelativePath};
use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::record::encode;
use super::{Query, Tables, checked, record};

impl Tables<'_> {
    pub fn chunk_jobs<T: DeserializeOwned>(&self, folder: Hash) -> Query<Vec<(RelativePath, T)>> {
        self.all("SELECT list, record FROM chunk_jobs WHERE folder = ?", [folder.0], |row| {
            Ok((checked(RelativePath::new(row.get::<_, Vec<u8>>(0)?))?, record(row, 1)?))
        })
    }

    pub fn set_chunk_job(&self, folder: Hash, list: &RelativePath, job: Option<&impl Serialize>) -> Query<()> {
        let list = list.as_bytes();
        match job {
            Some(job) => self.change("REPLACE INTO chunk_jobs VALUES (?, ?, ?)", params![folder.0, list, encode(job)]),
            None => self.change("DELETE FROM chunk_jobs WHERE folder = ? AND list = ?", params![folder.0, list]),
        }
        .map(drop)
    }
}
