//! Acts on a job's end: checks the receipt, removes sources, and reports each entry.

use eoj_agent::{describe_receipt, live};
use eoj_disk::source::{FolderCache, SourceFolder};
use eoj_ledger::{AuditKind, Role, Tables};
use eoj_protocol::signed::{Content, Outcome, Receipt, Signed};
use eoj_protocol::wire::{EntryKind, OnConflict, Refusal, RefusalCode};

use super::record::unseal_but;
use super::rerun::Rerun;
use super::{Delivered, DoneEarlier, Job, Plan, Problem};
use crate::Event;
use crate::route::Route;
use crate::session::AttemptError;
use crate::source::{self, Item, Source, unreadable};

/// Times that a file may change while being sent, before it is reported.
const MOST_CHANGES: u8 = 3;

/// How the receiver ended a job.
pub enum End {
    Receipt(Signed<Receipt>),
    Refused(Refusal),
    Cancelled,
    InDoubt(Doubt),
}

/// The receiver cannot say whether it published a job.
pub struct Doubt {
    pub why: String,
    /// It will say so for as long as the job has this id.
    pub needs_new_id: bool,
}

#[derive(Default)]
pub struct Settled {
    /// Sources to send in a new job.
    pub again: Vec<Item>,
    pub done_earlier: Vec<DoneEarlier>,
}

impl Job {
    /// The work blocks, so it is handed back to run on another thread.
    pub fn settlement(
        &self,
        route: std::sync::Arc<Route>,
        end: End,
    ) -> impl FnOnce() -> Result<Settled, AttemptError> + use<> {
        let (plan, problems, manifest) = (self.plan.clone(), self.problems.clone(), self.manifest.clone());
        let stakes = self.is_recovered.then(|| self.stakes.clone());
        move || {
            let rerun = stakes.as_ref().map(|stakes| Rerun::new(&route, &plan, stakes));
            let mut settling = Settling { route: &route, plan: &plan, problems, again: Vec::new() };
            let mut done_earlier = Vec::new();
            match end {
                End::Receipt(receipt) => {
                    let delivered = Delivered::check(&route, manifest, receipt, &plan.sources)?;
                    match rerun {
                        Some(rerun) => done_earlier = rerun.with_receipt(delivered)?,
                        None => settling.with_receipt(delivered)?,
                    }
                }
                End::InDoubt(Doubt { why, .. }) => {
                    let why = format!(
                        "{why}, so this may or may not have been delivered; look there, and send it again if it was not"
                    );
                    match rerun {
                        Some(rerun) => done_earlier = rerun.in_doubt(&why)?,
                        None => settling.in_doubt(&why)?,
                    }
                }
                End::Refused(refusal) if rerun.is_some() => plan.record_no_receipt(&route, Some(&refusal))?,
                End::Cancelled if rerun.is_some() => plan.record_no_receipt(&route, None)?,
                End::Refused(refusal) => settling.without_receipt(Some(refusal))?,
                End::Cancelled => settling.without_receipt(None)?,
            }
            Ok(Settled { again: settling.again, done_earlier })
        }
    }
}

impl Plan {
    /// The report has only the entries that `is_ours` picks.
    pub(super) fn report_receipt(&self, route: &Route, delivered: &Delivered, is_ours: impl Fn(usize) -> bool) {
        let Delivered { manifest, receipt, .. } = delivered;
        let source = |index: usize| is_ours(index).then(|| self.sources[index].path().into());
        let mut described = describe_receipt(&route.partner, manifest, receipt, source);
        described.deliveries.retain(|delivery| delivery.source.is_some());
        route.report(Event::Receipt(described));
        route.note(self.offer.job, AuditKind::Published, receipt.summary());
        route.count(live::JobResult::of(receipt));
    }

    pub(super) fn count_delivered(&self, route: &Route, delivered: &Delivered, index: usize) {
        route.tally.count(|summary| match delivered.manifest.entries[index].content {
            Content::File { size, .. } => {
                summary.files += 1;
                summary.unchanged += u64::from(delivered.receipt.is_unchanged(index));
                summary.bytes += size;
                summary.chunks += self.layout.chunks_of(index).len() as u64;
            }
            Content::Link(_) => summary.links += 1,
            _ => summary.folders += 1,
        });
    }

    /// It comes last, so that after a crash the job is still sealed, and a rerun removes what is left.
    pub(super) fn record_receipt(
        &self,
        route: &Route,
        delivered: &Delivered,
        removed: usize,
        left: &[bool],
    ) -> Result<(), AttemptError> {
        let job = self.offer.job;
        if route.remove_sources {
            // A source that came back after a power cut, with its job forgotten, would be sent again.
            source::sync_folders(&self.sources)?;
            route.note(job, AuditKind::Removed, format!("{removed} of its sources"));
        }
        let record = |tables: &Tables| {
            tables.listings().correct(&self.listing(route))?;
            tables.receipts().add(Role::Sender, &route.partner, route.peer(), job, &delivered.proof)?;
            unseal_but(tables, job, left)
        };
        Ok(route.shared.state.ledger.commit(record)?)
    }

    fn record_no_receipt(&self, route: &Route, refusal: Option<&Refusal>) -> Result<(), AttemptError> {
        let job = self.offer.job;
        route.count(if refusal.is_some() { live::JobResult::Refused } else { live::JobResult::Cancelled });
        match refusal {
            Some(refusal) => route.note(job, AuditKind::Refused, refusal),
            None => route.note(job, AuditKind::Cancelled, "a source changed"),
        }
        Ok(route.shared.state.ledger.commit(|tables| tables.sealed().unseal(job))?)
    }
}

/// For a job of this send.
struct Settling<'a> {
    route: &'a Route,
    plan: &'a Plan,
    problems: Vec<Option<Problem>>,
    again: Vec<Item>,
}

impl Settling<'_> {
    fn with_receipt(&mut self, delivered: Delivered) -> Result<(), AttemptError> {
        let (mut folders, mut removed) = (FolderCache::default(), 0);
        self.plan.report_receipt(self.route, &delivered, |_| true);
        for (index, outcome) in delivered.receipt.outcomes.iter().enumerate() {
            let refused = |code, why| Problem::Refused(Refusal::permanent(code, why));
            let problem = match (outcome, self.problems[index].take()) {
                (outcome, _) if outcome.is_delivered() => {
                    self.plan.count_delivered(self.route, &delivered, index);
                    removed +=
                        usize::from(self.remove(&mut folders, index, &delivered.manifest.entries[index].content));
                    continue;
                }
                (Outcome::Skipped, _) => refused(RefusalCode::CONFLICT, "the name is taken"),
                (Outcome::Refused(refusal), _) => Problem::Refused(refusal.clone()),
                (_, Some(problem)) => problem,
                (_, None) => refused(RefusalCode::INVALID, "the receipt leaves it out"),
            };
            self.left_out(index, Some(problem));
        }
        self.plan.record_receipt(self.route, &delivered, removed, &[])
    }

    /// Returns whether it was to be removed, and has been.
    fn remove(&self, folders: &mut FolderCache, index: usize, content: &Content) -> bool {
        let (route, job, source) = (self.route, self.plan.offer.job, &self.plan.sources[index]);
        if !route.remove_sources || *content == Content::Folder {
            return false;
        }
        let removed = source::dispose(folders, source, Some(content), (job, index), SourceFolder::remove);
        match &removed {
            Ok(_) => route.report(Event::Removed { source: source.path().into() }),
            Err(why) => route.fail_in(Some(job), source.path(), format!("it was delivered, but {why}")),
        }
        removed.is_ok()
    }

    fn without_receipt(&mut self, refusal: Option<Refusal>) -> Result<(), AttemptError> {
        self.plan.record_no_receipt(self.route, refusal.as_ref())?;
        for index in 0..self.problems.len() {
            let problem = self.problems[index].take().or(refusal.clone().map(Problem::Refused));
            self.left_out(index, problem);
        }
        Ok(())
    }

    /// Sending it again could deliver it twice, so that is left to a person.
    fn in_doubt(&mut self, why: &str) -> Result<(), AttemptError> {
        let (route, job) = (self.route, self.plan.offer.job);
        route.note(job, AuditKind::Interrupted, why);
        for (index, source) in self.plan.sources.iter().enumerate() {
            match self.problems[index].take() {
                None if self.plan.offer.entries[index].kind != EntryKind::Folder => {
                    route.fail_in(Some(job), source.path(), why)
                }
                problem => self.left_out(index, problem),
            }
        }
        Ok(route.shared.state.ledger.commit(|tables| tables.sealed().unseal(job))?)
    }

    /// With no `problem`, the entry's only fault was to be in a job that was cancelled.
    fn left_out(&mut self, index: usize, problem: Option<Problem>) {
        let (route, source) = (self.route, &self.plan.sources[index]);
        let changes = source.changes + u8::from(problem.is_some());
        match problem {
            Some(Problem::Refused(refusal))
                if refusal.code == RefusalCode::CONFLICT && route.on_conflict == OnConflict::Skip =>
            {
                route.tally.count(|summary| summary.skipped += 1);
                route.report(Event::Skipped { source: source.path().into() });
            }
            Some(Problem::Refused(refusal)) => {
                route.fail_in(Some(self.plan.offer.job), source.path(), format!("on {}: {refusal}", route.partner))
            }
            Some(Problem::Unreadable(why)) => route.fail_in(Some(self.plan.offer.job), source.path(), why),
            _ if self.plan.spool.is_some() => {
                route.fail_in(Some(self.plan.offer.job), source.path(), "the receiver cancelled it")
            }
            Some(Problem::Changed) if changes >= MOST_CHANGES => {
                route.fail_in(
                    Some(self.plan.offer.job),
                    source.path(),
                    "it kept changing while it was sent; send it when nothing is writing to it",
                );
            }
            Some(Problem::Changed) | None => match self.look_again(index, changes) {
                Ok(item) => self.again.push(item),
                Err(why) => route.fail_in(Some(self.plan.offer.job), source.path(), why),
            },
        }
    }

    fn look_again(&self, index: usize, changes: u8) -> Result<Item, String> {
        let (entry, old) = (&self.plan.offer.entries[index], &self.plan.sources[index]);
        let folder = old.at.folder().map_err(|why| unreadable(&why))?;
        let stat = old.stat_in(&folder).map_err(|why| unreadable(&why))?;
        let source = Source { version: stat.into(), changes, ..old.clone() };
        let mut item = Item::new(self.route, &folder, source, entry.path.clone(), stat)?;
        item.entry.is_in_tree = entry.is_in_tree;
        if (item.entry.kind == EntryKind::Folder) != (entry.kind == EntryKind::Folder) {
            return Err(format!("it became {} while it was sent", stat.kind));
        }
        Ok(item)
    }
}
