//! Looks at the destination before any data is sent: what it cannot take, and what is in the way.

use std::collections::HashSet;
use std::sync::Arc;

use eoj_disk::{Context, Error, Folding, Kind, Stat};
use eoj_protocol::chunk::Layout;
use eoj_protocol::signed::Outcome;
use eoj_protocol::types::{Hash, Printable, RelativePath};
use eoj_protocol::wire::{Entry, EntryKind, Offer, OnConflict, Refusal, RefusalCode, SourceId};

use super::assembly::{Assembly, Progress};
use super::budget::Grant;
use super::chunks::Chunks;
use super::copies::Copies;
use super::destination::DestinationProbe;
use super::open_files::OpenFiles;
use super::target::Target;
use crate::error::Failure;
use crate::publish::{Occupant, conflict, may_overwrite};
use crate::shared::{Sender, Shared};
use crate::spelling::Spellings;
use crate::staging::{PartialLock, PartialName, Staging};
use crate::tree::Tree;

/// What admission found and reserved.
pub struct Admitted {
    pub offer: Offer,
    pub layout: Layout,
    pub names: Vec<PartialName>,
    pub largest_message: usize,
    pub most_arriving: usize,
    pub claim: PartialLock,
    pub grant: Grant,
}

/// What the file with an entry's final name means for it.
enum TargetState {
    /// Nothing is in the way, or the sender has said what to do about it.
    Send,
    /// The file there may have some of the chunks, or be the same.
    Compare(Stat),
    /// The link there is the same.
    SameLink(Stat),
    Settled(Outcome),
}

pub fn survey(shared: Arc<Shared>, sender: Sender, admitted: Admitted) -> Result<Assembly, Failure> {
    let mut assembly = prepare(shared, sender, admitted)?;
    if assembly.offer.on_conflict == OnConflict::Rename {
        let mut copies = Copies::new(&assembly);
        for set in assembly.sets().into_iter().filter(|set| assembly.is_in_tree(set[0])) {
            match copies.aim(&set) {
                // Such an entry is refused below.
                Err(error) if error.is_permanent() => {}
                aimed => aimed?,
            }
        }
    }

    let (mut tree, mut spellings) = (assembly.staging.tree.clone(), assembly.spellings());
    let mut needed = 0u64;
    for index in 0..assembly.targets.len() {
        let target_state = match assembly.progress.get_mut().outcomes[index].take() {
            Some(outcome) => TargetState::Settled(outcome),
            None => unless_permanent(assembly.target_state(&mut tree, &mut spellings, index))?
                .unwrap_or_else(|refusal| TargetState::Settled(Outcome::Refused(refusal))),
        };
        match target_state {
            TargetState::Settled(outcome) => {
                assembly.check_all_or_none(index, &outcome)?;
                assembly.progress.get_mut().decide(index, outcome);
                continue;
            }
            TargetState::SameLink(old) => {
                *assembly.targets[index].old.get_mut() = Some(old);
                assembly.progress.get_mut().decide(index, Outcome::Unchanged);
            }
            TargetState::Compare(old) => *assembly.targets[index].old.get_mut() = Some(old),
            TargetState::Send => {}
        }
        needed = needed.saturating_add(assembly.take_stock(index)?);
    }
    assembly.reserve_quota(false)?;
    match assembly.staging.info.free {
        Some(free) if free < needed => {
            let place = assembly.staging.tree.full_path(&RelativePath::default());
            let why = format!(
                "{} has {free} bytes free, and the job needs {needed}; make room there",
                Printable::path(&place)
            );
            Err(Failure(Refusal::retryable(RefusalCode::NO_SPACE, why)))
        }
        _ => Ok(assembly),
    }
}

/// Gives each entry its target. One that the policy or the volume rules out, whatever is there, has its verdict.
fn prepare(shared: Arc<Shared>, sender: Sender, admitted: Admitted) -> Result<Assembly, Failure> {
    let Admitted { offer, layout, names, largest_message, most_arriving, claim, grant } = admitted;
    let terms = shared.policies().terms(&shared.root.path, &sender.name, &offer.folder)?;
    let paths = terms.final_paths(&sender.name, &offer).map_err(Failure)?;
    let staging = shared.root.enter(&shared.state.ledger, &terms.landing)?;
    let mut destination = DestinationProbe::new(&shared, &sender, &terms, &staging)?;

    let mut targets: Vec<_> = paths.into_iter().zip(names).map(|(path, name)| Target::new(path, name)).collect();
    let mut outcomes = Vec::new();
    for (entry, target) in offer.entries.iter().zip(&mut targets) {
        let checked = match terms.check(&offer, entry, &target.named) {
            Ok(()) => unless_permanent(examine(&mut destination, &staging, entry, target))?,
            refused => refused,
        };
        outcomes.push(checked.err().map(Outcome::Refused));
    }
    mark_duplicates(&offer, &outcomes, &mut targets);

    let has_many_files = offer.entries.iter().filter(|entry| entry.has_data()).count() > OpenFiles::CAPACITY;
    let progress = Progress {
        chunks: Chunks::new(if layout.is_open_ended() { 0 } else { layout.chunk_count() }, most_arriving),
        layout,
        outcomes,
        finished: vec![false; targets.len()],
        batches: 0,
        bytes: 0,
        corrupt: Default::default(),
        corrupt_in_a_row: 0,
        failure: None,
        sync_failed: false,
        grants: vec![grant],
    };
    Ok(Assembly {
        capabilities: destination.capabilities(),
        targets,
        has_many_files,
        sync_whole_volume: has_many_files && staging.info.syncs_whole,
        open_files: OpenFiles::default(),
        progress: progress.into(),
        records: Default::default(),
        writable: true.into(),
        changed: Default::default(),
        reservation: shared.quotas.reservation(&terms.quotas),
        terms,
        _claim: claim,
        largest_message,
        shared,
        sender,
        offer,
        staging,
    })
}

fn examine(
    destination: &mut DestinationProbe,
    staging: &Staging,
    entry: &Entry,
    target: &mut Target,
) -> Result<(), Error> {
    let path = || staging.tree.full_path(&target.named);
    if matches!(entry.kind, EntryKind::Link(_)) && !destination.capabilities().has_symlinks {
        return Err(Error::Unusable { path: path(), why: "its volume has no symbolic links".into() });
    }
    if !staging.info.is_posix {
        destination.check_names(&target.named, &path())?;
    }
    target.site = destination.site(&target.named.parent())?;
    Ok(())
}

/// Of the entries that the volume takes for one, a folder keeps the name, and otherwise the first does.
fn mark_duplicates(offer: &Offer, outcomes: &[Option<Outcome>], targets: &mut [Target]) {
    let is_at_risk = |index: &usize| outcomes[*index].is_none() && targets[*index].site.folding != Folding::NONE;
    let at_risk: Vec<_> = (0..targets.len()).filter(is_at_risk).collect();
    let is_folder = |index: usize| offer.entries[index].kind == EntryKind::Folder;
    let key = |target: &Target, path: &RelativePath| {
        Hash::of_parts("eoj folded", [&target.site.folding.key(path.as_bytes())[..]])
    };
    let mut taken = HashSet::new();
    for &index in &at_risk {
        let target = &targets[index];
        let mut folder = if is_folder(index) { target.named.clone() } else { target.named.parent() };
        while !folder.is_empty() && taken.insert(key(target, &folder)) {
            folder = folder.parent();
        }
    }
    for index in at_risk.into_iter().filter(|&index| !is_folder(index)) {
        targets[index].is_duplicate = !taken.insert(key(&targets[index], &targets[index].named));
    }
}

/// An error that will not pass refuses one entry. Any other stops the attempt.
fn unless_permanent<T>(result: Result<T, Error>) -> Result<Result<T, Refusal>, Error> {
    match result {
        Err(error) if error.is_permanent() => Ok(Err(Failure::from(error).0)),
        result => result.map(Ok),
    }
}

impl Assembly {
    fn target_state(&self, tree: &mut Tree, spellings: &mut Spellings, index: usize) -> Result<TargetState, Error> {
        let (entry, target) = (&self.offer.entries[index], &self.targets[index]);
        let (path, full) = (target.path(), || self.path_of(index));
        let blocked = || target.site.obstacle.as_deref().cloned().map(Outcome::Refused);
        let outcome_with = |old| conflict(&self.terms.rule, self.offer.on_conflict, &entry.kind, old, &full());
        let Some((folder, old)) = self.staging.find(tree, &path)? else {
            let twin = target.is_duplicate.then_some(Occupant { kind: Kind::File, is_alias: true });
            return Ok(twin.and_then(outcome_with).or_else(blocked).map_or(TargetState::Send, TargetState::Settled));
        };
        if entry.kind == EntryKind::Folder && old.kind == Kind::Folder {
            return Ok(TargetState::Send);
        }
        if entry.source == Some(SourceId { inode: old.inode, changed: old.changed }) {
            let why = format!("{} is the source itself, which would then be removed", Printable::path(&full()));
            return Ok(TargetState::Settled(Outcome::Refused(Refusal::permanent(RefusalCode::SAME_FILE, why))));
        }
        let mut is_alias = || target.site.is_alias(spellings, &path);
        // The entry that does have that spelling may be about to replace it, so the same content there is no delivery.
        let may_be_same = !may_overwrite(&self.terms.rule, self.offer.on_conflict) || !is_alias()?;
        match (&entry.kind, old.kind) {
            (EntryKind::Link(link), Kind::Link)
                if may_be_same && folder.read_link(path.name()).context("read", full)? == link.as_bytes() =>
            {
                return Ok(TargetState::SameLink(old));
            }
            (&EntryKind::File { size, .. }, Kind::File) if may_be_same && old.size == size => {
                return Ok(TargetState::Compare(old));
            }
            _ => {}
        }
        Ok(match outcome_with(Occupant { kind: old.kind, is_alias: is_alias()? }).or_else(blocked) {
            Some(outcome) => TargetState::Settled(outcome),
            None if matches!(entry.kind, EntryKind::File { .. }) && old.kind == Kind::File => TargetState::Compare(old),
            None => TargetState::Send,
        })
    }

    /// Until the old files have been compared, one of the same size is taken to be the same.
    pub fn reserve_quota(&self, is_compared: bool) -> Result<(), Failure> {
        let replaces = may_overwrite(&self.terms.rule, self.offer.on_conflict);
        let growth = |index: usize| {
            let size = self.offer.entries[index].size();
            size.saturating_sub(
                self.targets[index].old_size().filter(|&old| replaces || (!is_compared && old == size)).unwrap_or(0),
            )
        };
        let wanted: Vec<_> = self.progress.lock().outcomes.iter().map(Option::is_none).collect();
        self.reservation.grow_to((0..wanted.len()).filter(|&index| wanted[index]).map(growth).sum())
    }

    pub fn check_all_or_none(&self, entry: usize, outcome: &Outcome) -> Result<(), Failure> {
        crate::publish::check_all_or_none(&self.offer, &self.path_of(entry), outcome)
    }
}
