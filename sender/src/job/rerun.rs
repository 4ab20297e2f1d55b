//! Acts on the end of a job that an earlier send sealed. What it did not deliver, this send's walk will find.

use std::path::PathBuf;

use eoj_disk::source::{FolderCache, SourceFolder, Version};
use eoj_ledger::AuditKind;
use eoj_protocol::signed::{Content, Outcome};
use eoj_protocol::types::RelativePath;

use super::earlier::Stake;
use super::record::unseal_but;
use super::{Delivered, Plan};
use crate::route::Route;
use crate::session::AttemptError;
use crate::{Event, source};

/// A source that an earlier job has dealt with, and that this send's walk must pass over.
pub struct DoneEarlier {
    /// Under the partner's folder.
    pub target: RelativePath,
    pub path: PathBuf,
    pub version: Version,
}

pub(super) struct Rerun<'a> {
    route: &'a Route,
    plan: &'a Plan,
    stakes: &'a [Stake],
    folders: FolderCache,
    removed: usize,
    done: Vec<DoneEarlier>,
}

impl<'a> Rerun<'a> {
    pub fn new(route: &'a Route, plan: &'a Plan, stakes: &'a [Stake]) -> Self {
        Self { route, plan, stakes, folders: FolderCache::default(), removed: 0, done: Vec::new() }
    }

    pub fn with_receipt(mut self, delivered: Delivered) -> Result<Vec<DoneEarlier>, AttemptError> {
        let Delivered { manifest, receipt, .. } = &delivered;
        let mut left = vec![false; self.stakes.len()];
        let mut ours = left.clone();
        for (index, outcome) in receipt.outcomes.iter().enumerate().filter(|(_, outcome)| outcome.is_delivered()) {
            // Only a job that was to remove its sources had the receiver check that the target is not the source.
            let may_be_its_own_target = *outcome == Outcome::Unchanged && !self.was_to_go(index);
            match self.stakes[index] {
                Stake::Requested if self.route.remove_sources && may_be_its_own_target => {}
                Stake::Requested | Stake::Aside | Stake::Gone => ours[index] = true,
                Stake::Foreign => left[index] = true,
                Stake::None => {}
            }
        }
        self.plan.report_receipt(self.route, &delivered, |index| ours[index]);
        for index in (0..ours.len()).filter(|&index| ours[index]) {
            let content = &manifest.entries[index].content;
            self.plan.count_delivered(self.route, &delivered, index);
            self.put_away(index, content);
            let now = self.version_with(index, content);
            self.pass_over(index, now);
        }
        self.plan.record_receipt(self.route, &delivered, self.removed, &left)?;
        Ok(self.done)
    }

    /// Sending it again could deliver it twice, so that is left to a person. Each source is reported once.
    pub fn in_doubt(mut self, why: &str) -> Result<Vec<DoneEarlier>, AttemptError> {
        let (route, job) = (self.route, self.plan.offer.job);
        route.note(job, AuditKind::Interrupted, why);
        for (index, source) in self.plan.sources.iter().enumerate() {
            if matches!(self.stakes[index], Stake::Requested | Stake::Aside) {
                self.put_back(index);
                route.fail_in(Some(job), source.path(), why);
                let now = source.stat().map(Version::from).ok().filter(|now| source.version.looks_like(*now));
                self.pass_over(index, now);
            }
        }
        let left: Vec<_> = self.stakes.iter().map(|&stake| stake == Stake::Foreign).collect();
        route.shared.state.ledger.commit(|tables| unseal_but(tables, job, &left))?;
        Ok(self.done)
    }

    fn was_to_go(&self, index: usize) -> bool {
        self.plan.offer.entries[index].source.is_some()
    }

    fn put_away(&mut self, index: usize, content: &Content) {
        let (route, job, source) = (self.route, self.plan.offer.job, &self.plan.sources[index]);
        if self.stakes[index] == Stake::Gone {
            return;
        }
        if !route.remove_sources {
            return self.put_back(index);
        }
        match source::dispose(&mut self.folders, source, Some(content), (job, index), SourceFolder::remove) {
            Ok(_) => {
                self.removed += 1;
                route.report(Event::Removed { source: source.path().into() });
            }
            // The walk will find the new version.
            Err(_) if self.version_with(index, content).is_none() => {}
            Err(why) => route.fail_in(Some(job), source.path(), format!("it was delivered, but {why}")),
        }
    }

    /// The earlier send may have died with it renamed aside.
    fn put_back(&mut self, index: usize) {
        let (job, source) = (self.plan.offer.job, &self.plan.sources[index]);
        if self.was_to_go(index)
            && let Ok(folder) = self.folders.folder_of(&source.at)
            && let Err(why) = source::undo_dispose(&folder, source, (job, index))
        {
            let why = format!("it was delivered, but cannot get its name back: {}", eoj_disk::explain(&why));
            self.route.fail_in(Some(job), source.path(), why);
        }
    }

    fn version_with(&mut self, index: usize, content: &Content) -> Option<Version> {
        let source = &self.plan.sources[index];
        source.version_with(&*self.folders.folder_of(&source.at).ok()?, content).ok()?
    }

    /// `now` is its version, if it is still there.
    fn pass_over(&mut self, index: usize, now: Option<Version>) {
        let (offer, source) = (&self.plan.offer, &self.plan.sources[index]);
        if let Ok(target) = offer.folder.join(&offer.entries[index].path) {
            self.done.push(DoneEarlier { target, path: source.path().into(), version: now.unwrap_or(source.version) });
        }
    }
}
