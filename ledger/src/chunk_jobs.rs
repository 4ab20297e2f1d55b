use eoj_protocol::types::{Hash, RelativePath};
use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::record::encode;
use crate::sql::{Query, Sql, checked, record};

/// Jobs of chunk files that `eoj assemble` has begun to finish.
pub struct ChunkJobs<'a>(pub(crate) Sql<'a>);

impl ChunkJobs<'_> {
    pub fn all<T: DeserializeOwned>(&self, folder: Hash) -> Query<Vec<(RelativePath, T)>> {
        self.0.all("SELECT list, record FROM chunk_jobs WHERE folder = ?", [folder.0], |row| {
            Ok((checked(RelativePath::new(row.get::<_, Vec<u8>>(0)?))?, record(row, 1)?))
        })
    }

    pub fn set(&self, folder: Hash, list: &RelativePath, job: Option<&impl Serialize>) -> Query<()> {
        let list = list.as_bytes();
        match job {
            Some(job) => {
                self.0.change("REPLACE INTO chunk_jobs VALUES (?, ?, ?)", params![folder.0, list, encode(job)])
            }
            None => self.0.change("DELETE FROM chunk_jobs WHERE folder = ? AND list = ?", params![folder.0, list]),
        }
        .map(drop)
    }
}
