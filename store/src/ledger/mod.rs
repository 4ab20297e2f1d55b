//! A host's record of partners, jobs and receipts, in SQLite.
//!
//! Every change goes through [`Ledger::commit`], and is on disk when that returns. All calls block.

mod backup;
mod chunk_jobs;
mod events;
mod jobs;
mod lines;
mod listings;
mod outbox;
mod partners;
mod record;
mod requests;
mod riders;
mod routes;
mod upgrade;

use std::ffi::OsString;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use eoj_protocol::types::{Invalid, LedgerId};
pub use events::{Note, NoteKind, Selection};
pub use jobs::{Peer, Proof, Role, StoredPlace, Volume};
pub use lines::{InLine, Line};
pub use listings::{JobKey, Label, Listing};
pub use outbox::{Placed, Scope, Step, Task};
use parking_lot::Mutex;
pub use partners::{Identity, Partner, PartnerError};
pub use requests::Request;
pub use routes::{Queued, Stage, Taken};
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Params, Row, TransactionBehavior};
use serde::de::DeserializeOwned;

use self::riders::Riders;
use crate::fs::if_present;
use crate::{Context, Error};

/// In the file's header. Each released format has an upgrade straight to this one.
const FORMAT: u32 = 2;
/// "eoj" and a zero, in the file's header.
const APPLICATION_ID: u32 = 0x656f_6a00;

pub struct Ledger {
    path: PathBuf,
    id: LedgerId,
    staging_id: LedgerId,
    /// The database and its log, each with the inode that it had when it was opened.
    files: Vec<(PathBuf, u64)>,
    connection: Mutex<Connection>,
    riders: Mutex<Riders>,
    fault: Mutex<Option<Fault>>,
}

/// For tests: called before and after each commit, which fails if it does.
pub type Fault = Arc<dyn Fn() -> std::io::Result<()> + Send + Sync>;

/// The tables, inside a transaction or a read.
pub struct Tables<'a>(&'a Connection);

pub type Query<T> = rusqlite::Result<T>;

impl Ledger {
    /// The caller keeps other processes from opening it at the same moment.
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        if !path.exists() {
            // SQLite would make it readable by all, and its side files take their mode from it.
            std::fs::File::options().write(true).create_new(true).mode(0o600).open(path).doing("create", || path)?;
        }
        let failed = |source| Error::Ledger { path: path.into(), source };
        let (mut connection, format) = connect(path).map_err(failed)?;
        if format > FORMAT {
            let why =
                format!("a newer eoj wrote this ledger (format {format}; this one reads up to {FORMAT}); upgrade eoj");
            return Err(Error::Unusable { path: path.into(), why });
        }
        if format == 1 {
            drop(connection);
            upgrade::from_v1(path)?;
            (connection, _) = connect(path).map_err(failed)?;
        }
        if !use_log(&connection).map_err(failed)? {
            let why = "SQLite cannot keep its log on that volume; give --state a folder on a local disk".into();
            return Err(Error::Unusable { path: path.into(), why });
        }
        if format == 0 {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(failed)?;
            create_tables(&transaction).and_then(|()| transaction.commit()).map_err(failed)?;
        }
        let setting = |name| {
            let read = |row: &Row| checked(row.get::<_, String>(0)?.parse());
            connection.query_row("SELECT value FROM settings WHERE name = ?", [name], read).map_err(failed)
        };
        let (id, staging_id) = (setting("id")?, setting("staging")?);
        // SQLite keeps the log beside the file that a link leads to.
        let mut log = path.canonicalize().doing("examine", || path)?.into_os_string();
        log.push("-wal");
        let mut files = Vec::new();
        for file in [path.to_owned(), log.into()] {
            let inode = file.metadata().doing("examine", || &file)?.ino();
            files.push((file, inode));
        }
        Ok(Self {
            path: path.into(),
            id,
            staging_id,
            files,
            connection: connection.into(),
            riders: Mutex::default(),
            fault: Mutex::default(),
        })
    }

    pub fn id(&self) -> LedgerId {
        self.id
    }

    /// Names its staging folders. Unlike its id, this outlasts a backup.
    pub fn staging_id(&self) -> LedgerId {
        self.staging_id
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn read<T>(&self, query: impl FnOnce(&Tables) -> Query<T>) -> Result<T, Error> {
        query(&Tables(&self.connection.lock())).map_err(|source| self.failed(source))
    }

    /// Makes all of `change` or none of it. After an error it may be either.
    pub fn commit<T>(&self, change: impl FnOnce(&Tables) -> Query<T>) -> Result<T, Error> {
        let fault = self.fault.lock().clone();
        let inject = || fault.as_ref().map_or(Ok(()), |fault| fault()).doing("write the ledger", || &self.path);
        let mut connection = self.connection.lock();
        inject()?;
        self.check_in_place()?;
        let riders = std::mem::take(&mut *self.riders.lock());
        let commit = || {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let value = riders.write(&Tables(&transaction)).and_then(|()| change(&Tables(&transaction)))?;
            transaction.commit().map(|()| value)
        };
        // The lines about a full disk are wanted most of all.
        let value =
            { commit }().inspect_err(|_| self.riders.lock().put_back(riders)).map_err(|source| self.failed(source))?;
        self.check_in_place()?;
        inject().map(|()| value)
    }

    /// SQLite goes on writing to files that have been removed or replaced, and all of that is lost with the process.
    pub fn check_in_place(&self) -> Result<(), Error> {
        for (path, inode) in &self.files {
            let now = if_present(path.metadata()).doing("examine", || path)?;
            if now.is_none_or(|now| now.ino() != *inode) {
                let why = "it was removed or replaced while eoj was using it, so nothing more can be recorded; \
                           restore a backup with `eoj restore-state`, or pair again, and then restart";
                return Err(Error::Unusable { path: path.clone(), why: why.into() });
            }
        }
        Ok(())
    }

    pub fn inject(&self, fault: Fault) {
        *self.fault.lock() = Some(fault);
    }

    fn failed(&self, source: rusqlite::Error) -> Error {
        Error::Ledger { path: self.path.clone(), source }
    }
}

/// Gives the ledger's format too, which is 0 for a new one.
fn connect(path: &Path) -> Query<(Connection, u32)> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(30))?;
    // The default of 16 is fewer than one job uses.
    connection.set_prepared_statement_cache_capacity(64);
    let format = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    Ok((connection, format))
}

/// `false` if the volume cannot have a write-ahead log, which SQLite takes for no error.
fn use_log(connection: &Connection) -> Query<bool> {
    connection.pragma_update(None, "synchronous", "FULL")?;
    let mode: String = connection.pragma_update_and_check(None, "journal_mode", "WAL", |row| row.get(0))?;
    Ok(mode == "wal")
}

fn create_tables(connection: &Connection) -> Query<()> {
    connection.execute_batch(include_str!("schema.sql"))?;
    connection.execute("INSERT OR IGNORE INTO settings VALUES ('id', ?)", [LedgerId::generate().to_string()])?;
    connection.execute("INSERT OR IGNORE INTO settings SELECT 'staging', value FROM settings WHERE name = 'id'", [])?;
    connection.pragma_update(None, "application_id", APPLICATION_ID)?;
    connection.pragma_update(None, "user_version", FORMAT)
}

impl Tables<'_> {
    /// Where a receiver on this state last listened, so that an invite can name the right port.
    pub fn last_listen_address(&self) -> Query<Option<std::net::SocketAddr>> {
        self.one("SELECT value FROM settings WHERE name = 'listen'", [], |row| {
            checked(row.get::<_, String>(0)?.parse())
        })
    }

    pub fn set_listen_address(&self, address: std::net::SocketAddr) -> Query<()> {
        self.change("REPLACE INTO settings VALUES ('listen', ?)", [address.to_string()]).map(drop)
    }

    fn change(&self, sql: &str, params: impl Params) -> Query<usize> {
        self.0.prepare_cached(sql)?.execute(params)
    }

    fn one<T>(&self, sql: &str, params: impl Params, read: impl FnOnce(&Row) -> Query<T>) -> Query<Option<T>> {
        self.0.prepare_cached(sql)?.query_row(params, read).optional()
    }

    fn all<T>(&self, sql: &str, params: impl Params, read: impl FnMut(&Row) -> Query<T>) -> Query<Vec<T>> {
        self.0.prepare_cached(sql)?.query_map(params, read)?.collect()
    }

    fn each(&self, sql: &str, params: impl Params, mut visit: impl FnMut(&Row) -> Query<ControlFlow<()>>) -> Query<()> {
        let mut statement = self.0.prepare_cached(sql)?;
        let mut rows = statement.query(params)?;
        while rows.next()?.map(&mut visit).transpose()?.is_some_and(|flow| flow.is_continue()) {}
        Ok(())
    }
}

fn record<T: DeserializeOwned>(row: &Row, column: usize) -> Query<T> {
    checked(record::decode(checked(row.get_ref(column)?.as_blob())?))
}

fn parsed<T: FromStr<Err = Invalid>>(row: &Row, column: &str) -> Query<T> {
    checked(row.get::<_, String>(column)?.parse())
}

fn path(row: &Row, column: usize) -> Query<PathBuf> {
    row.get(column).map(|bytes| OsString::from_vec(bytes).into())
}

/// A stored value that no longer parses is a damaged ledger.
fn checked<T, E: std::error::Error + Send + Sync + 'static>(parsed: Result<T, E>) -> Query<T> {
    parsed.map_err(|why| rusqlite::Error::FromSqlConversionFailure(0, Type::Blob, Box::new(why)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commits_are_flushed_and_the_id_lasts() {
        let temp = tempfile::tempdir().unwrap();
        let path = temp.path().join("ledger.db");
        let id = Ledger::open(&path).unwrap().id();
        let ledger = Ledger::open(&path).unwrap();
        assert_eq!(ledger.id(), id);
        let synchronous = ledger.read(|tables| tables.one("PRAGMA synchronous", [], |row| row.get(0))).unwrap();
        assert_eq!(synchronous, Some(2), "FULL");
    }

    #[test]
    fn an_upgraded_ledger_has_the_tables_of_a_new_one() {
        let temp = tempfile::tempdir().unwrap();
        let (old, new) = (temp.path().join("old"), temp.path().join("new"));
        std::fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/samples/1/hq/ledger.db"), &old).unwrap();
        let describe = |path: &Path| {
            let sql = "SELECT name, coalesce(sql, '') FROM sqlite_schema ORDER BY name";
            let rows = Ledger::open(path).unwrap().read(|tables| tables.all(sql, [], |row| row.try_into()));
            let words = |sql: &str| sql.replace("IF NOT EXISTS", "").split_whitespace().collect::<String>();
            rows.unwrap().into_iter().map(|(name, sql): (String, String)| (name, words(&sql))).collect::<Vec<_>>()
        };
        let (upgraded, fresh) = (describe(&old), describe(&new));
        assert_eq!(upgraded.len(), fresh.len());
        upgraded.iter().zip(&fresh).for_each(|(upgraded, fresh)| assert_eq!(upgraded, fresh));
    }

    #[test]
    fn a_newer_format_is_refused_and_left_alone() {
        let temp = tempfile::tempdir().unwrap();
        let path = temp.path().join("ledger.db");
        Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
        let before = std::fs::read(&path).unwrap();
        assert!(Ledger::open(&path).err().unwrap().to_string().contains("upgrade eoj"));
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }
}
