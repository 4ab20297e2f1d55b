use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::keys::Role;
use crate::record::encode;
use crate::sql::{Query, Sql, record};

/// What the agent of each role must remember of its alerts across a restart.
pub struct Alerts<'a>(pub(crate) Sql<'a>);

impl Alerts<'_> {
    pub fn get<T: DeserializeOwned>(&self, role: Role) -> Query<Option<T>> {
        self.0.one("SELECT record FROM alerts WHERE role = ?", [role.as_str()], |row| record(row, 0))
    }

    pub fn set(&self, role: Role, record: &impl Serialize) -> Query<()> {
        self.0.change("REPLACE INTO alerts VALUES (?, ?)", params![role.as_str(), encode(record)]).map(drop)
    }
}
