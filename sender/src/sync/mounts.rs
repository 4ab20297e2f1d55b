//! A folder whose volume is not mounted looks like one that has been emptied. So a sync that deletes remembers where
//! its sources had volumes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use eoj_agent::State;
use eoj_disk::Error;
use eoj_protocol::types::{Hash, Printable};

pub struct Mounts<'a> {
    state: &'a State,
    owner: Hash,
    /// Each folder's mount point, as the ledger has it.
    recorded: BTreeMap<PathBuf, PathBuf>,
    /// The same, for those that this run has seen first.
    found: BTreeMap<PathBuf, PathBuf>,
}

impl<'a> Mounts<'a> {
    /// `command` is the same for every run of the sync.
    pub fn load(state: &'a State, command: Hash) -> Result<Self, Error> {
        let owner = Hash::of_parts("eoj mirror", [&command.0[..]]);
        let records = state.ledger.read(|tables| tables.places().volumes(owner))?;
        let recorded = records.into_iter().map(|record| (record.folder, record.mount_point)).collect();
        Ok(Self { state, owner, recorded, found: BTreeMap::new() })
    }

    /// For a source, and for a folder that is on another volume than the one above it.
    pub fn note(&mut self, folder: &Path) {
        let Ok(folder) = self.state.disk.resolve(&Path::new(".").join(folder)) else { return };
        let mount_point = self.state.disk.mount_point(&folder);
        if mount_point.parent().is_some() && !self.recorded.contains_key(&folder) {
            self.found.insert(folder, mount_point);
        }
    }

    /// The error names one that has gone.
    pub fn check(&self) -> Result<(), String> {
        match self.missing().next() {
            Some((_, mount_point)) => Err(format!("nothing is mounted on {} any more", Printable::path(mount_point))),
            None => Ok(()),
        }
    }

    /// With `forgets_missing`, those that have gone are no longer waited for.
    pub fn save(&self, forgets_missing: bool) -> Result<(), Error> {
        let missing = self.missing().filter(|_| forgets_missing);
        let mut records = self.found.clone();
        records.extend(missing.map(|(folder, _)| (folder.clone(), self.state.disk.mount_point(folder))));
        if records.is_empty() {
            return Ok(());
        }
        self.state.ledger.commit(|tables| {
            records
                .iter()
                .try_for_each(|(folder, mount_point)| tables.places().set_volume(self.owner, folder, mount_point))
        })
    }

    fn missing(&self) -> impl Iterator<Item = (&PathBuf, &PathBuf)> {
        let all = self.recorded.iter().chain(&self.found);
        all.filter(|(folder, mount_point)| !self.state.disk.mount_point(folder).starts_with(mount_point))
    }
}
