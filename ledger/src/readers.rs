//! Connections that only read. With a write-ahead log they wait for no commit.

use std::path::Path;

use parking_lot::{Condvar, Mutex};
use rusqlite::Connection;

use crate::schema::connect;
use crate::sql::{Query, Sql};

/// Most reads take microseconds, so these leave room for a few long ones.
const CONNECTIONS: usize = 3;

pub struct Readers {
    free: Mutex<Vec<Connection>>,
    returned: Condvar,
}

/// Ends its transaction, and gives its connection back, when dropped.
struct Loan<'a> {
    readers: &'a Readers,
    connection: Option<Connection>,
}

impl Readers {
    /// All are opened now, since later the path may lead to another file.
    pub fn open(path: &Path) -> Query<Self> {
        let open = |_| {
            let (connection, _) = connect(path)?;
            connection.pragma_update(None, "query_only", true)?;
            Ok(connection)
        };
        let free = (0..CONNECTIONS).map(open).collect::<Query<_>>()?;
        Ok(Self { free: Mutex::new(free), returned: Condvar::new() })
    }

    /// `query` sees the ledger as it was at one moment.
    pub fn read<T>(&self, query: impl FnOnce(Sql) -> Query<T>) -> Query<T> {
        let mut loan = Loan { readers: self, connection: None };
        let connection = loan.connection.insert(self.take());
        // Unlike the library's transactions, these statements are prepared only once.
        Sql(connection).change("BEGIN", [])?;
        query(Sql(connection))
    }

    fn take(&self) -> Connection {
        let mut free = self.free.lock();
        loop {
            if let Some(connection) = free.pop() {
                return connection;
            }
            self.returned.wait(&mut free);
        }
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            // It fails only if there is no transaction.
            _ = Sql(&connection).change("ROLLBACK", []);
            self.readers.free.lock().push(connection);
        }
        self.readers.returned.notify_one();
    }
}
