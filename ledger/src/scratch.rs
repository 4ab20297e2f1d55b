//! Ordered maps that may outgrow memory. They spill into a file that is never flushed, and never read by a later run.

use std::cell::Cell;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use eoj_disk::{Context, Error, explain, if_present};
use rusqlite::Connection;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::params::params;
use crate::record::encode;
use crate::sql::{Query, Row, Sql, record};

const CACHE_OF_TEMPORARY: usize = 2 << 20;
/// An iterator reads ahead by this much.
const PAGE_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Scratch(Rc<Database>);

struct Database {
    /// Before the file, which is removed once this has closed.
    connection: Connection,
    file: Option<RemovedOnDrop>,
    has_failed: Cell<bool>,
}

struct RemovedOnDrop(PathBuf);

pub struct ScratchMap<V> {
    scratch: Scratch,
    statements: Rc<Statements>,
    value: PhantomData<V>,
}

struct Statements {
    get: String,
    insert: String,
    remove: String,
    clear: String,
    from: String,
    before: String,
    key_after: String,
}

/// The map may be changed meanwhile. A change ahead of the iterator may or may not be seen.
pub struct Entries<V> {
    map: ScratchMap<V>,
    prefix: Vec<u8>,
    /// `None` once there is no more than `page`.
    next_key: Option<Vec<u8>>,
    page: VecDeque<(Vec<u8>, V)>,
}

impl Scratch {
    /// The caller keeps other processes from the path.
    pub fn create(path: &Path, cache_bytes: usize) -> Result<Self, Error> {
        if_present(std::fs::remove_file(path)).context("remove", || path)?;
        Self::open(Some(RemovedOnDrop(path.into())), cache_bytes)
    }

    /// It spills into a file with no name, in the system's folder for temporary ones.
    pub fn temporary() -> Result<Self, Error> {
        Self::open(None, CACHE_OF_TEMPORARY)
    }

    fn open(file: Option<RemovedOnDrop>, cache_bytes: usize) -> Result<Self, Error> {
        let path = file.as_ref().map_or(Path::new(""), |file| &file.0);
        let connection =
            Connection::open(eoj_disk::paths::for_library(path)).map_err(|error| failure(file.as_ref(), &error))?;
        connection.set_prepared_statement_cache_capacity(64);
        let scratch = Self(Rc::new(Database { connection, file, has_failed: Cell::new(false) }));
        // In a transaction that never ends, only pages that the cache cannot hold are written.
        let cache_kib = cache_bytes >> 10;
        let settings =
            format!("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -{cache_kib}; BEGIN");
        scratch.run(|_| Ok(scratch.0.connection.execute_batch(&settings)?))?;
        Ok(scratch)
    }

    /// An empty map, which replaces any earlier one of that name. To compare a key, it reads that key's value too.
    pub fn map<V: Serialize + DeserializeOwned>(&self, name: &'static str) -> Result<ScratchMap<V>, Error> {
        self.create_map(name, "WITHOUT ROWID")
    }

    /// The same, for values that may have many KiB. It keeps them apart from the keys, which costs a second step.
    pub fn map_of_large_values<V: Serialize + DeserializeOwned>(
        &self,
        name: &'static str,
    ) -> Result<ScratchMap<V>, Error> {
        self.create_map(name, "")
    }

    fn create_map<V: Serialize + DeserializeOwned>(&self, name: &str, options: &str) -> Result<ScratchMap<V>, Error> {
        let create = format!("CREATE TABLE IF NOT EXISTS {name} (key BLOB PRIMARY KEY, value BLOB) {options}");
        self.run(|sql| sql.change(&create, params![]))?;
        let statements = Statements {
            get: format!("SELECT value FROM {name} WHERE key = ?"),
            insert: format!("REPLACE INTO {name} VALUES (?, ?)"),
            remove: format!("DELETE FROM {name} WHERE key = ?"),
            clear: format!("DELETE FROM {name}"),
            from: format!("SELECT key, value FROM {name} WHERE key >= ? ORDER BY key"),
            before: format!("SELECT key, value FROM {name} WHERE key < ? ORDER BY key DESC"),
            key_after: format!("SELECT key FROM {name} WHERE key > ? ORDER BY key"),
        };
        let map = ScratchMap { scratch: self.clone(), statements: Rc::new(statements), value: PhantomData };
        map.clear()?;
        Ok(map)
    }

    /// It has no journal, so after an error none of its maps can be trusted.
    pub fn has_failed(&self) -> bool {
        self.0.has_failed.get()
    }

    fn run<T>(&self, query: impl FnOnce(Sql) -> Query<T>) -> Result<T, Error> {
        query(Sql::Sqlite(&self.0.connection)).map_err(|error| {
            self.0.has_failed.set(true);
            failure(self.0.file.as_ref(), &error)
        })
    }
}

impl Drop for RemovedOnDrop {
    fn drop(&mut self) {
        if let Err(why) = std::fs::remove_file(&self.0) {
            tracing::debug!("cannot remove {}: {}", self.0.display(), explain(&why));
        }
    }
}

impl<V: Serialize + DeserializeOwned> ScratchMap<V> {
    pub fn get(&self, key: &[u8]) -> Result<Option<V>, Error> {
        self.scratch.run(|sql| sql.one(&self.statements.get, params![key], |row| record(row, 0)))
    }

    pub fn insert(&self, key: &[u8], value: &V) -> Result<(), Error> {
        self.scratch.run(|sql| sql.change(&self.statements.insert, params![key, encode(value)])).map(drop)
    }

    pub fn remove(&self, key: &[u8]) -> Result<(), Error> {
        self.scratch.run(|sql| sql.change(&self.statements.remove, params![key])).map(drop)
    }

    pub fn clear(&self) -> Result<(), Error> {
        self.scratch.run(|sql| sql.change(&self.statements.clear, params![])).map(drop)
    }

    /// The value whose key starts with the most of `key`, and how many bytes that is.
    pub fn nearest(&self, key: &[u8]) -> Result<Option<(usize, V)>, Error> {
        let read = |row: &Row| {
            let shared = row.get::<_, Vec<u8>>(0)?.iter().zip(key).take_while(|(a, b)| a == b).count();
            Ok((shared, record(row, 1)?))
        };
        let first = |statement| self.scratch.run(|sql| sql.one(statement, params![key], read));
        let neighbours = [first(&self.statements.before)?, first(&self.statements.from)?];
        Ok(neighbours.into_iter().flatten().max_by_key(|(shared, _)| *shared))
    }

    /// For going through the keys without reading the values.
    pub fn key_after(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.scratch.run(|sql| sql.one(&self.statements.key_after, params![key], |row| row.get(0)))
    }

    /// In the order of their keys.
    pub fn entries(&self) -> Entries<V> {
        self.entries_with_prefix(&[])
    }

    pub fn entries_with_prefix(&self, prefix: &[u8]) -> Entries<V> {
        let map = Self { scratch: self.scratch.clone(), statements: self.statements.clone(), value: PhantomData };
        Entries { map, prefix: prefix.into(), next_key: Some(prefix.into()), page: VecDeque::new() }
    }
}

impl<V: DeserializeOwned> Iterator for Entries<V> {
    type Item = Result<(Vec<u8>, V), Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.page.is_empty()
            && let Some(from) = self.next_key.take()
            && let Err(error) = self.read_page(&from)
        {
            return Some(Err(error));
        }
        self.page.pop_front().map(Ok)
    }
}

impl<V: DeserializeOwned> Entries<V> {
    fn read_page(&mut self, from: &[u8]) -> Result<(), Error> {
        let mut bytes = 0;
        let visit = |row: &Row| {
            let key: Vec<u8> = row.get(0)?;
            if !key.starts_with(&self.prefix) {
                return Ok(ControlFlow::Break(()));
            }
            if bytes >= PAGE_BYTES {
                self.next_key = Some(key);
                return Ok(ControlFlow::Break(()));
            }
            bytes += key.len() + row.bytes(1)?.len();
            self.page.push_back((key, record(row, 1)?));
            Ok(ControlFlow::Continue(()))
        };
        self.map.scratch.run(|sql| sql.each(&self.map.statements.from, params![from], visit))
    }
}

fn failure(file: Option<&RemovedOnDrop>, error: &dyn std::error::Error) -> Error {
    let path = file.map_or(Path::new("a temporary file"), |file| &file.0);
    Error::Io { action: "use", path: path.into(), source: std::io::Error::other(error.to_string()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_larger_than_its_cache_keeps_its_order_and_leaves_no_file() {
        let temp = tempfile::tempdir().unwrap();
        let path = temp.path().join("scratch");
        std::fs::write(&path, "left by a crash").unwrap();
        let map = Scratch::create(&path, 128 << 10).unwrap().map::<String>("numbers").unwrap();
        for number in (0..20_000u32).map(|n| n * 7919 % 20_000) {
            map.insert(&number.to_be_bytes(), &format!("{number:200}")).unwrap();
        }
        assert!(path.metadata().unwrap().len() > 1 << 20);
        assert_eq!(map.entries_with_prefix(&[0, 0, 1]).count(), 256);
        assert_eq!(map.key_after(&[]).unwrap(), Some(vec![0, 0, 0, 0]));
        assert_eq!(map.key_after(&[0, 0, 0, 255]).unwrap(), Some(vec![0, 0, 1, 0]));
        assert_eq!(map.key_after(&19_999u32.to_be_bytes()).unwrap(), None);
        for (entry, number) in map.entries().zip(0u32..) {
            let (key, value) = entry.unwrap();
            assert_eq!((&key[..], value), (&number.to_be_bytes()[..], format!("{number:200}")));
            map.remove(&key).unwrap();
        }
        assert_eq!(map.entries().count(), 0);
        drop(map);
        assert!(!path.exists());
    }
}
