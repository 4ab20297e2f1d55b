use std::collections::BTreeSet;
use std::sync::Arc;

use eoj_disk::{Context, Folder, if_present, system};
use eoj_protocol::limits::STAGING_FOLDER;
use eoj_protocol::types::{Hash, LedgerId, Printable};

use super::{ForwardLink, Owner, PartialName};
use crate::error::Failure;
use crate::shared::Shared;

/// Removes partials that nothing has touched for as long as they are to be kept, and pins that a crash left behind.
pub fn sweep(shared: &Shared) -> Result<(), Failure> {
    let owner = Arc::new(Owner { job: Hash::default(), is_silent: Box::new(|| false), evict: Default::default() });
    for (path, staging) in shared.root.stagings(&shared.state.ledger)? {
        let (mut names, mut pins) = (BTreeSet::new(), Vec::new());
        let mut sort = |file: &[u8]| {
            names.extend(parse(file));
            pins.extend(ForwardLink::job_of(file).map(|job| (job, file.to_vec())));
        };
        staging.list(&mut sort).context("list", || &path)?;
        for (job, pin) in pins {
            if !shared.state.ledger.read(|tables| tables.follow_ups().may_yet_forward(job))? {
                if_present(staging.remove(&pin)).context("remove a file from", || &path)?;
            }
        }
        for name in names {
            let Ok(_claim) = shared.claims.try_take(vec![name], &owner) else { continue };
            if !has_expired(shared, &*staging, PartialName(name)).context("examine", || &path)? {
                continue;
            }
            // An intent reads a missing partial as published. Asking with the claim in hand leaves no race.
            if !crate::publish::is_pinned(shared, PartialName(name))? {
                PartialName(name).remove(&*staging).context("remove a partial from", || &path)?;
            }
        }
    }
    Ok(())
}

/// Only its own ledger knows whether a partial is half published, so those of a ledger that is lost are left to a person.
pub fn warn_of_other_ledgers(shared: &Shared) -> Result<(), Failure> {
    for (own, _) in shared.root.stagings(&shared.state.ledger)? {
        let Some(common) = own.ancestors().find(|folder| folder.ends_with(STAGING_FOLDER)) else { continue };
        let mut others = vec![common.to_owned()];
        let mut add = |name: &[u8]| {
            let id = str::from_utf8(name).ok().filter(|name| name.parse::<LedgerId>().is_ok());
            others.extend(id.map(|id| common.join(id)));
        };
        shared.root.disk.open(common).and_then(|common| common.list(&mut add)).context("list", || common)?;
        for path in others.into_iter().filter(|path| *path != own) {
            let Ok(other) = shared.root.disk.open(&path) else { continue };
            let mut has_old_partial = false;
            let mut look = |file: &[u8]| {
                has_old_partial |=
                    parse(file).is_some_and(|name| has_expired(shared, &*other, PartialName(name)).unwrap_or(false));
            };
            if other.list(&mut look).is_ok() && has_old_partial {
                shared.warn(format!(
                    "{} has old unfinished files of another state folder; remove them if that state is gone for good",
                    Printable::path(&path)
                ));
            }
        }
    }
    Ok(())
}

fn has_expired(shared: &Shared, staging: &dyn Folder, name: PartialName) -> std::io::Result<bool> {
    // The time of the last change, since a finished partial has its source's time of modification.
    let partial = if_present(staging.stat(&name.file()))?;
    Ok(partial.is_none_or(|stat| system::now().since(stat.changed) >= shared.policies().keep_partials))
}

fn parse(file: &[u8]) -> Option<Hash> {
    let hex = file.strip_suffix(PartialName::RECORD_SUFFIX.as_bytes()).unwrap_or(file);
    blake3::Hash::from_hex(hex).ok().map(|hash| Hash(hash.into()))
}
