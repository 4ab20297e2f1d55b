//! Checks the entries that only a sync offers: deletions, those that are archived, and files that may have been renamed.

use eoj_disk::{Context, Error, Kind, Stat, Subject};
use eoj_protocol::types::{Printable, RelativePath};
use eoj_protocol::wire::{EntryKind, Refusal, RefusalCode};

use super::compare::has_time;
use super::plan::JobPlan;
use super::reach::{Reach, version_tag};

/// Gives the entry's target the file that it is to be copied from or linked to, if any.
pub fn check_reference(plan: &JobPlan, reach: &mut Reach, index: usize) -> Result<Option<Refusal>, Error> {
    let (entry, target) = (&plan.offer.entries[index], &plan.targets[index]);
    let refuse = |code, why: &str| {
        Ok(Some(Refusal::permanent(code, format!("{} {why}", Printable::path(&plan.path_of(index))))))
    };
    if entry.archive.is_some() && reach.is_closed_at(&entry.path, entry.kind == EntryKind::Folder)? {
        return refuse(RefusalCode::POLICY, "is eoj's own, or is in another partner's or policy's folder");
    }
    match (&entry.kind, &entry.old_path) {
        (&EntryKind::Deletion { is_folder, version }, _) => match reach.find(&entry.path)? {
            Some((_, stat))
                if version_tag(&plan.staging, &stat) == version && (stat.kind == Kind::Folder) == is_folder =>
            {
                Ok(None)
            }
            // The answer is the same for what is gone and what is out of reach, so that it tells nothing of that.
            _ => refuse(RefusalCode::CONFLICT, CHANGED),
        },
        (EntryKind::HardLink { to, size }, _) => match find_linked(plan, reach, index, to, *size)? {
            Some(stat) => {
                _ = target.other_file.set((to.clone(), stat));
                Ok(None)
            }
            None => {
                refuse(RefusalCode::CONFLICT, &format!("is a hard link to {to}, which is not there as it was sent"))
            }
        },
        (EntryKind::File { .. }, Some(old_path)) => {
            if let Ok(Some((_, stat @ Stat { kind: Kind::File, .. }))) = reach.find(old_path) {
                _ = target.other_file.set((old_path.clone(), stat));
            }
            Ok(None)
        }
        _ => Ok(None),
    }
}

pub const CHANGED: &str = "is not as it was listed, and was not deleted; run the sync again";

/// A name is added only to a file that has all that the entry says of it.
fn find_linked(
    plan: &JobPlan,
    reach: &mut Reach,
    index: usize,
    to: &RelativePath,
    size: u64,
) -> Result<Option<Stat>, Error> {
    let (Some((folder, stat)), Some(exact)) = (reach.find(to)?, &plan.targets[index].exact) else { return Ok(None) };
    let is_as_sent = stat.kind == Kind::File
        && stat.size == size
        && has_time(&plan.offer.entries[index], &stat, plan.staging.info.is_posix)
        && exact.are_on(Subject::Named(&*folder, to.name()), &stat).context("examine", || plan.path_of(index))?;
    Ok(is_as_sent.then_some(stat))
}
