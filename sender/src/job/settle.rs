//! Acts on a job's end: checks the receipt, removes sources, and reports each entry.

use eoj_protocol::signed::{Content, Manifest, Outcome, Receipt, Signed};
use eoj_protocol::wire::{EntryKind, OnConflict, Refusal, RefusalCode};
use eoj_store::ledger::{NoteKind, Role};
use eoj_store::source::{FolderCache, SourceFolder, Version};
use eoj_store::{describe_receipt, live};

use super::{Delivered, DoneEarlier, Job, Plan, Problem};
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
    /// The receiver cannot say whether it published the job, for this reason.
    InDoubt(String),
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
    ) -> impl FnOnce() -> Result<Settled, Setback> + use<> {
        let (plan, problems, manifest, is_inherited) =
            (self.plan.clone(), self.problems.clone(), self.manifest.clone(), self.is_inherited);
        let is_requested = self.is_requested.clone();
        move || {
            let mut settling = Settling {
                route: &route,
                plan: &plan,
                problems,
                is_inherited,
                is_requested,
                folders: FolderCache::default(),
                removed: 0,
                settled: Settled::default(),
            };
            match end {
                End::Receipt(receipt) => {
                    settling.with_receipt(Delivered::check(&route, manifest, receipt, &plan.sources)?)?
                }
                End::Refused(refusal) => settling.without_receipt(Some(refusal))?,
                End::InDoubt(why) => settling.in_doubt(&why)?,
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
    is_requested: Vec<bool>,
    folders: FolderCache,
    removed: usize,
    settled: Settled,
}

impl Settling<'_> {
    fn with_receipt(&mut self, Delivered { proof, manifest, receipt, .. }: Delivered) -> Result<(), Setback> {
        let (route, job) = (self.route, self.plan.offer.job);
        let source = |index: usize| Some(self.plan.sources[index].path().into());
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
            tables.add_proof(Role::Sender, &route.partner, route.peer(), job, &proof).and(tables.unseal(job))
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
    fn in_doubt(&mut self, why: &str) -> Result<(), Setback> {
        let (route, job) = (self.route, self.plan.offer.job);
        let why =
            format!("{why}, so this may or may not have been delivered; look there, and send it again if it was not");
        route.note(job, NoteKind::Interrupted, &why);
        for (index, source) in self.plan.sources.iter().enumerate() {
            match self.problems[index].take() {
                None if self.plan.offer.entries[index].kind != EntryKind::Folder => {
                    route.fail_in(Some(self.plan.offer.job), source.path(), &why);
                    let now = source.stat().map(Version::from).ok().filter(|now| source.version.looks_like(*now));
                    self.pass_over(index, now);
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
        let place = (manifest.job, index);
        // This send removes what it names, and what an earlier one had begun to.
        let was_to_go = self.plan.offer.entries[index].source.is_some();
        if route.remove_sources && (was_to_go || self.is_requested.get(index) == Some(&true)) {
            match source::dispose(&mut self.folders, source, Some(content), place, SourceFolder::remove) {
                Ok(_) => {
                    self.removed += 1;
                    route.report(Event::Removed { source: source.path().into() });
                }
                // The walk will find the new version.
                Err(_) if self.is_inherited && self.version_with(source, content).is_none() => {}
                Err(why) => route.fail_in(Some(manifest.job), source.path(), format!("it was delivered, but {why}")),
            }
        } else if was_to_go
            && let Ok(folder) = self.folders.folder_of(&source.at)
            && let Err(why) = source::undo_dispose(&folder, source, place)
        {
            let why = format!("it was delivered, but cannot get its name back: {}", eoj_store::explain(&why));
            route.fail_in(Some(manifest.job), source.path(), why);
        }
        if self.is_inherited {
            let now = self.version_with(source, content);
            self.pass_over(index, now);
        }
    }

    fn version_with(&mut self, source: &Source, content: &Content) -> Option<Version> {
        source.version_with(&*self.folders.folder_of(&source.at).ok()?, content).ok()?
    }

    /// Has this send's walk leave out an earlier job's source. `now` is its version, if it is still there.
    fn pass_over(&mut self, index: usize, now: Option<Version>) {
        let (offer, source) = (&self.plan.offer, &self.plan.sources[index]);
        if self.is_inherited
            && let Ok(target) = offer.folder.join(&offer.entries[index].path)
        {
            let version = now.unwrap_or(source.version);
            self.settled.done_earlier.push(DoneEarlier { target, path: source.path().into(), version });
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
                Ok(item) => self.settled.again.push(item),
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
