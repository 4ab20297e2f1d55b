use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use eoj_agent::Lock;
use eoj_agent::network::KnownHost;
use eoj_disk::names::{before_suffix, with_suffix};
use eoj_disk::{Attributes, Capabilities, Error};
use eoj_ledger::Claim;
use eoj_protocol::limits::MIB;
use eoj_protocol::signed::Outcome;
use eoj_protocol::types::{Invalid, Printable, RelativePath};
use eoj_protocol::wire::{EntryKind, Offer, Refusal, RefusalCode, Version};

use super::conflict::may_overwrite;
use super::target::Target;
use crate::error::Failure;
use crate::memory::{Overdraft, Permit};
use crate::policy::{JobPolicy, Reservation};
use crate::spelling::Spellings;
use crate::staging::{PartialLock, Staging};
use crate::tree::{LastTree, Tree};

/// What was offered, and where each entry of it is to go.
///
/// Whoever works on a job holds one of these. The job's lock and memory go with the last, so a
/// write that is still under way can never land in another job's partial.
pub struct JobPlan {
    pub partner: KnownHost,
    pub version: Version,
    pub offer: Arc<Offer>,
    pub policy: JobPolicy,
    pub staging: Staging,
    pub capabilities: Capabilities,
    /// One for each entry.
    pub targets: Vec<Target>,
    pub sync: SyncPlan,
    pub claim: Option<Claim>,
    pub(super) reservation: Reservation,
    pub(super) _job_lock: Option<Lock>,
    pub(super) _lock: PartialLock,
    pub(super) _memory: Permit,
    pub(super) _overdraft: Option<Overdraft>,
}

/// How a job's partials are made durable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SyncPlan {
    /// Each is flushed when it is finished.
    EachFile,
    /// One flush of the volume stands in for them all, and none stays open.
    WholeVolume,
    /// They are few and small, and stay open until the job is published. With other jobs', they may come to many.
    WithOtherJobs,
}

/// A smaller file is hashed again after an interruption sooner than a record for it is kept.
pub(super) const RECORDED_FROM: u64 = 16 * MIB;

impl JobPlan {
    pub fn is_stream(&self) -> bool {
        self.offer.entries.first().is_some_and(|entry| entry.kind == EntryKind::Stream)
    }

    pub fn attributes(&self, index: usize) -> Attributes {
        let entry = &self.offer.entries[index];
        let mode = self.targets[index].site.mode_for(entry, &self.policy.rule);
        self.capabilities.restrict(Attributes {
            mode,
            modified: Some(entry.modified),
            group: self.policy.rule.group,
            owner: None,
        })
    }

    /// The entries that are still to be published, in the sets that get one suffix if they are renamed.
    ///
    /// The files of a tree go by folder and stem. All that were named, or must arrive together, are one set.
    pub fn sets(&self, outcomes: &[Option<Outcome>]) -> Vec<Vec<usize>> {
        #[derive(PartialEq, Eq, Hash)]
        enum Key<'a> {
            Named,
            Stem(&'a [u8]),
            Alone(usize),
        }
        let (mut sets, mut places) = (Vec::<Vec<usize>>::new(), HashMap::new());
        for (index, (entry, target)) in self.offer.entries.iter().zip(&self.targets).enumerate() {
            let (path, name) = (target.named.as_bytes(), target.named.name());
            let key = match entry.kind {
                EntryKind::Folder | EntryKind::Deletion { .. } => continue,
                _ if outcomes[index].is_some() => continue,
                _ if target.is_duplicate => Key::Alone(index),
                _ if !self.is_in_tree(index) => Key::Named,
                EntryKind::Link(_) => Key::Alone(index),
                _ => Key::Stem(&path[..path.len() - name.len() + before_suffix(name).len()]),
            };
            let place = *places.entry(key).or_insert(sets.len());
            sets.resize_with(sets.len().max(place + 1), Vec::new);
            sets[place].push(index);
        }
        sets
    }

    /// A tree in which to look at the targets of the entries that have no outcome yet.
    pub fn tree_for<'a>(&self, outcomes: &[Option<Outcome>], last: &'a mut LastTree) -> Result<&'a mut Tree, Error> {
        let undecided = self.targets.iter().zip(outcomes).filter(|(_, outcome)| outcome.is_none());
        let tree = last.or(&self.staging.tree);
        tree.look_ahead(undecided.map(|(target, _)| target.path()))?;
        Ok(tree)
    }

    pub fn spellings(&self) -> Spellings {
        Spellings::new(&self.staging.tree, &self.policy.destination.rest)
    }

    pub fn is_in_tree(&self, entry: usize) -> bool {
        self.offer.entries[entry].is_in_tree && !self.offer.all_or_none
    }

    /// The final path, which means more to a reader than the partial's name.
    pub fn path_of(&self, entry: usize) -> PathBuf {
        self.staging.tree.full_path(&self.targets[entry].path())
    }

    /// The entry's path with that suffix.
    pub fn numbered(&self, entry: usize, number: u32) -> Result<RelativePath, Invalid> {
        let named = &self.targets[entry].named;
        named.parent().join_bytes(&with_suffix(named.name(), number, self.policy.rule.longest_name()))
    }

    pub fn has_earlier_copies(&self) -> bool {
        self.targets.iter().any(|target| !target.earlier_copies().is_empty())
    }

    pub fn may_have_record(&self, entry: usize) -> bool {
        !self.staging.is_bucket() && (self.is_stream() || self.offer.entries[entry].size() >= RECORDED_FROM)
    }

    /// Until the old files have been compared, one of the same size is taken to be the same.
    pub fn reserve_quota(&self, outcomes: &[Option<Outcome>], is_compared: bool) -> Result<(), Failure> {
        // One that is kept still counts.
        let replaces =
            may_overwrite(&self.policy.rule, self.offer.on_conflict) && self.policy.rule.policy.keep_replaced.is_none();
        let growth = |index: usize| {
            let size = self.offer.entries[index].size();
            size.saturating_sub(
                self.targets[index].old_size().filter(|&old| replaces || (!is_compared && old == size)).unwrap_or(0),
            )
        };
        self.reservation.grow_to((0..outcomes.len()).filter(|&index| outcomes[index].is_none()).map(growth).sum())
    }

    /// See [`Reservation::room`].
    pub fn room_in_quotas(&self) -> impl Iterator<Item = (&Path, u64)> {
        self.reservation.room()
    }

    /// Fails if `outcome`, for that entry, stops the whole job.
    pub fn check_all_or_none(&self, entry: usize, outcome: &Outcome) -> Result<(), Failure> {
        match outcome {
            Outcome::Refused(refusal) if self.offer.all_or_none => Err(Failure(refusal.clone())),
            Outcome::Skipped if self.offer.all_or_none => {
                let why = format!("{} exists", Printable::path(&self.path_of(entry)));
                Err(Failure(Refusal::permanent(RefusalCode::CONFLICT, why)))
            }
            _ => Ok(()),
        }
    }
}
