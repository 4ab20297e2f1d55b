//! Routes that take the same files to several partners. The last to get its receipt removes or moves them.

use std::path::Path;
use std::sync::Arc;

use eoj_agent::State;
use eoj_disk::source::Version;
use eoj_ledger::{Query, Tables};
use eoj_protocol::types::{Hash, PartnerName, RelativePath};
use parking_lot::{Mutex, MutexGuard};

use super::rules::{Rules, route_id};
use crate::Error;

/// For all the routes of one folder.
pub struct Siblings {
    state: Arc<State>,
    finishing: Mutex<()>,
}

impl Siblings {
    pub fn new(state: Arc<State>) -> Self {
        Self { state, finishing: Mutex::new(()) }
    }

    /// Hold it from asking until the receipts are committed, or two routes could each leave a file to the other.
    pub fn lock(&self, rules: &Rules) -> Option<MutexGuard<'_, ()>> {
        (!rules.settings.siblings.is_empty()).then(|| self.finishing.lock())
    }

    /// Whether every other route has a receipt for this version. It blocks.
    pub fn have_signed(&self, rules: &Rules, path: &Path, version: Version) -> Result<bool, Error> {
        for (partner, folder) in &rules.settings.siblings {
            let seen = self.state.ledger.read(|tables| match id_of(tables, rules, partner, folder)? {
                Some(route) => tables.routes().seen_file(route, path),
                None => Ok(None),
            });
            if !seen.map_err(Error::storage)?.is_some_and(|seen| seen.has_receipt && seen.version.looks_like(version)) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// `None` while its partner has yet to pair.
fn id_of(tables: &Tables, rules: &Rules, partner: &str, folder: &Path) -> Query<Option<Hash>> {
    let (Ok(partner), Ok(folder)) =
        (partner.parse::<PartnerName>(), RelativePath::from_typed(folder.as_os_str().as_encoded_bytes()))
    else {
        return Ok(None);
    };
    Ok(tables.partners().identity(&partner)?.map(|identity| route_id(&rules.settings.path, &identity, &folder)))
}
