//! Connections that only read. They wait for no commit.

use eoj_disk::{Pool, Pooled};

use crate::connection::Connection;
use crate::sql::{Query, Sql};

/// Most reads are short, so these leave room for a few long ones.
pub const CONNECTIONS: usize = 3;

pub struct Readers(Pool<Connection>);

/// Ends its transaction when dropped.
struct Reading<'a>(Pooled<'a, Connection>);

impl Readers {
    /// The last is used first.
    pub fn new(connections: Vec<Connection>) -> Self {
        Self(Pool::new(connections))
    }

    /// `query` sees the ledger as it was at one moment.
    pub fn read<T>(&self, query: impl FnOnce(Sql) -> Query<T>) -> Query<T> {
        let mut reading = Reading(self.0.take());
        reading.0.begin_reading()?;
        query(reading.0.sql())
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        // It fails only if there is no transaction.
        _ = self.0.run("ROLLBACK");
    }
}
