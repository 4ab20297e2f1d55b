//! Decides what the file that has an entry's final name means for that entry.

use eoj_agent::State;
use eoj_disk::{Context, Error, Kind, Stat};
use eoj_protocol::signed::Outcome;
use eoj_protocol::types::Printable;
use eoj_protocol::wire::{EntryKind, Refusal, RefusalCode, SourceId};

use super::conflict::{Occupant, conflict, may_overwrite};
use super::plan::JobPlan;
use super::target::is_same_version;
use crate::spelling::Spellings;
use crate::tree::Tree;

pub enum TargetState {
    /// Nothing is in the way, or the sender has said what to do about it.
    Send,
    /// The file there may have some of the chunks, or be the same.
    Compare(Stat),
    /// The link there is the same.
    SameLink(Stat),
    Decided(Outcome),
}

pub fn target_state(
    plan: &JobPlan,
    state: &State,
    tree: &mut Tree,
    spellings: &mut Spellings,
    index: usize,
) -> Result<TargetState, Error> {
    let (entry, target) = (&plan.offer.entries[index], &plan.targets[index]);
    let (path, full) = (target.path(), || plan.path_of(index));
    let blocked = || target.site.obstacle.as_deref().cloned().map(Outcome::Refused);
    let outcome_with = |old| conflict(&plan.policy.rule, plan.offer.on_conflict, &entry.kind, old, &full());
    if entry.is_deletion() {
        return Ok(blocked().map_or(TargetState::Send, TargetState::Decided));
    }
    let Some((folder, old)) = plan.staging.find(tree, &path)? else {
        let twin = target.is_duplicate.then_some(Occupant { kind: Kind::File, is_alias: true });
        return Ok(twin.and_then(outcome_with).or_else(blocked).map_or(TargetState::Send, TargetState::Decided));
    };
    if state.is_folder(&old) {
        return Err(Error::Unusable { path: full(), why: "it is the receiver's state folder".into() });
    }
    if entry.kind == EntryKind::Folder && old.kind == Kind::Folder {
        return Ok(TargetState::Send);
    }
    if entry.source == Some(SourceId { inode: old.inode, changed: old.changed }) {
        let why = format!("{} is the source itself, which would then be removed", Printable::path(&full()));
        return Ok(TargetState::Decided(Outcome::Refused(Refusal::permanent(RefusalCode::SAME_FILE, why))));
    }
    let mut is_alias = || target.site.is_alias(spellings, &path);
    // The entry that does have that spelling may be about to replace it, so the same content there is no delivery.
    let may_be_same = !may_overwrite(&plan.policy.rule, plan.offer.on_conflict) || !is_alias()?;
    match (&entry.kind, old.kind) {
        (EntryKind::HardLink { .. }, Kind::File)
            if may_be_same && target.other_file.get().is_some_and(|(_, first)| is_same_version(first, &old)) =>
        {
            return Ok(TargetState::SameLink(old));
        }
        // One that is archived may lack its owner or time, and a new link costs no more than those.
        (EntryKind::Link(link), Kind::Link)
            if may_be_same
                && target.exact.is_none()
                && folder.read_link(path.name()).context("read", full)? == link.as_bytes() =>
        {
            return Ok(TargetState::SameLink(old));
        }
        (&EntryKind::File { size, .. }, Kind::File) if may_be_same && old.size == size => {
            return Ok(TargetState::Compare(old));
        }
        _ => {}
    }
    Ok(match outcome_with(Occupant { kind: old.kind, is_alias: is_alias()? }).or_else(blocked) {
        Some(outcome) => TargetState::Decided(outcome),
        None if matches!(entry.kind, EntryKind::File { .. }) && old.kind == Kind::File => TargetState::Compare(old),
        None => TargetState::Send,
    })
}
