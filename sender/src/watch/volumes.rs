//! Tells a folder that is empty from one whose volume is away.

use std::sync::Arc;

use eoj_agent::State;
use eoj_disk::Context;
use eoj_protocol::types::{Hash, Printable};

use super::rules::Rules;
use crate::{Error, ErrorKind};

/// An operator makes a file of this name to say that a folder has left its volume for good.
const MOVED_FILE: &str = ".eoj-moved";

/// Where a route's folders have been mounted.
pub struct Volumes {
    state: Arc<State>,
    route: Hash,
}

impl Volumes {
    pub fn new(state: Arc<State>, route: Hash) -> Self {
        Self { state, route }
    }

    /// Fails if a folder is missing or its volume is not mounted. Files that are not there prove nothing then.
    pub fn check_present(&self, rules: &Rules) -> Result<(), Error> {
        let State { ledger, disk, .. } = &*self.state;
        let known = ledger.read(|tables| tables.places().volumes(self.route)).map_err(Error::storage)?;
        for folder in rules.roots() {
            let (now, moved) = (disk.mount_point(folder), rules.source(&folder.join(MOVED_FILE)));
            let before = known.iter().find(|known| known.folder == folder).map(|known| &known.mount_point);
            if let Some(before) = before.filter(|before| !now.starts_with(before) && moved.stat().is_err()) {
                let (before, moved) = (Printable::path(before), Printable::path(moved.path()));
                let why =
                    format!("nothing is mounted on {before}; mount it or, if it is gone for good, create {moved}");
                return Err(Error::new(ErrorKind::Temporary, why));
            }
            disk.open(folder).context("watch", || folder).map_err(Error::storage)?;
            if before != Some(&now) {
                ledger.commit(|tables| tables.places().set_volume(self.route, folder, &now)).map_err(Error::storage)?;
                _ = moved.folder().and_then(|folder| folder.remove(moved.name()));
            }
        }
        Ok(())
    }
}
