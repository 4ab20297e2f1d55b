use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use eoj_protocol::types::{PartnerName, RelativePath};
use eoj_protocol::wire::{Entry, EntryKind, Offer, Refusal, RefusalCode};

use super::destination::under;
use super::template::Values;
use super::{Destination, Rule};
use crate::error::Failure;

/// What the policy means for one attempt at a job. A reload does not change it.
pub struct JobPolicy {
    pub rule: Arc<Rule>,
    pub destination: Destination,
    /// Folders that the job counts toward, and the bytes that each may hold.
    pub quotas: Vec<(PathBuf, u64)>,
    /// Folders under the job's that have a policy of their own.
    pub(super) narrower: Vec<RelativePath>,
}

fn refusal(why: String) -> Refusal {
    Refusal::permanent(RefusalCode::POLICY, why)
}

impl JobPolicy {
    /// Each entry's path as it is to be published. A fault here refuses the whole job.
    pub fn final_paths(&self, partner: &PartnerName, offer: &Offer) -> Result<Vec<RelativePath>, Refusal> {
        let Some(template) = &self.rule.template else {
            return Ok(offer.entries.iter().map(|entry| entry.path.clone()).collect());
        };
        let sequence = offer.sequence.map(|place| place.number);
        let values = Values { job: offer.job, sequence, partner, meta: &offer.meta, now: jiff::ZonedDateTime::now() };
        let mut owners = HashMap::new();
        let name = |entry: &Entry| {
            let offered = &entry.path;
            let path = if entry.has_data() { template.apply(offered, &values) } else { Ok(offered.clone()) };
            let path = path.map_err(|why| refusal(format!("the name template cannot name {offered}: {why}")))?;
            match owners.insert(path.clone(), offered.clone()) {
                Some(first) => {
                    Err(refusal(format!("the name template gives both {first} and {offered} the name {path}")))
                }
                None => Ok(path),
            }
        };
        offer.entries.iter().map(name).collect()
    }

    /// Whether the partner may learn what is in its folder.
    pub fn allows_sync(&self) -> bool {
        self.rule.policy.allow_sync
    }

    pub fn check_sync(&self) -> Result<(), Failure> {
        let why = if !self.allows_sync() {
            "`sync` needs --allow-sync at the receiver, since it lets a partner see what is there; `send` does not"
        } else if self.rule.template.is_some() {
            "files get other names there, by a template, so `sync` cannot find them again; use `send`"
        } else {
            return Ok(());
        };
        Err(Failure(refusal(why.into())))
    }

    /// Whether a sync may learn what has this entry's name.
    pub fn may_compare(&self, folder: &RelativePath, entry: &Entry) -> bool {
        let is_denied_folder = || !folder.join(&entry.path).is_ok_and(|whole| self.rule.filter.allows_folder(&whole));
        self.check(folder, entry, &entry.path).is_ok() && !(entry.kind == EntryKind::Folder && is_denied_folder())
    }

    /// `folder` is the job's, and `path` the entry's final one.
    pub fn check(&self, folder: &RelativePath, entry: &Entry, path: &RelativePath) -> Result<(), Refusal> {
        let offered = &entry.path;
        let whole = folder.join(offered).unwrap_or_default();
        let stays = |target: &eoj_protocol::types::LinkTarget| {
            self.destination.rest.join(offered).is_ok_and(|link| target.stays_within(&link))
        };
        let why = match &entry.kind {
            _ if let Some(own) = self.narrower.iter().find(|own| under(own, offered).is_some()) => {
                let own = folder.join(own).unwrap_or_default();
                format!("the folder {own} has a policy of its own, so name it as the destination to send {offered}")
            }
            EntryKind::Folder => return Ok(()),
            _ if !self.rule.filter.allows_file(&whole) => format!("the policy does not allow the name {whole}"),
            EntryKind::Link(target) if !stays(target) => {
                format!("the link {offered} leads out of the folder where it lands")
            }
            _ if entry.has_data() && path.name().len() > self.rule.longest_name() => {
                format!("the name {path} leaves no room for that of its done file")
            }
            _ => return self.check_size(offered, entry.size()),
        };
        Err(refusal(why))
    }

    pub fn check_size(&self, path: &RelativePath, size: u64) -> Result<(), Refusal> {
        match self.rule.policy.max_file_size {
            Some(most) if size > most => {
                Err(refusal(format!("{path} is larger than the {most} bytes that the policy allows")))
            }
            _ => Ok(()),
        }
    }
}
