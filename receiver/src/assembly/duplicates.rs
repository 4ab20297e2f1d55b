//! Finds the entries of an offer whose names a volume takes for one, as where it folds case.

use std::collections::HashSet;

use eoj_disk::Folding;
use eoj_protocol::signed::Outcome;
use eoj_protocol::types::{Hash, RelativePath};
use eoj_protocol::wire::{EntryKind, Offer};

use super::target::Target;

/// Among duplicates a folder keeps the name, and otherwise the first does.
pub fn mark_duplicates(offer: &Offer, outcomes: &[Option<Outcome>], targets: &mut [Target]) {
    let is_at_risk = |index: &usize| {
        !offer.is_deletion() && outcomes[*index].is_none() && targets[*index].site.folding != Folding::NONE
    };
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
