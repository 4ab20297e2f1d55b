//! The folders that a config gives to its partners and policies. One may lie inside another.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use eoj_protocol::types::{PartnerName, RelativePath};

use super::{Destination, JobPolicy, Policies};

/// All but the one that a job lands in.
#[derive(Default)]
pub struct OtherPlaces {
    /// Where other partners' and policies' files land, and notices.
    pub filled: Vec<PathBuf>,
    /// Other partners' exports, and the partner's own mailbox.
    pub exported: Vec<PathBuf>,
}

impl OtherPlaces {
    /// `partners` are all that may send.
    pub fn new(policies: &Policies, root: &Path, partners: &[PartnerName], own: (&PartnerName, &JobPolicy)) -> Self {
        let (mut places, (own_name, own_policy)) = (Self::default(), own);
        if policies.is_one_off() {
            return places;
        }
        places.filled.extend(policies.rules().filter_map(|rule| rule.policy.notice_folder.clone()));
        if !policies.has_own_places() && policies.rules().all(|rule| rule.export.is_none()) {
            // Each partner's folder lies beside the others.
            return places;
        }
        for partner in partners.iter().chain(policies.partners()) {
            let jobs = policies.scopes(partner).filter_map(|scope| policies.for_job(root, partner, &scope).ok());
            let others = jobs.filter(|job| partner != own_name || job.scope_of_place != own_policy.scope_of_place);
            places.filled.extend(others.map(|job| job.destination.base_path()));
            let export = policies.export(root, partner).filter(|export| partner != own_name || export.may_remove);
            places.exported.extend(export.map(|export| export.root()));
        }
        places
    }
}

/// Each place that has a folder of replaced files, with the longest time that any policy keeps them there.
pub fn replaced_folders(policies: &Policies, root: &Path, partners: &[PartnerName]) -> Vec<(Destination, Duration)> {
    if policies.is_one_off() {
        return policies.general().policy.keep_replaced.map(|keep| (Destination::at(root), keep)).into_iter().collect();
    }
    let mut folders = BTreeMap::new();
    for partner in partners {
        for job in policies.scopes(partner).filter_map(|scope| policies.for_job(root, partner, &scope).ok()) {
            let Some(keep) = job.rule.policy.keep_replaced else { continue };
            let place = Destination { rest: RelativePath::default(), ..job.destination };
            let (_, longest) = folders.entry(place.base_path()).or_insert((place, keep));
            *longest = keep.max(*longest);
        }
    }
    folders.into_values().collect()
}
