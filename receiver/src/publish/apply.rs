//! Carries out intents. Doing one again, from any point, gives the same result.

use std::collections::{BTreeSet, HashSet};
use std::io::ErrorKind;

use eoj_protocol::signed::Outcome;
use eoj_protocol::types::{Printable, PublicKey, RelativePath};
use eoj_protocol::wire::{Refusal, RefusalCode};
use eoj_store::fs::{Attributes, Existing, if_present};
use eoj_store::{Context, Error};

use super::intent::{Action, Intent};
use crate::error::Failure;
use crate::policy::Rule;
use crate::shared::Shared;
use crate::staging::{PartialName, Pin, Staging};
use crate::tree::{Tree, despite_read_only};

/// Past this many folders, one flush of the volume is quicker than one for each.
const MANY_FOLDERS: usize = 16;

/// Whether some of the intent's steps may have been done already.
#[derive(Clone, Copy, PartialEq)]
pub enum Attempt {
    First,
    Again,
}

/// Makes the names, and corrects the outcome of any step that cannot be done.
pub fn apply(
    shared: &Shared,
    staging: &Staging,
    sender: PublicKey,
    intent: &mut Intent,
    attempt: Attempt,
) -> Result<(), Failure> {
    let rule = shared.rulebook().rule(&intent.partner, &intent.folder);
    let mut mover = Mover { rule: &rule, staging, tree: staging.tree.clone(), attempt };
    if rule.forwarding.is_some() {
        mover.pin(intent)?;
    }
    for index in 0..intent.steps.len() {
        let step = &mut intent.steps[index];
        let done = match step.action {
            Action::None => Ok(None),
            Action::Move { partial, replace, has_record, .. } => {
                mover.publish(partial, &step.path, replace, has_record)
            }
            Action::MakeFolder { mode, modified } => mover
                .make_folder(&step.path, Attributes { mode: Some(mode), modified: Some(modified), group: rule.group }),
        };
        match done {
            Ok(None) => {}
            Ok(Some(refusal)) => {
                (step.action, step.outcome) = (Action::None, Outcome::Refused(refusal));
                // If its partial is gone, rolling forward would take it for published.
                shared.state.ledger.commit(|tables| tables.amend_intent(sender, intent.job, intent))?;
            }
            // Waiting would not help, and would hold up the partner's later jobs for good.
            Err(error) if error.is_lasting() => step.outcome = Outcome::Refused(Failure::from(error).0),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

struct Mover<'a> {
    rule: &'a Rule,
    staging: &'a Staging,
    tree: Tree,
    attempt: Attempt,
}

impl Mover<'_> {
    /// Before any file has its name, since a consumer may take it at once.
    fn pin(&mut self, intent: &Intent) -> Result<(), Error> {
        let staging = &*self.staging.folder;
        for step in intent.steps.iter().filter(|step| step.outcome.is_delivered()) {
            let pin = Pin::new(&intent.partner, intent.job, &step.path);
            let pinned = match step.action {
                Action::Move { partial, .. } => pin.make(staging, &partial.file(), staging),
                Action::None => self
                    .tree
                    .open(&step.path.parent())?
                    .map_or(Ok(()), |folder| pin.make(&*folder, step.path.name(), staging)),
                Action::MakeFolder { .. } => Ok(()),
            };
            pinned.doing("keep a copy of", || self.tree.full_path(&step.path))?;
        }
        self.staging.flush_names()
    }

    fn publish(
        &mut self,
        partial: PartialName,
        path: &RelativePath,
        replace: bool,
        has_record: bool,
    ) -> Result<Option<Refusal>, Error> {
        let (staging, name, parent) = (&*self.staging.folder, partial.file(), path.parent());
        let full = || self.staging.tree.full_path(path);
        if has_record {
            if_present(staging.remove(&partial.record())).doing("publish", full)?;
        }
        if self.attempt == Attempt::Again {
            let Some(staged) = if_present(staging.stat(&name)).doing("publish", full)? else { return Ok(None) };
            // A power cut can keep both names.
            if self.tree.find(path)?.is_some_and(|(_, there)| there.inode == staged.inode) {
                return staging.remove(&name).doing("publish", full).map(|()| None);
            }
        }

        let existing = if replace { Existing::Replace } else { Existing::Keep };
        let mut tries = 0;
        loop {
            let folder = self.tree.create(&parent, self.rule.new_folder_attributes())?;
            let rename = || staging.rename(&name, &*folder, path.name(), existing);
            let (code, why) = match despite_read_only(&*folder, !parent.is_empty(), rename) {
                Ok(()) => return Ok(None),
                Err(error) => match error.kind() {
                    ErrorKind::AlreadyExists => (RefusalCode::CONFLICT, "was taken while the job was being published"),
                    ErrorKind::CrossesDevices => {
                        let why = "it is on a volume of its own; send to that folder directly".into();
                        return Err(Error::Unusable { path: full(), why });
                    }
                    ErrorKind::NotFound if if_present(staging.stat(&name)).doing("publish", full)?.is_none() => {
                        (RefusalCode::STORAGE, "was removed from the staging folder; send it again")
                    }
                    // A consumer has removed the folder that we had open.
                    ErrorKind::NotFound if tries < 8 => {
                        tries += 1;
                        self.tree.forget();
                        continue;
                    }
                    _ => return Err(error).doing("publish", full),
                },
            };
            return Ok(Some(Refusal::for_good(code, format!("{} {why}", Printable::path(&full())))));
        }
    }

    fn make_folder(&mut self, path: &RelativePath, mut attributes: Attributes) -> Result<Option<Refusal>, Error> {
        let full = || self.staging.tree.full_path(path);
        let folder = self.tree.create(path, self.rule.new_folder_attributes())?;
        // A setgid bit here is the operator's, inherited from above.
        let inherited = folder.stat(b".").doing("examine", full)?.mode & 0o2000;
        attributes.mode = attributes.mode.map(|mode| mode | inherited);
        match folder.set_attributes(b".", attributes) {
            // It is there, and is someone else's.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(None),
            set => set.doing("finish", full).map(|()| None),
        }
    }
}

/// Flushes every folder that holds a name of these jobs, every folder above those, and the staging folders.
///
/// Those above may be ours from an attempt that failed before its flush.
pub fn flush_folders(jobs: &[(&Staging, &Intent)]) -> Result<(), Error> {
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
    let (mut volumes, mut folders) = (HashSet::new(), HashSet::new());
    for ((staging, _), paths) in jobs.iter().zip(&touched) {
        if is_many && staging.info.flushes_whole {
            if volumes.insert(staging.volume) {
                staging.flush_volume()?;
            }
            continue;
        }
        for path in paths {
            staging.tree.visit(path, |folder, full| {
                // A folder above a mount point is on another volume, which may be one that cannot flush.
                let is_ours = full.starts_with(staging.path.parent().unwrap_or(full));
                if is_ours && folders.insert(full.to_owned()) { folder.flush().doing("flush", || full) } else { Ok(()) }
            })?;
        }
        if folders.insert(staging.path.clone()) {
            staging.flush_names()?;
        }
    }
    Ok(())
}
