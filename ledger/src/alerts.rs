use eoj_protocol::types::Hash;
use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::record::encode;
use crate::sql::{Query, Sql, record};

/// What each agent must remember of its alerts across a restart.
pub struct Alerts<'a>(pub(crate) Sql<'a>);

impl Alerts<'_> {
    pub fn get<T: DeserializeOwned>(&self, agent: Hash) -> Query<Option<T>> {
        self.0.one("SELECT record FROM alerts WHERE agent = ?", [agent.0], |row| record(row, 0))
    }

    pub fn set(&self, agent: Hash, record: &impl Serialize) -> Query<()> {
        self.0.change("REPLACE INTO alerts VALUES (?, ?)", params![agent.0, encode(record)]).map(drop)
    }
}
