//! Acts on a job's end: checks the receipt, removes sources, and reports each entry.

use eoj_protocol::signed::{Content, Manifest, Outcome, Receipt, Signed};
use eoj_protocol::wire::{EntryKind, OnConflict, Refusal, RefusalCode};
use eoj_store::ledger::{NoteKind, Role};
use eoj_store::{describe_receipt, live};

use super::{Delivered, Job, Plan, Problem};
use crate::Event;
use crate::route::Route;
use crate::session::Setback;
use crate::source::{self, Item, Source, unreadable};

/// Times that a file may change while being sent, before it is reported.
const MOST_CHANGES: u8 = 3;

/// How the receiver ended a job.
pub enum End {
    Receipt(Signed<Receipt>),
    Refused(Refusal),
    Cancelled,
    /// The receiver has lost the ledger that would say whether it published the job.
    InDoubt,
}

#[derive(Default)]
pub struct Settled {
    /// Sources to send in a new job.
    pub again: Vec<Item>,
    /// What an earlier run's job has dealt with, which this run's walk must pass over.
    pub done_earlier: Vec<Source>,
}

impl Job {
    /// The work blocks, so it is handed back to run on another thread.
    pub fn settlement(
        &self,
        route: std::sync::Arc<Route>,
        end: End,
    ) -> impl FnOnce() -> Result<Settled, Setback> + use<> {
        let (plan, problems, manifest, is_inherited) =
            (self.plan.clone(), self.problems.clone(), self.manifest.clone(), self.is_inherited);
        move || {
            let mut settling = Settling {
                route: &route,
                plan: &plan,
                problems,
                is_inherited,
                removed: 0,
                settled: Settled::default(),
            };
            match end {
                End::Receipt(receipt) => {
                    settling.with_receipt(Delivered::check(&route, manifest, receipt, &plan.sources)?)?
                }
                End::Refused(refusal) => settling.without_receipt(Some(refusal))?,
                End::InDoubt => settling.in_doubt()?,
                End::Cancelled => settling.without_receipt(None)?,
            }
            Ok(settling.settled)
        }
    }
}

struct Settling<'a> {
    route: &'a Route,
    plan: &'a Plan,
    problems: Vec<Option<Problem>>,
    is_inherited: bool,
    removed: usize,
    settled: Settled,
}

impl Settling<'_> {
    fn with_receipt(&mut self, Delivered { proof, manifest, receipt, .. }: Delivered) -> Result<(), Setback> {
        let (route, job) = (self.route, self.plan.offer.job);
        let source = |index: usize| Some(self.plan.sources[index].path.clone());
        route.report(Event::Receipt(describe_receipt(&route.partner, &manifest, &receipt, source)));
        route.note(job, NoteKind::Published, receipt.summary());
        route.count(live::Outcome::of(&receipt));
        for (index, outcome) in receipt.outcomes.into_iter().enumerate() {
            match (outcome, self.problems[index].take()) {
                (outcome, _) if outcome.is_delivered() => self.delivered(index, &manifest, &outcome),
                (Outcome::Skipped, _) => self.left_out(
                    index,
                    Some(Problem::Refused(Refusal::for_good(RefusalCode::CONFLICT, "the name is taken"))),
                ),
                (Outcome::Refused(refusal), _) => self.left_out(index, Some(Problem::Refused(refusal))),
                (_, Some(problem)) => self.left_out(index, Some(problem)),
                (_, None) => self.left_out(
                    index,
                    Some(Problem::Refused(Refusal::for_good(RefusalCode::INVALID, "the receipt leaves it out"))),
                ),
            }
        }
        if route.remove_sources {
            // A source that came back after a power cut, with its job forgotten, would be sent again.
            source::flush_folders(&self.plan.sources)?;
            route.note(job, NoteKind::Removed, format!("{} of its sources", self.removed));
        }
        // Last, so that after a crash the job is still sealed, and a rerun removes what is left.
        let record = |tables: &eoj_store::ledger::Tables| {
            tables.correct_listing(&self.plan.listing(route))?;
            tables.add_proof(Role::Sender, &route.partner, route.key, job, &proof).and(tables.unseal(job))
        };
        Ok(route.shared.state.ledger.commit(record)?)
    }

    fn without_receipt(&mut self, refusal: Option<Refusal>) -> Result<(), Setback> {
        let job = self.plan.offer.job;
        self.route.count(if refusal.is_some() { live::Outcome::Refused } else { live::Outcome::Cancelled });
        match &refusal {
            Some(refusal) => self.route.note(job, NoteKind::Refused, refusal),
            None => self.route.note(job, NoteKind::Cancelled, "a source changed"),
        }
        self.route.shared.state.ledger.commit(|tables| tables.unseal(job))?;
        for index in 0..self.problems.len() {
            let problem = self.problems[index].take().or(refusal.clone().map(Problem::Refused));
            self.left_out(index, problem);
        }
        Ok(())
    }

    /// Sending it again could deliver it twice, so that is left to a person. It is reported once.
    fn in_doubt(&mut self) -> Result<(), Setback> {
        let (route, job) = (self.route, self.plan.offer.job);
        let why = format!(
            "{} has lost its ledger, so this may or may not have been delivered; look there, and send it again if it was not",
            route.partner
        );
        route.note(job, NoteKind::Interrupted, &why);
        for (index, source) in self.plan.sources.iter().enumerate() {
            match self.problems[index].take() {
                None if self.plan.offer.entries[index].kind != EntryKind::Folder => {
                    route.fail_in(Some(self.plan.offer.job), &source.path, &why);
                    self.settled.done_earlier.extend(self.is_inherited.then(|| source.clone()));
                }
                problem => self.left_out(index, problem),
            }
        }
        Ok(route.shared.state.ledger.commit(|tables| tables.unseal(job))?)
    }

    fn delivered(&mut self, index: usize, manifest: &Manifest, outcome: &Outcome) {
        let (route, source, content) = (self.route, &self.plan.sources[index], &manifest.entries[index].content);
        route.tally.count(|summary| match content {
            Content::File { size, .. } => {
                summary.files += 1;
                summary.unchanged += u64::from(*outcome == Outcome::Unchanged);
                summary.bytes += size;
                summary.chunks += self.plan.layout.chunks_of(index).len() as u64;
            }
            Content::Link(_) => summary.links += 1,
            // The walk offers every folder again.
            _ => summary.folders += u64::from(!self.is_inherited),
        });
        if *content == Content::Folder {
            return;
        }
        if self.is_inherited {
            self.settled.done_earlier.push(source.clone());
        }
        if route.remove_sources {
            match source::dispose(source, Some(content), manifest.job, index, |path| std::fs::remove_file(path)) {
                Ok(_) => {
                    self.removed += 1;
                    route.report(Event::Removed { source: source.path.clone() });
                }
                // The walk will find the new version.
                Err(_) if self.is_inherited && source.stat().is_ok_and(|stat| source.version != stat.into()) => {}
                Err(why) => {
                    route.fail_in(Some(self.plan.offer.job), &source.path, format!("it was delivered, but {why}"))
                }
            }
        }
    }

    /// With no `problem`, the entry's only fault was to be in a job that was cancelled.
    fn left_out(&mut self, index: usize, problem: Option<Problem>) {
        let (route, source) = (self.route, &self.plan.sources[index]);
        let changes = source.changes + u8::from(problem.is_some());
        match problem {
            _ if self.is_inherited => {}
            Some(Problem::Refused(refusal))
                if refusal.code == RefusalCode::CONFLICT && route.on_conflict == OnConflict::Skip =>
            {
                route.tally.count(|summary| summary.skipped += 1);
                route.report(Event::Skipped { source: source.path.clone() });
            }
            Some(Problem::Refused(refusal)) => {
                route.fail_in(Some(self.plan.offer.job), &source.path, format!("on {}: {refusal}", route.partner))
            }
            Some(Problem::Unreadable(why)) => route.fail_in(Some(self.plan.offer.job), &source.path, why),
            _ if self.plan.spool.is_some() => {
                route.fail_in(Some(self.plan.offer.job), &source.path, "the receiver cancelled it")
            }
            Some(Problem::Changed) if changes >= MOST_CHANGES => {
                route.fail_in(
                    Some(self.plan.offer.job),
                    &source.path,
                    "it kept changing while it was sent; send it when nothing is writing to it",
                );
            }
            Some(Problem::Changed) | None => match self.look_again(index, changes) {
                Ok(item) => self.settled.again.push(item),
                Err(why) => route.fail_in(Some(self.plan.offer.job), &source.path, why),
            },
        }
    }

    fn look_again(&self, index: usize, changes: u8) -> Result<Item, String> {
        let (entry, old) = (&self.plan.offer.entries[index], &self.plan.sources[index]);
        let stat = old.stat().map_err(|why| unreadable(&why))?;
        let item =
            Item::new(self.route, Source { version: stat.into(), changes, ..old.clone() }, entry.path.clone(), stat)?;
        if (item.entry.kind == EntryKind::Folder) != (entry.kind == EntryKind::Folder) {
            return Err(format!("it became {} while it was sent", stat.kind));
        }
        Ok(item)
    }
}
