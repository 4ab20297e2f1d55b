//! Carries out intents. Doing one again, from any point, gives the same result.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::ErrorKind;
use std::time::Duration;

use eoj_disk::uploads::InDoubt;
use eoj_disk::{
    Attributes, Capabilities, Context, Error, Existing, Folding, Kind, Stat, Subject, clock_tick, if_present,
    if_supported,
};
use eoj_ledger::{CacheKey, Ledger};
use eoj_protocol::signed::Outcome;
use eoj_protocol::types::{Hash, PartnerId, Printable, RelativePath, Timestamp};
use eoj_protocol::wire::{Refusal, RefusalCode, VersionTag};

use super::intent::{Action, EntryPlan, Intent};
use crate::assembly::{CHANGED, version_tag};
use crate::error::Failure;
use crate::policy::Rule;
use crate::replaced::ReplacedFiles;
use crate::spelling::Spellings;
use crate::staging::{ForwardLink, PartialName, Staging};
use crate::tree::{Found, LastTree, Tree, despite_read_only, keeping_time, set_folder_attributes};

/// Past this many folders, one flush of the volume is quicker than one for each.
const MANY_FOLDERS: usize = 16;
/// For a second, FUSE and SMB go on finding a deleted name under its other spellings, which may be the next to come.
const NAME_CACHE_TIME: Duration = Duration::from_millis(1100);

/// Whether some of the intent's steps may have been done already.
#[derive(Clone, Copy, PartialEq)]
pub enum Applied {
    Unstarted,
    Unknown,
}

/// Whether none of its files has had its final name, so that the intent can still be taken back.
pub fn is_untouched(staging: &Staging, intent: &Intent) -> Result<bool, Error> {
    let mut tree = staging.tree.clone();
    for (partial, path) in intent.partials() {
        if has_moved(staging, &mut tree, partial, path)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// If it has, and a power cut has kept both of its names, this removes the old one.
fn has_moved(staging: &Staging, tree: &mut Tree, partial: PartialName, path: &RelativePath) -> Result<bool, Error> {
    let (name, full) = (partial.file(), || staging.tree.full_path(path));
    let Some(staged) = if_present(staging.folder.stat(&name)).context("publish", full)? else { return Ok(true) };
    let is_same_file = |there: Stat| there.identity() == staged.identity();
    if tree.find(path)?.is_some_and(|(_, there)| is_same_file(there)) {
        return staging.folder.remove(&name).context("publish", full).map(|()| true);
    }
    Ok(false)
}

pub struct Mover<'a> {
    rule: &'a Rule,
    staging: &'a Staging,
    capabilities: Capabilities,
    tree: &'a mut Tree,
    /// The part of the job's folder that its sender named.
    chosen: RelativePath,
}

impl<'a> Mover<'a> {
    pub fn new(
        rule: &'a Rule,
        staging: &'a Staging,
        capabilities: Capabilities,
        intent: &Intent,
        last_tree: &'a mut LastTree,
    ) -> Self {
        Self { rule, staging, capabilities, tree: last_tree.or(&staging.tree), chosen: intent.destination.rest.clone() }
    }

    /// Makes the names, and corrects the outcome of any step that cannot be done. It gives what is worth caching.
    pub fn apply(
        mut self,
        ledger: &Ledger,
        partner: PartnerId,
        intent: &mut Intent,
        progress: Applied,
    ) -> Result<Vec<(CacheKey, Vec<Hash>)>, Failure> {
        let (rule, staging) = (self.rule, self.staging);
        for step in &intent.steps {
            if let Action::MakeFolder { mode, .. } = step.action {
                self.tree.expect_folder(&step.path, mode);
            }
        }
        if rule.forwarding.is_some() {
            self.link_for_forward(intent)?;
        }
        let mut not_kept = HashMap::new();
        if rule.policy.keep_replaced.is_some() {
            not_kept = self.keep_replaced(intent, progress)?;
        }
        let (mut has_refused, mut to_cache) = (false, Vec::new());
        for index in 0..intent.steps.len() {
            let step = &mut intent.steps[index];
            let must_stop = intent.is_all_or_none && has_refused;
            let done = match not_kept.remove(&index) {
                Some(error) => Err(error),
                None => {
                    staging.isolate(|has_failed| self.step(step, progress == Applied::Unknown || has_failed, must_stop))
                }
            };
            let refusal = match done {
                Ok(refusal) => refusal,
                // Waiting would not help, and would hold up the partner's later jobs for good.
                Err(error) if error.is_permanent() => Some(Failure::from(error).0),
                Err(error) => return Err(error.into()),
            };
            has_refused |= refusal.is_some() || matches!(step.outcome, Outcome::Refused(_));
            if let Some(refusal) = refusal {
                step.action = Action::None;
                step.outcome = Outcome::Refused(refusal);
                // Rolling forward would take a partial that is gone for published, and go on with a set that has stopped.
                if !must_stop {
                    ledger.commit(|tables| tables.publishing().amend_intent(partner, intent.job, intent))?;
                }
            } else {
                to_cache.extend(self.cache_entry(step));
            }
        }
        let has_deleted = intent.steps.iter().any(|step| matches!(step.action, Action::Delete { .. }));
        if has_deleted && staging.info.is_shared && self.capabilities.folding != Folding::NONE {
            std::thread::sleep(NAME_CACHE_TIME);
        }
        Ok(to_cache)
    }

    /// Before any file has its name, since a consumer may take it at once.
    fn link_for_forward(&mut self, intent: &Intent) -> Result<(), Error> {
        let (staging, shared) = (&*self.staging.folder, &*self.staging.shared);
        for step in intent.steps.iter().filter(|step| step.outcome.is_delivered()) {
            let link = ForwardLink::new(&intent.partner, intent.job, &step.path);
            let linked = match step.action {
                Action::Move { partial, .. } => link.make(staging, &partial.file(), shared),
                Action::None => match self.tree.open(&step.path.parent()) {
                    Ok(Some(folder)) => link.make(&*folder, step.path.name(), shared),
                    Err(error) if !error.is_permanent() => return Err(error),
                    _ => Ok(()),
                },
                Action::MakeFolder { .. } | Action::KeepFolder | Action::Delete { .. } => Ok(()),
            };
            linked.context("keep a copy of", || self.tree.full_path(&step.path))?;
        }
        self.staging.sync_shared_names()
    }

    /// Before any step, so that one flush does for all. A step whose old file cannot be kept is not to be taken.
    fn keep_replaced(&mut self, intent: &Intent, progress: Applied) -> Result<HashMap<usize, Error>, Error> {
        let mut replaced = ReplacedFiles::for_job(self.staging, &intent.destination);
        let mut not_kept = HashMap::new();
        for (index, step) in intent.steps.iter().enumerate() {
            let kept = self.staging.isolate(|_| match self.about_to_go(step, progress)? {
                Some((folder, stat)) => replaced.keep(&*folder, &step.path, &stat),
                None => Ok(()),
            });
            match kept {
                Err(error) if error.is_permanent() => _ = not_kept.insert(index, error),
                kept => kept?,
            }
        }
        replaced.sync().map(|()| not_kept)
    }

    /// The file or link that the step will replace or delete.
    fn about_to_go(&mut self, step: &EntryPlan, progress: Applied) -> Result<Option<Found>, Error> {
        let found = match step.action {
            Action::Move { partial, replace: true, .. } => {
                let is_done = progress == Applied::Unknown && has_moved(self.staging, self.tree, partial, &step.path)?;
                if is_done { None } else { self.tree.find(&step.path)? }
            }
            Action::Delete { version } => {
                self.tree.find(&step.path)?.filter(|(_, stat)| version_tag(self.staging, stat) == version)
            }
            _ => None,
        };
        Ok(found.filter(|(_, stat)| matches!(stat.kind, Kind::File | Kind::Link)))
    }

    /// With `is_repeat`, it may have been done already. With `must_stop`, an earlier file of its set was refused.
    fn step(&mut self, step: &EntryPlan, is_repeat: bool, must_stop: bool) -> Result<Option<Refusal>, Error> {
        let path = &step.path;
        match step.action {
            Action::None | Action::KeepFolder => Ok(None),
            Action::MakeFolder { mode, modified } => self.make_folder(step, mode, modified).map(|()| None),
            Action::Delete { version } => self.delete(path, version),
            Action::Move { partial, mut replace, has_record, .. } => {
                let full = || self.staging.tree.full_path(path);
                if is_repeat {
                    // A consumer may have removed the folder that we had open.
                    self.tree.forget();
                    if has_moved(self.staging, self.tree, partial, path)? {
                        return Ok(None);
                    }
                    replace = replace && !self.has_alias(path)?;
                }
                if must_stop {
                    let why = format!("{} comes after a file that was refused", Printable::path(&full()));
                    return Ok(Some(Refusal::permanent(RefusalCode::OUT_OF_ORDER, why)));
                }
                if has_record {
                    if_present(self.staging.folder.remove(&partial.record())).context("publish", full)?;
                }
                self.rename(partial, path, if replace { Existing::Replace } else { Existing::Keep })
            }
        }
    }

    /// For a file that has just got its name. It is too fresh for its time of change to show a write, but its time of
    /// modification is its source's, and a write would move that.
    fn cache_entry(&mut self, step: &mut EntryPlan) -> Option<(CacheKey, Vec<Hash>)> {
        let (Action::Move { file_id, .. }, (chunk_size, hashes)) = (step.action, step.hashes.take()?) else {
            return None;
        };
        let (_, stat) = self.staging.info.tracks_changes.then(|| self.tree.find(&step.path))?.ok()??;
        let shows_write = stat.changed.since(stat.modified) >= clock_tick(stat.changed) / 2;
        let key = CacheKey::new(self.staging.info, &stat, chunk_size)?;
        (file_id == stat.into() && shows_write).then_some((key, hashes))
    }

    /// Since the intent was made, another spelling may have taken the place of the file that was to be replaced.
    fn has_alias(&mut self, path: &RelativePath) -> Result<bool, Error> {
        let Some((folder, _)) = self.tree.find(path)? else { return Ok(false) };
        let folds = self.capabilities.folding != Folding::NONE
            || folder.inheritance().context("examine", || self.tree.full_path(path))?.folds_names;
        Ok(folds && Spellings::new(self.tree, &self.chosen).is_alias(path)?)
    }

    fn rename(
        &mut self,
        partial: PartialName,
        path: &RelativePath,
        existing: Existing,
    ) -> Result<Option<Refusal>, Error> {
        let (staging, name, parent) = (&*self.staging.folder, partial.file(), path.parent());
        let full = || self.staging.tree.full_path(path);
        let folder = self.tree.create(&parent, self.rule.new_folder_attributes())?;
        let rename = || staging.rename(&name, &*folder, path.name(), existing);
        let Err(error) = despite_read_only(&*folder, !parent.is_empty(), rename) else { return Ok(None) };
        let (code, why) = match error.kind() {
            _ if InDoubt::is(&error) => (RefusalCode::IN_DOUBT, &*format!("is in doubt: {error}")),
            ErrorKind::AlreadyExists => (RefusalCode::CONFLICT, "was taken while the job was being published"),
            ErrorKind::CrossesDevices => (
                RefusalCode::STORAGE,
                "is on a volume or under a quota of its own; give that folder an `into` of its own",
            ),
            ErrorKind::NotFound if if_present(staging.stat(&name)).context("publish", full)?.is_none() => {
                (RefusalCode::STORAGE, "was removed from the staging folder; send it again")
            }
            _ => return Err(error).context("publish", full),
        };
        Ok(Some(Refusal::permanent(code, format!("{} {why}", Printable::path(&full())))))
    }

    /// What is gone counts as deleted. Its folder keeps the time that the sync has given it.
    fn delete(&mut self, path: &RelativePath, version: VersionTag) -> Result<Option<Refusal>, Error> {
        let Some((folder, stat)) = self.tree.find(path)? else { return Ok(None) };
        let full = || self.staging.tree.full_path(path);
        let changed =
            || Some(Refusal::permanent(RefusalCode::CONFLICT, format!("{} {CHANGED}", Printable::path(&full()))));
        if version_tag(self.staging, &stat) != version {
            return Ok(changed());
        }
        let remove = || {
            if stat.kind == Kind::Folder {
                folder.remove_folder(path.name())
            } else {
                self.staging.remove_from(&*folder, path.name())
            }
        };
        match keeping_time(&*folder, || despite_read_only(&*folder, !path.parent().is_empty(), remove)) {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(changed()),
            removed => if_present(removed).context("delete", full).map(|_| None),
        }
    }

    fn make_folder(&mut self, step: &EntryPlan, mode: u16, modified: Timestamp) -> Result<(), Error> {
        let path = &step.path;
        let folder = self.tree.create(path, self.rule.new_folder_attributes())?;
        if let Some(exact) = &step.exact {
            return exact.give_to(Subject::Named(&*folder, b".")).context("finish", || self.tree.full_path(path));
        }
        let attributes = Attributes { mode: Some(mode), modified: Some(modified), group: self.rule.group, owner: None };
        let demanded = self.rule.policy.folder_mode.is_some();
        // It may be someone else's.
        let set = if_supported(set_folder_attributes(&*folder, self.capabilities.restrict(attributes), demanded));
        set.context("finish", || self.tree.full_path(path))
    }
}

/// Flushes every folder that holds a name of these jobs, every folder above those, and the staging folders.
///
/// Those above may be ours from an attempt that failed before its flush.
pub fn sync_folders(jobs: &[(&Staging, &Intent)]) -> Result<(), Error> {
    let touched =
        |intent: &Intent| -> BTreeSet<RelativePath> {
            let delivered = intent.steps.iter().filter(|step| step.outcome.is_delivered());
            delivered
                .map(|step| {
                    if matches!(step.action, Action::MakeFolder { .. }) {
                        step.path.clone()
                    } else {
                        step.path.parent()
                    }
                })
                .collect()
        };
    let touched: Vec<_> = jobs.iter().map(|(_, intent)| touched(intent)).collect();
    let is_many = touched.iter().flatten().collect::<HashSet<_>>().len() > MANY_FOLDERS;
    let (mut volumes, mut folders, mut visited) = (HashSet::new(), HashSet::new(), HashSet::new());
    for ((staging, _), paths) in jobs.iter().zip(&touched) {
        if is_many && staging.info.syncs_whole {
            if volumes.insert(staging.volume.id()) {
                staging.sync_volume()?;
            }
            continue;
        }
        for path in paths.iter().filter(|path| visited.insert(staging.tree.full_path(path))) {
            let synced = staging.tree.visit(path, |folder, full| {
                // A folder above a mount point is on another volume, which may be one that cannot flush.
                let is_ours = full.starts_with(&staging.home);
                if is_ours && folders.insert(full.to_owned()) {
                    folder.sync().context("flush", || full)
                } else {
                    Ok(())
                }
            });
            match synced {
                // Someone has since closed a folder to us, or put a file in its place.
                Err(error) if error.is_permanent() => staging.sync_volume()?,
                synced => synced?,
            }
        }
        if folders.insert(staging.path.clone()) {
            staging.sync_names()?;
        }
    }
    Ok(())
}
