//! Decides each entry's final name, and what happens when it is taken.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use eoj_disk::names::free_number;
use eoj_disk::{Context, Kind};
use eoj_ledger::{CacheKey, Ledger};

use eoj_protocol::signed::{Manifest, Outcome, Signed};
use eoj_protocol::types::{Hash, RelativePath};
use eoj_protocol::wire::{EntryKind, OnConflict, Refusal, RefusalCode, Version};

use super::intent::{Action, EntryPlan, Intent};
use crate::assembly::{JobPlan, Occupant, ReadyJob, conflict, may_overwrite};
use crate::error::Failure;
use crate::spelling::Spellings;
use crate::tree::{LastTree, Tree};

/// The full paths that earlier jobs of a batch are about to fill, by the key that their volume knows them under.
pub type PlannedPaths = HashMap<Vec<u8>, PathBuf>;

pub struct Resolved {
    pub intent: Intent,
    /// The full paths of folders that it will make on the way, and that a later entry may still describe.
    pub unfinished_folders: Vec<PathBuf>,
    /// The old files that were read, and are the same.
    pub to_cache: Vec<(CacheKey, Vec<Hash>)>,
}

impl Resolved {
    pub fn has_steps_of(&self, other: &Self) -> bool {
        let mut pairs = self.intent.steps.iter().zip(&other.intent.steps);
        pairs.all(|(own, other)| own.path == other.path && own.action == other.action && own.outcome == other.outcome)
    }
}

/// `taken` gains this job's paths.
pub fn resolve_names(
    job: &ReadyJob,
    manifest: Signed<Manifest>,
    ledger: &Ledger,
    taken: &mut PlannedPaths,
    last_tree: &mut LastTree,
) -> Result<Resolved, Failure> {
    let plan = &*job.plan;
    let (offer, tree) = (&plan.offer, &plan.staging.tree);
    let mut names =
        Names { plan, ledger, tree: plan.tree_for(&job.outcomes, last_tree)?, spellings: plan.spellings(), taken };
    let outcomes = job.outcomes.clone();
    let (mut steps, mut clashing) = (Vec::with_capacity(outcomes.len()), HashSet::new());
    for (index, outcome) in outcomes.into_iter().enumerate() {
        let (mut step, clashes) = names.step(index, outcome)?;
        step.hashes = job.hashes.get(&index).map(|hashes| (offer.chunk_size, hashes.clone()));
        plan.check_all_or_none(index, &step.outcome)?;
        steps.push(step);
        clashing.extend(clashes.then_some(index));
    }
    if !clashing.is_empty() && offer.on_conflict == OnConflict::Rename {
        let mut own = (0..steps.len()).map(|index| names.key(index, &steps[index].path)).collect();
        for set in plan.sets(&job.outcomes).into_iter().filter(|set| set.iter().any(|index| clashing.contains(index))) {
            names.rename(&set, &mut steps, &mut own)?;
        }
    }
    names.keep_to_uploads(&mut steps)?;
    for (step, entry) in steps.iter_mut().zip(&offer.entries) {
        if step.outcome.is_delivered() && step.path != entry.path {
            step.outcome = Outcome::Renamed(step.path.name().to_vec().into());
        }
    }
    let unfinished_folders = names.unfinished_folders(&steps)?;
    for (index, step) in
        steps.iter().enumerate().filter(|(_, step)| matches!(step.action, Action::Move { .. } | Action::Delete { .. }))
    {
        let key = names.key(index, &step.path);
        names.taken.insert(key, tree.full_path(&step.path));
    }
    let intent = Intent {
        partner: plan.partner.name.clone(),
        job: offer.job,
        sequence: offer.sequence.map(Into::into),
        folder: offer.folder.clone(),
        destination: plan.policy.destination.clone(),
        staging_id: plan.staging.staging_id,
        manifest,
        steps,
        is_all_or_none: offer.all_or_none,
        may_replace: may_overwrite(&plan.policy.rule, offer.on_conflict),
        command: plan.staging.command,
        needs_plain_receipt: plan.version == Version::V1,
        earlier_nodes: Vec::new(),
    };
    Ok(Resolved { intent, unfinished_folders, to_cache: kept_hashes(job) })
}

/// With `rename`, the file that is the same may be another than the one that was looked at first.
fn kept_hashes(job: &ReadyJob) -> Vec<(CacheKey, Vec<Hash>)> {
    let is_kept = |entry: usize| {
        job.outcomes[entry] == Some(Outcome::Unchanged) && job.plan.offer.on_conflict != OnConflict::Rename
    };
    let kept = job.hashes.iter().filter(|(entry, _)| is_kept(**entry));
    kept.filter_map(|(&entry, hashes)| Some((*job.plan.targets[entry].cache_key.get()?, hashes.clone()))).collect()
}

/// The names at a job's destination, as they will be when its turn comes.
struct Names<'a> {
    plan: &'a JobPlan,
    ledger: &'a Ledger,
    tree: &'a mut Tree,
    spellings: Spellings,
    taken: &'a mut PlannedPaths,
}

impl Names<'_> {
    /// With whether its name is taken.
    fn step(&mut self, index: usize, outcome: Option<Outcome>) -> Result<(EntryPlan, bool), Failure> {
        let plan = self.plan;
        let (entry, target, path) = (&plan.offer.entries[index], &plan.targets[index], plan.targets[index].path());
        let step = |action, outcome| EntryPlan {
            path: path.clone(),
            action,
            outcome,
            kept: None,
            exact: None,
            first_partial: None,
            hashes: None,
        };
        match outcome {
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
        if let EntryKind::Deletion { version, .. } = entry.kind {
            return Ok((step(Action::Delete { version }, Outcome::Published), false));
        }
        let occupant = match self.occupant(index, &path) {
            Err(error) if error.is_permanent() => {
                return Ok((step(Action::None, Outcome::Refused(Failure::from(error).0)), false));
            }
            found => found?.or(target.is_duplicate.then_some(Occupant { kind: Kind::File, is_alias: true })),
        };
        if entry.kind == EntryKind::Folder && occupant.is_none_or(|old| old.kind == Kind::Folder) {
            let action = self.folder_action(index, occupant.is_some())?;
            return Ok((EntryPlan { exact: target.exact.clone(), ..step(action, Outcome::Published) }, false));
        }
        let (rule, mode, full) = (&plan.policy.rule, plan.offer.on_conflict, || plan.path_of(index));
        if let Some(outcome) = occupant.and_then(|old| conflict(rule, mode, &entry.kind, old, &full())) {
            return Ok((step(Action::None, outcome), false));
        }
        // Once the intent is recorded, a partial that someone has removed would pass for published.
        let partial = target.partial.name;
        let staged = plan.staging.folder.stat(&partial.file()).context("find the partial of", full)?;
        let action = Action::Move {
            partial,
            replace: occupant.is_some() && may_overwrite(rule, mode),
            has_record: plan.may_have_record(index),
            file_id: staged.into(),
        };
        Ok((step(action, Outcome::Published), occupant.is_some()))
    }

    /// Where nothing may be overwritten, a folder gets its mode and time only from the send that made it.
    fn folder_action(&self, index: usize, exists: bool) -> Result<Action, Failure> {
        let (plan, entry) = (self.plan, &self.plan.offer.entries[index]);
        if entry.path.is_empty() && !plan.policy.may_change_top() {
            return Ok(Action::KeepFolder);
        }
        if exists
            && !plan.policy.rule.policy.allow_overwrite
            && !self.ledger.read(|tables| tables.publishing().is_unfinished_folder(&plan.path_of(index)))?
        {
            return Ok(Action::KeepFolder);
        }
        Ok(Action::MakeFolder { mode: plan.attributes(index).mode.unwrap_or(0o777), modified: entry.modified })
    }

    fn unfinished_folders(&mut self, steps: &[EntryPlan]) -> Result<Vec<PathBuf>, Failure> {
        // A job that must arrive whole is from a watcher, which sends no folders.
        if self.plan.policy.rule.policy.allow_overwrite || self.plan.offer.all_or_none {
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
        let Some((_, stat)) = self.plan.staging.find(self.tree, path)? else { return Ok(None) };
        let site = &self.plan.targets[index].site;
        let is_alias = stat.kind != Kind::Folder && site.is_alias(&mut self.spellings, path)?;
        Ok(Some(Occupant { kind: stat.kind, is_alias }))
    }

    fn key(&self, index: usize, path: &RelativePath) -> Vec<u8> {
        self.plan.targets[index].site.folding.key(self.tree.full_path(path).as_os_str().as_encoded_bytes())
    }

    /// In a bucket, a file can have only the name that its upload was begun under.
    fn keep_to_uploads(&mut self, steps: &mut [EntryPlan]) -> Result<(), Failure> {
        for (index, step) in steps.iter_mut().enumerate() {
            if let (Action::Move { .. }, Some(path)) = (step.action, self.plan.targets[index].upload_path.get())
                && step.path != *path
            {
                if self.occupant(index, path)?.is_some() {
                    return Err(Failure::interrupted("a name was taken while its file was being uploaded"));
                }
                step.path = path.clone();
            }
        }
        Ok(())
    }

    /// Gives one suffix to all the files of a set that are to be published. `own` has the keys of the job's paths.
    fn rename(&mut self, set: &[usize], steps: &mut [EntryPlan], own: &mut HashSet<Vec<u8>>) -> Result<(), Failure> {
        let plan = self.plan;
        let moves: Vec<_> =
            set.iter().copied().filter(|&index| matches!(steps[index].action, Action::Move { .. })).collect();
        let number = free_number(|number| {
            let mut chosen = HashSet::new();
            for &index in &moves {
                let path = plan.numbered(index, number)?;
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
            steps[index].path = plan.numbered(index, number)?;
            own.insert(self.key(index, &steps[index].path));
        }
        Ok(())
    }
}
