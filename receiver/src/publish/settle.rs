//! Decides each entry's final name, and what happens when it is taken.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use eoj_protocol::signed::{Manifest, Outcome, Signed};
use eoj_protocol::types::{Printable, RelativePath};
use eoj_protocol::wire::{EntryKind, Offer, OnConflict, Refusal, RefusalCode};
use eoj_store::Context;
use eoj_store::fs::Kind;

use super::intent::{Action, Intent, Step};
use crate::error::Failure;
use crate::job::{Assembly, Verified};
use crate::policy::Rule;
use crate::tree::Tree;
use eoj_store::names::{free_number, with_suffix};

pub fn may_overwrite(rule: &Rule, mode: OnConflict) -> bool {
    mode == OnConflict::Overwrite && rule.policy.allow_overwrite
}

/// The outcome for an entry whose name is taken by something different. `None` if it is published all the same.
pub fn conflict(rule: &Rule, mode: OnConflict, new: &EntryKind, old: Kind, path: &Path) -> Option<Outcome> {
    let path = Printable::path(path);
    let (code, why) = match (mode, new, old) {
        (OnConflict::Skip, ..) => return Some(Outcome::Skipped),
        (_, EntryKind::Folder, _) => {
            (RefusalCode::CONFLICT, format!("{path} is {old}, where a folder is needed; move it away"))
        }
        (OnConflict::Rename, ..) => return None,
        (_, _, Kind::Folder | Kind::Pipe | Kind::Socket | Kind::Device) => (
            RefusalCode::CONFLICT,
            format!("{path} is {old}, which eoj never replaces; move it away, or use --on-conflict rename"),
        ),
        _ if may_overwrite(rule, mode) => return None,
        (OnConflict::Overwrite, ..) => (
            RefusalCode::POLICY,
            format!("{path} exists, and the receiver has --no-overwrite for it; use --on-conflict rename"),
        ),
        (OnConflict::Fail, ..) => (
            RefusalCode::CONFLICT,
            format!("{path} exists, with other content; use --on-conflict overwrite, rename or skip"),
        ),
    };
    Some(Outcome::Refused(Refusal::for_good(code, why)))
}

/// Fails if `outcome`, for the entry at `path`, stops the whole job.
pub fn check_all_or_none(offer: &Offer, path: &Path, outcome: &Outcome) -> Result<(), Failure> {
    match outcome {
        Outcome::Refused(refusal) if offer.all_or_none => Err(Failure(refusal.clone())),
        Outcome::Skipped if offer.all_or_none => {
            Err(Failure(Refusal::for_good(RefusalCode::CONFLICT, format!("{} exists", Printable::path(path)))))
        }
        _ => Ok(()),
    }
}

/// `taken` holds the paths that earlier jobs of this batch are about to fill, and gains this job's.
pub fn settle(
    verified: &Verified,
    manifest: Signed<Manifest>,
    taken: &mut HashSet<PathBuf>,
) -> Result<Intent, Failure> {
    let assembly = verified.assembly();
    let (offer, mut tree) = (&assembly.offer, assembly.staging.tree.clone());
    let verdicts = assembly.progress.lock().verdicts.clone();
    let mut steps = Vec::with_capacity(verdicts.len());
    let mut clashes = false;
    for (index, (entry, verdict)) in offer.entries.iter().zip(verdicts).enumerate() {
        let (target, path) = (&assembly.targets[index], || assembly.path_of(index));
        let verdict = match verdict {
            // The job may have waited for its turn since the two were compared.
            Some(Outcome::Unchanged)
                if taken.contains(&path())
                    || !tree.find(&target.path)?.is_some_and(|(_, now)| target.is_still(&now)) =>
            {
                return Err(Failure::interrupted("a file at the receiver changed after it was compared"));
            }
            Some(verdict) => Some(verdict),
            None => match occupant(&mut tree, &target.path, taken) {
                Ok(None) => None,
                Ok(Some(Kind::Folder)) if entry.kind == EntryKind::Folder => None,
                Ok(Some(old)) => {
                    clashes = true;
                    conflict(&assembly.terms.rule, offer.on_conflict, &entry.kind, old, &path())
                }
                Err(error) if error.is_lasting() => Some(Outcome::Refused(Failure::from(error).0)),
                Err(error) => return Err(error.into()),
            },
        };
        let (action, outcome) = match verdict {
            Some(outcome) => (Action::None, check_all_or_none(offer, &path(), &outcome).map(|()| outcome)?),
            None => (action(assembly, index)?, Outcome::Published),
        };
        let is_renamed = outcome.is_delivered() && target.path != entry.path;
        let outcome = if is_renamed { Outcome::Renamed(target.path.name().to_vec().into()) } else { outcome };
        steps.push(Step { path: target.path.clone(), action, outcome });
    }
    if clashes && offer.on_conflict == OnConflict::Rename {
        rename(assembly, &mut tree, &mut steps, taken)?;
    }
    taken.extend(
        steps.iter().filter(|step| matches!(step.action, Action::Move { .. })).map(|step| tree.full_path(&step.path)),
    );
    Ok(Intent {
        partner: assembly.sender.name.clone(),
        job: offer.job,
        place: offer.place,
        folder: offer.folder.clone(),
        landing: assembly.terms.landing.clone(),
        marker: assembly.staging.marker,
        manifest,
        steps,
    })
}

fn occupant(tree: &mut Tree, path: &RelativePath, taken: &HashSet<PathBuf>) -> Result<Option<Kind>, eoj_store::Error> {
    if !taken.is_empty() && taken.contains(&tree.full_path(path)) {
        return Ok(Some(Kind::File));
    }
    Ok(tree.find(path)?.map(|(_, stat)| stat.kind))
}

fn action(assembly: &Assembly, index: usize) -> Result<Action, Failure> {
    let (entry, partial) = (&assembly.offer.entries[index], assembly.targets[index].partial.name);
    if entry.kind == EntryKind::Folder {
        return Ok(Action::MakeFolder {
            mode: assembly.attributes(index).mode.unwrap_or(0o700),
            modified: entry.modified,
        });
    }
    // Once the intent is recorded, a partial that someone has removed would pass for published.
    let staged =
        assembly.staging.folder.stat(&partial.file()).doing("find the partial of", || assembly.path_of(index))?;
    let replace = may_overwrite(&assembly.terms.rule, assembly.offer.on_conflict);
    Ok(Action::Move { partial, replace, has_record: assembly.may_have_record(index), mark: staged.into() })
}

/// Gives one suffix to all the files that the job publishes, so that a set stays a set.
fn rename(assembly: &Assembly, tree: &mut Tree, steps: &mut [Step], taken: &HashSet<PathBuf>) -> Result<(), Failure> {
    let own: HashSet<_> = assembly.targets.iter().map(|target| &target.path).collect();
    let longest = assembly.terms.rule.longest_name();
    let renamed = |step: &Step, number| step.path.parent().join_bytes(&with_suffix(step.path.name(), number, longest));
    let mut moves: Vec<_> = steps.iter_mut().filter(|step| matches!(step.action, Action::Move { .. })).collect();
    let number = free_number(|number| {
        let mut chosen = HashSet::new();
        for step in &moves {
            let path = renamed(step, number)?;
            if own.contains(&path) || occupant(tree, &path, taken)?.is_some() || !chosen.insert(path) {
                return Ok::<_, Failure>(false);
            }
        }
        Ok(true)
    })?;
    let why = "no suffix gives the job's files names that are free and distinct";
    let number = number.ok_or_else(|| Failure(Refusal::for_good(RefusalCode::CONFLICT, why)))?;
    for step in &mut moves {
        step.path = renamed(step, number)?;
        step.outcome = Outcome::Renamed(step.path.name().to_vec().into());
    }
    Ok(())
}
