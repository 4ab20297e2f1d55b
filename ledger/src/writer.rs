//! The one connection that writes. Changes that come while it is busy share the next transaction, and its flush.
//!
//! It has no thread: each caller makes its own change, and the last in line commits for all.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use eoj_disk::Error;
use parking_lot::Mutex;

use crate::connection::Connection;
use crate::deferred::DeferredWrites;
use crate::keys::Epoch;
use crate::nodes::Nodes;
use crate::sql::{Query, Sql};

/// With changes that never stop coming, the first of a batch must still get its answer.
const MOST_IN_BATCH: usize = 256;

pub struct Writer {
    path: PathBuf,
    /// Callers that wait for `state`. Each is sure to get it, so a batch can be left for it to commit.
    waiting: AtomicUsize,
    /// Taken before `deferred`.
    state: Mutex<State>,
    deferred: Arc<Mutex<DeferredWrites>>,
    epoch: OnceLock<Epoch>,
    is_in_doubt: AtomicBool,
}

struct State {
    connection: Connection,
    batch: Option<Batch>,
}

/// An open transaction.
#[derive(Default)]
struct Batch {
    changes: usize,
    /// To be put back if it fails: the events about a full disk are wanted most of all.
    deferred: DeferredWrites,
    outcome: Arc<OnceLock<Query<()>>>,
}

impl Batch {
    /// For its last change. The first can be undone with the transaction, which spares SQLite a copy of each page that it
    /// writes. PostgreSQL always gets one: its release fails after any error, where a commit would quietly roll back.
    fn needs_savepoint(&self, connection: &Connection) -> bool {
        self.changes > 1 || matches!(connection, Connection::Postgres(_))
    }
}

impl Writer {
    pub fn new(path: &Path, connection: Connection) -> Self {
        let state = Mutex::new(State { connection, batch: None });
        Self {
            path: path.into(),
            waiting: AtomicUsize::new(0),
            state,
            deferred: Arc::default(),
            epoch: OnceLock::new(),
            is_in_doubt: AtomicBool::new(false),
        }
    }

    /// From here on, a transaction begins only if that node has not been fenced, and keeps it from being so until it ends.
    pub fn bind(&self, epoch: Epoch) {
        self.epoch.set(epoch).expect("a ledger joins its group only once");
    }

    pub fn epoch(&self) -> Option<Epoch> {
        self.epoch.get().copied()
    }

    pub fn deferred(&self) -> &Arc<Mutex<DeferredWrites>> {
        &self.deferred
    }

    /// A server may yet make a commit whose answer was lost. This returns once a read would show whether it has.
    pub fn settle_doubt(&self) -> Result<(), Error> {
        if !self.is_in_doubt.load(SeqCst) {
            return Ok(());
        }
        self.commit(|_| Ok(()))
    }

    /// Returns once the change is on disk. One that fails by itself leaves the others of its batch be.
    pub fn commit<T>(&self, change: impl FnOnce(Sql) -> Query<T>) -> Result<T, Error> {
        self.waiting.fetch_add(1, SeqCst);
        let mut state = self.state.lock();
        self.waiting.fetch_sub(1, SeqCst);

        let mut batch = state.batch.take().unwrap_or_default();
        let connection = &mut state.connection;
        let outcome = batch.outcome.clone();
        let changed = match self.join(connection, &mut batch) {
            // The others would wait for ever for a caller that has unwound.
            Ok(()) => catch_unwind(AssertUnwindSafe(|| change(connection.sql()))),
            Err(error) => {
                let failed = error.at(&self.path);
                self.end(connection, batch, Err(error));
                return Err(failed);
            }
        };

        let has_savepoint = batch.needs_savepoint(connection);
        if !has_savepoint && !matches!(changed, Ok(Ok(_))) {
            self.roll_back(connection, &mut batch);
            return changed.unwrap_or_else(|panic| resume_unwind(panic)).map_err(|error| error.at(&self.path));
        }
        let (result, left) = match changed {
            Ok(Ok(value)) if !has_savepoint => (Ok(Ok(value)), Ok(())),
            Ok(Ok(value)) => (Ok(Ok(value)), connection.run("RELEASE change")),
            Ok(Err(error)) if connection.has_lost_transaction() => (Ok(Err(error.at(&self.path))), Err(error)),
            Ok(Err(error)) => (Ok(Err(error.at(&self.path))), undo_change(connection)),
            Err(panic) => (Err(panic), undo_change(connection)),
        };
        // Changes come in any order, so two hosts that went on to take further locks could each wait for the other.
        let may_grow = matches!(result, Ok(Ok(_))) && left.is_ok() && !connection.has_locked();
        if may_grow && self.waiting.load(SeqCst) > 0 && batch.changes < MOST_IN_BATCH {
            state.batch = Some(batch);
        } else {
            self.end(connection, batch, left.and_then(|()| self.run_commit(connection)));
        }
        drop(state);

        let value = result.unwrap_or_else(|panic| resume_unwind(panic))?;
        match outcome.wait() {
            Ok(()) => Ok(value),
            Err(error) => Err(error.at(&self.path)),
        }
    }

    fn join(&self, connection: &mut Connection, batch: &mut Batch) -> Query<()> {
        if batch.changes == 0 {
            connection.begin_writing()?;
            self.is_in_doubt.store(false, SeqCst);
            self.epoch().iter().try_for_each(|&epoch| Nodes(connection.sql()).hold(epoch))?;
        }
        batch.changes += 1;
        // Before the change, so that events are in the order in which they happened.
        let deferred = std::mem::take(&mut *self.deferred.lock());
        let written = deferred.write(connection.sql());
        batch.deferred.append(deferred);
        let put_off = written?;
        self.deferred.lock().append(put_off);
        if batch.needs_savepoint(connection) { connection.run("SAVEPOINT change") } else { Ok(()) }
    }

    fn run_commit(&self, connection: &Connection) -> Query<()> {
        let committed = connection.run("COMMIT");
        self.is_in_doubt.store(committed.is_err() && matches!(connection, Connection::Postgres(_)), SeqCst);
        committed
    }

    fn end(&self, connection: &Connection, mut batch: Batch, outcome: Query<()>) {
        if outcome.is_err() {
            self.roll_back(connection, &mut batch);
        }
        _ = batch.outcome.set(outcome);
    }

    fn roll_back(&self, connection: &Connection, batch: &mut Batch) {
        _ = connection.run("ROLLBACK");
        let mut deferred = self.deferred.lock();
        let later = std::mem::replace(&mut *deferred, std::mem::take(&mut batch.deferred));
        deferred.append(later);
    }
}

fn undo_change(connection: &Connection) -> Query<()> {
    connection.run("ROLLBACK TO change")?;
    connection.run("RELEASE change")
}

#[cfg(test)]
mod tests {
    use std::thread;

    use crate::params::params;

    use super::*;
    use crate::deferred::DeferredWrite;
    use crate::sql::QueryError;

    fn writer() -> Writer {
        let connection = rusqlite::Connection::open_in_memory().unwrap();
        connection
            .execute_batch("CREATE TABLE numbers (number); CREATE TABLE seen (partner PRIMARY KEY, time, epoch)")
            .unwrap();
        Writer::new("test".as_ref(), Connection::Sqlite(connection))
    }

    fn add(sql: Sql, number: u32) -> Query<()> {
        sql.change("INSERT INTO numbers VALUES (?)", params![number]).map(drop)
    }

    fn numbers(writer: &Writer) -> Vec<u32> {
        writer.commit(|sql| sql.all("SELECT number FROM numbers ORDER BY number", params![], |row| row.get(0))).unwrap()
    }

    /// Adds 1, in a batch that `second` then joins. Gives whether each of the two succeeded.
    fn batched_with(writer: &Writer, second: impl FnOnce(Sql) -> Query<()> + Send) -> (bool, bool) {
        thread::scope(|scope| {
            let mut other = None;
            let first = writer.commit(|sql| {
                other = Some(scope.spawn(|| writer.commit(second)));
                while writer.waiting.load(SeqCst) == 0 {
                    thread::yield_now();
                }
                add(sql, 1)
            });
            (first.is_ok(), other.unwrap().join().is_ok_and(|second| second.is_ok()))
        })
    }

    #[test]
    fn a_change_that_fails_or_panics_leaves_the_rest_of_its_batch() {
        let writer = writer();
        assert_eq!(batched_with(&writer, |sql| add(sql, 2)), (true, true));
        assert_eq!(batched_with(&writer, |sql| add(sql, 3).and(Err(QueryError::Fenced))), (true, false));
        assert_eq!(batched_with(&writer, |sql| add(sql, 4).map(|()| panic!("in a change"))), (true, false));
        assert_eq!(numbers(&writer), [1, 1, 1, 2]);
    }

    #[test]
    fn a_first_change_that_fails_or_panics_is_undone_and_loses_no_deferred_write() {
        let writer = writer();
        writer.deferred().lock().add(DeferredWrite::Seen("hq".parse().unwrap(), None));
        assert!(writer.commit(|sql| add(sql, 1).and(Err::<(), _>(QueryError::Fenced))).is_err());
        let panics = || writer.commit(|sql| add(sql, 2).map(|()| panic!("in a change")));
        assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
        assert_eq!(numbers(&writer), [0; 0]);
        assert!(writer.commit(|sql| sql.has_row("SELECT 1 FROM seen", params![])).unwrap());
    }

    #[test]
    fn a_transaction_that_is_lost_fails_its_whole_batch() {
        let writer = writer();
        writer.deferred().lock().add(DeferredWrite::Seen("hq".parse().unwrap(), None));
        let lose = |sql: Sql| sql.change("ROLLBACK", params![]).and(Err(QueryError::Fenced));
        assert_eq!(batched_with(&writer, lose), (false, false));
        assert!(!writer.deferred().lock().is_empty());
        assert_eq!(numbers(&writer), [0; 0]);
    }
}
