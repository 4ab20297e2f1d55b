//! Decides each entry's final name, and what happens when it is taken.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use eoj_disk::names::{free_number, with_suffix};
use eoj_disk::{Context, Kind};
use eoj_protocol::signed::{Manifest, Outcome, Signed};
use eoj_protocol::types::{Printable, RelativePath};
use eoj_protocol::wire::{EntryKind, Offer, OnConflict, Refusal, RefusalCode};

use super::intent::{Action, EntryPlan, Intent};
use crate::error::Failure;
use crate::job::{Assembly, Verified};
use crate::policy::Rule;
use crate::spelling::Spellings;
use crate::tree::Tree;

pub fn may_overwrite(rule: &Rule, mode: OnConflict) -> bool {
    mode == OnConflict::Overwrite && rule.policy.allow_overwrite
}

/// What has an entry's name, or is about to.
#[derive(Debug, Clone, Copy)]
pub struct Occupant {
    pub kind: Kind,
    /// It is spelled otherwise, and the volume does not tell the two apart. So it is not the file that was meant.
    pub is_alias: bool,
}

/// The outcome for an entry whose name is taken by something different. `None` if it is published all the same.
pub fn conflict(rule: &Rule, mode: OnConflict, new: &EntryKind, old: Occupant, path: &Path) -> Option<Outcome> {
    let (path, Occupant { kind: old, is_alias }) = (Printable::path(path), old);
    let (code, why) = match (mode, new, old) {
        (OnConflict::Skip, ..) => return Some(Outcome::Skipped),
        (_, EntryKind::Folder, _) => {
            (RefusalCode::CONFLICT, format!("{path} is {old}, where a folder is needed; move it away"))
        }
        (OnConflict::Rename, ..) => return None,
        _ if is_alias => (
            RefusalCode::CONFLICT,
            format!(
                "{path} is taken by a name that differs only in case or Unicode form, which its volume does not tell \
                 apart; rename one, or use --on-conflict rename"
            ),
        ),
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
    Some(Outcome::Refused(Refusal::permanent(code, why)))
}

/// Fails if `outcome`, for the entry at `path`, stops the whole job.
pub fn check_all_or_none(offer: &Offer, path: &Path, outcome: &Outcome) -> Result<(), Failure> {
    match outcome {
        Outcome::Refused(refusal) if offer.all_or_none => Err(Failure(refusal.clone())),
        Outcome::Skipped if offer.all_or_none => {
            Err(Failure(Refusal::permanent(RefusalCode::CONFLICT, format!("{} exists", Printable::path(path)))))
        }
        _ => Ok(()),
    }
}

/// The full paths that earlier jobs of a batch are about to fill, by the key that their volume knows them under.
pub type Taken = HashMap<Vec<u8>, PathBuf>;

pub struct Settled {
    pub intent: Intent,
    /// The full paths of folders that it will make on the way, and that a later entry may still describe.
    pub unfinished_folders: Vec<PathBuf>,
}

/// `taken` gains this job's paths.
pub fn settle(verified: &Verified, manifest: Signed<Manifest>, taken: &mut Taken) -> Result<Settled, Failure> {
    let assembly = verified.assembly();
    let (offer, tree) = (&assembly.offer, &assembly.staging.tree);
    let mut names = Names { assembly, tree: tree.clone(), spellings: assembly.spellings(), taken };
    let outcomes = assembly.progress.lock().outcomes.clone();
    let (mut steps, mut clashing) = (Vec::with_capacity(outcomes.len()), HashSet::new());
    for (index, verdict) in outcomes.into_iter().enumerate() {
        let (step, clashes) = names.step(index, verdict)?;
        check_all_or_none(offer, &assembly.path_of(index), &step.outcome)?;
        steps.push(step);
        clashing.extend(clashes.then_some(index));
    }
    if !clashing.is_empty() && offer.on_conflict == OnConflict::Rename {
        let mut own = (0..steps.len()).map(|index| names.key(index, &steps[index].path)).collect();
        for set in assembly.sets().into_iter().filter(|set| set.iter().any(|index| clashing.contains(index))) {
            names.rename(&set, &mut steps, &mut own)?;
        }
    }
    for (step, entry) in steps.iter_mut().zip(&offer.entries) {
        if step.outcome.is_delivered() && step.path != entry.path {
            step.outcome = Outcome::Renamed(step.path.name().to_vec().into());
        }
    }
    let unfinished_folders = names.unfinished_folders(&steps)?;
    for (index, step) in steps.iter().enumerate().filter(|(_, step)| matches!(step.action, Action::Move { .. })) {
        let key = names.key(index, &step.path);
        names.taken.insert(key, tree.full_path(&step.path));
    }
    let intent = Intent {
        partner: assembly.sender.name.clone(),
        job: offer.job,
        sequence: offer.sequence.map(Into::into),
        folder: offer.folder.clone(),
        landing: assembly.terms.landing.clone(),
        marker: assembly.staging.marker,
        manifest,
        steps,
        is_all_or_none: offer.all_or_none,
        may_replace: may_overwrite(&assembly.terms.rule, offer.on_conflict),
    };
    Ok(Settled { intent, unfinished_folders })
}

/// The names at a job's destination, as they will be when its turn comes.
struct Names<'a> {
    assembly: &'a Assembly,
    tree: Tree,
    spellings: Spellings,
    taken: &'a mut Taken,
}

impl Names<'_> {
    /// With whether its name is taken.
    fn step(&mut self, index: usize, verdict: Option<Outcome>) -> Result<(EntryPlan, bool), Failure> {
        let assembly = self.assembly;
        let (entry, target, path) =
            (&assembly.offer.entries[index], &assembly.targets[index], assembly.targets[index].path());
        let step = |action, outcome| EntryPlan { path: path.clone(), action, outcome, kept: None };
        match verdict {
            Some(Outcome::Unchanged) => {
                // The job may have waited for its turn since the two were compared.
                let now = self.tree.find(&path)?.map(|(_, now)| now).filter(|now| target.is_still(now));
                let Some(now) = now.filter(|_| !self.taken.contains_key(&self.key(index, &path))) else {
                    return Err(Failure::interrupted("a file at the receiver changed after it was compared"));
                };
                return Ok((EntryPlan { kept: Some(now.into()), ..step(Action::None, Outcome::Unchanged) }, false));
            }
            Some(outcome) => return Ok((step(Action::None, outcome), false)),
            None => {}
        }
        let occupant = match self.occupant(index, &path) {
            Err(error) if error.is_permanent() => {
                return Ok((step(Action::None, Outcome::Refused(Failure::from(error).0)), false));
            }
            found => found?.or(target.is_duplicate.then_some(Occupant { kind: Kind::File, is_alias: true })),
        };
        if entry.kind == EntryKind::Folder && occupant.is_none_or(|old| old.kind == Kind::Folder) {
            return Ok((step(self.folder_action(index, occupant.is_some())?, Outcome::Published), false));
        }
        let (rule, mode, full) = (&assembly.terms.rule, assembly.offer.on_conflict, assembly.path_of(index));
        if let Some(outcome) = occupant.and_then(|old| conflict(rule, mode, &entry.kind, old, &full)) {
            return Ok((step(Action::None, outcome), false));
        }
        // Once the intent is recorded, a partial that someone has removed would pass for published.
        let partial = target.partial.name;
        let staged = assembly.staging.folder.stat(&partial.file()).context("find the partial of", || &full)?;
        let action = Action::Move {
            partial,
            replace: occupant.is_some() && may_overwrite(rule, mode),
            has_record: assembly.may_have_record(index),
            mark: staged.into(),
        };
        Ok((step(action, Outcome::Published), occupant.is_some()))
    }

    /// Where nothing may be overwritten, a folder gets its mode and time only from the send that made it.
    fn folder_action(&self, index: usize, exists: bool) -> Result<Action, Failure> {
        let (assembly, entry) = (self.assembly, &self.assembly.offer.entries[index]);
        if exists
            && !assembly.terms.rule.policy.allow_overwrite
            && !assembly
                .shared
                .state
                .ledger
                .read(|tables| tables.publishing().is_unfinished_folder(&assembly.path_of(index)))?
        {
            return Ok(Action::KeepFolder);
        }
        Ok(Action::MakeFolder { mode: assembly.attributes(index).mode.unwrap_or(0o777), modified: entry.modified })
    }

    fn unfinished_folders(&mut self, steps: &[EntryPlan]) -> Result<Vec<PathBuf>, Failure> {
        // A job that must arrive whole is from a watcher, which sends no folders.
        if self.assembly.terms.rule.policy.allow_overwrite || self.assembly.offer.all_or_none {
            return Ok(Vec::new());
        }
        let mut missing = BTreeSet::new();
        for step in steps.iter().filter(|step| step.outcome.is_delivered()) {
            let mut folder = step.path.parent();
            while !folder.is_empty() && !missing.contains(&folder) && self.tree.open(&folder)?.is_none() {
                missing.insert(folder.clone());
                folder = folder.parent();
            }
        }
        Ok(missing.iter().map(|folder| self.tree.full_path(folder)).collect())
    }

    fn occupant(&mut self, index: usize, path: &RelativePath) -> Result<Option<Occupant>, eoj_disk::Error> {
        if !self.taken.is_empty()
            && let Some(earlier) = self.taken.get(&self.key(index, path))
        {
            return Ok(Some(Occupant { kind: Kind::File, is_alias: *earlier != self.tree.full_path(path) }));
        }
        let Some((_, stat)) = self.assembly.staging.find(&mut self.tree, path)? else { return Ok(None) };
        let site = &self.assembly.targets[index].site;
        let is_alias = stat.kind != Kind::Folder && site.is_alias(&mut self.spellings, path)?;
        Ok(Some(Occupant { kind: stat.kind, is_alias }))
    }

    fn key(&self, index: usize, path: &RelativePath) -> Vec<u8> {
        self.assembly.targets[index].site.folding.key(self.tree.full_path(path).as_os_str().as_encoded_bytes())
    }

    /// Gives one suffix to all the files of a set that are to be published. `own` has the keys of the job's paths.
    fn rename(&mut self, set: &[usize], steps: &mut [EntryPlan], own: &mut HashSet<Vec<u8>>) -> Result<(), Failure> {
        let assembly = self.assembly;
        let moves: Vec<_> =
            set.iter().copied().filter(|&index| matches!(steps[index].action, Action::Move { .. })).collect();
        let renamed = |index: usize, number| {
            let named = &assembly.targets[index].named;
            named.parent().join_bytes(&with_suffix(named.name(), number, assembly.terms.rule.longest_name()))
        };
        let number = free_number(|number| {
            let mut chosen = HashSet::new();
            for &index in &moves {
                let path = renamed(index, number)?;
                let key = self.key(index, &path);
                if own.contains(&key) || self.occupant(index, &path)?.is_some() || !chosen.insert(key) {
                    return Ok::<_, Failure>(false);
                }
            }
            Ok(true)
        })?;
        let why = "no suffix gives the job's files names that are free and distinct";
        let number = number.ok_or_else(|| Failure(Refusal::permanent(RefusalCode::CONFLICT, why)))?;
        for index in moves {
            steps[index].path = renamed(index, number)?;
            own.insert(self.key(index, &steps[index].path));
        }
        Ok(())
    }
}
