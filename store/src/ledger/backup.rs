//! A ledger and its host's key as one file, and back.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use eoj_protocol::types::LedgerId;
use rusqlite::Connection;

use super::{APPLICATION_ID, Ledger, Query, Tables};
use crate::Error;

impl Ledger {
    /// Writes the ledger as it was at one moment into an empty file. Agents may go on committing meanwhile.
    pub(crate) fn back_up(&self, secret_key: &str, to: &Path) -> Result<(), Error> {
        self.read(|tables| tables.0.execute("VACUUM INTO CAST(? AS TEXT)", [to.as_os_str().as_bytes()]))?;
        edit(to, |tables| {
            tables.change("INSERT INTO settings VALUES ('key', ?)", [secret_key])?;
            // Their partials will be gone or another job's by the time that this is restored.
            tables.change("DELETE FROM intents", [])?;
            renew_id(tables)
        })
    }

    /// Whether a backup may take this file's place. An empty one counts, as `mktemp` makes it.
    pub(crate) fn is_backup(path: &Path) -> io::Result<bool> {
        // Where SQLite's header has it.
        const AT: u64 = 68;
        let (metadata, mut id) = (path.metadata()?, [0; 4]);
        if !metadata.is_file() || metadata.len() < AT + 4 {
            return Ok(metadata.is_file() && metadata.len() == 0);
        }
        File::open(path)?.read_exact_at(&mut id, AT)?;
        Ok(u32::from_be_bytes(id) == APPLICATION_ID)
    }

    /// Makes a copy of a backup into a ledger, and returns the key that was in it. `None` if it is no backup.
    pub(crate) fn restore(copy: &Path) -> Result<Option<String>, Error> {
        edit(copy, |tables| {
            if tables.one("PRAGMA application_id", [], |row| row.get(0))? != Some(APPLICATION_ID) {
                return Ok(None);
            }
            renew_id(tables)?;
            tables.one("DELETE FROM settings WHERE name = 'key' RETURNING value", [], |row| row.get(0))
        })
    }
}

/// A copy does not know what was published since it was made. By its new id, senders can tell.
fn renew_id(tables: &Tables) -> Query<()> {
    tables.change("UPDATE settings SET value = ? WHERE name = 'id'", [LedgerId::generate().to_string()]).map(drop)
}

fn edit<T>(path: &Path, change: impl FnOnce(&Tables) -> Query<T>) -> Result<T, Error> {
    let run = || {
        let mut connection = Connection::open(path)?;
        let transaction = connection.transaction()?;
        let value = change(&Tables(&transaction))?;
        transaction.commit().map(|()| value)
    };
    run().map_err(|source| Error::Ledger { path: path.into(), source })
}
