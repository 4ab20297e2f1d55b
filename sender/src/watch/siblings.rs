//! Routes that take the same files to several partners. The last to get its receipt removes or moves them.

use std::path::Path;
use std::sync::Arc;

use eoj_agent::State;
use eoj_disk::source::Version;
use eoj_protocol::types::Hash;
use parking_lot::{Mutex, MutexGuard};

use super::rules::Rules;
use crate::Error;

/// All the routes of one folder.
pub struct Siblings {
    state: Arc<State>,
    routes: Mutex<Vec<Sibling>>,
    /// Taken before `routes`.
    finishing: Mutex<()>,
}

#[derive(Clone)]
pub enum Sibling {
    Running(Hash, Arc<Rules>),
    /// A reload has taken it out, and it finishes what it has queued.
    Retired(Hash),
    /// It starts once its partner has paired.
    Unpaired(Arc<Rules>),
}

impl Siblings {
    pub fn new(state: Arc<State>) -> Self {
        Self { state, routes: Mutex::default(), finishing: Mutex::new(()) }
    }

    pub fn set(&self, routes: Vec<Sibling>) {
        *self.routes.lock() = routes;
    }

    /// Hold it from asking until the receipts are committed, or two routes could each leave a file to the other.
    pub fn lock(&self) -> Option<MutexGuard<'_, ()>> {
        let has_several = self.routes.lock().len() > 1;
        has_several.then(|| self.finishing.lock())
    }

    /// Whether a route other than `own` has queued this version or is going to, and has no receipt for it. It blocks.
    pub fn still_need(&self, own: Hash, rules: &Rules, path: &Path, version: Version) -> Result<bool, Error> {
        let routes = self.routes.lock().clone();
        for sibling in routes {
            let (route, will_queue) = match sibling {
                Sibling::Running(route, _) | Sibling::Retired(route) if route == own => continue,
                Sibling::Running(route, other) => (route, other.takes_same_files(rules)),
                Sibling::Retired(route) => (route, false),
                Sibling::Unpaired(other) if other.takes_same_files(rules) => return Ok(true),
                Sibling::Unpaired(_) => continue,
            };
            let seen = self.state.ledger.read(|tables| tables.routes().seen_file(route, path));
            let seen = seen.map_err(Error::storage)?.filter(|seen| seen.version.looks_like(version));
            if seen.map_or(will_queue, |seen| !seen.has_receipt) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
