//! The versions that a route has queued or sent, of the files that are still in its folders.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use eoj_agent::State;
use eoj_disk::source::Version;
use eoj_ledger::{Query, SeenFile, Tables};
use eoj_protocol::types::Hash;

use crate::Error;

#[derive(Clone)]
pub struct SeenFiles {
    state: Arc<State>,
    route: Hash,
}

/// It is made only if the record is still that of the `old` version.
pub struct SeenUpdate {
    pub path: PathBuf,
    pub old: Version,
    pub new: Option<SeenFile>,
}

impl SeenFiles {
    pub fn new(state: Arc<State>, route: Hash) -> Self {
        Self { state, route }
    }

    pub fn get(&self, path: &Path) -> Result<Option<SeenFile>, Error> {
        self.read(|tables| tables.routes().seen_file(self.route, path))
    }

    pub fn get_all<'a>(&self, paths: impl Iterator<Item = &'a Path>) -> Result<Vec<Option<SeenFile>>, Error> {
        self.read(|tables| paths.map(|path| tables.routes().seen_file(self.route, path)).collect())
    }

    pub fn count(&self) -> Result<u64, Error> {
        self.read(|tables| tables.routes().count_seen_files(self.route))
    }

    pub fn page_after(&self, path: &Path) -> Result<Vec<(PathBuf, SeenFile)>, Error> {
        self.read(|tables| tables.routes().seen_files_after(self.route, path))
    }

    pub fn set(&self, tables: &Tables, path: &Path, seen: SeenFile) -> Query<()> {
        tables.routes().set_seen_file(self.route, path, Some(seen))
    }

    pub fn update(&self, tables: &Tables, SeenUpdate { path, old, new }: &SeenUpdate) -> Query<()> {
        let routes = tables.routes();
        if routes.seen_file(self.route, path)?.is_some_and(|seen| seen.version.looks_like(*old)) {
            routes.set_seen_file(self.route, path, *new)?;
        }
        Ok(())
    }

    fn read<T>(&self, query: impl FnOnce(&Tables) -> Query<T>) -> Result<T, Error> {
        self.state.ledger.read(query).map_err(Error::storage)
    }
}
