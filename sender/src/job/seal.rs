//! Fixes what a job holds, and records that before its manifest goes out.
//!
//! From then on the receiver may publish at any moment. The record lets a later run ask for the
//! receipt, where it would otherwise send the files again.

use std::sync::Arc;

use eoj_protocol::chunk::file_hash;
use eoj_protocol::signed::{Content, Manifest, Signed};
use eoj_protocol::types::{Invalid, JobId, LedgerId};
use eoj_protocol::wire::{EntryKind, Offer};
use eoj_store::ledger::{Query, Tables};
use eoj_store::unblock;
use serde::{Deserialize, Serialize};

use super::read::check_empty;
use super::{Job, Plan, Problem};
use crate::Error;
use crate::route::Route;
use crate::source::Source;

/// A change here is a change of the ledger's format.
#[derive(Serialize, Deserialize)]
struct Sealed {
    offer: Offer,
    sources: Vec<Source>,
    manifest: Signed<Manifest>,
    /// The receiver's. If it has another by now, it cannot know whether it published this job.
    ledger: LedgerId,
}

/// Only their receipts are wanted.
pub fn load_sealed(route: &Route) -> Result<Vec<Job>, Error> {
    let sealed: Vec<Sealed> =
        route.shared.state.ledger.read(|tables| tables.sealed(route.identity)).map_err(Error::storage)?;
    sealed.into_iter().map(|sealed| sealed.revive(route, true)).collect()
}

pub fn is_sealed(tables: &Tables, job: JobId) -> Query<bool> {
    Ok(tables.sealed_job::<Sealed>(job)?.is_some())
}

impl Sealed {
    fn revive(self, route: &Route, is_inherited: bool) -> Result<Job, Error> {
        let (Self { offer, sources, manifest, ledger }, state) = (self, &route.shared.state);
        let damaged =
            |why| Error::config(format!("a job in the ledger {} is damaged: {why}", state.ledger.path().display()));
        let entries = manifest.verify(state.key.public()).map_err(damaged)?.entries;
        if sources.len() != offer.entries.len() || entries.len() != sources.len() {
            return Err(damaged(Invalid::new("its lists differ in length")));
        }
        let problems =
            entries.iter().map(|entry| (entry.content == Content::Withdrawn).then_some(Problem::Changed)).collect();
        let job = Job::from_offer(offer, sources).map_err(damaged)?;
        Ok(Job { problems, manifest: Some(manifest), ledger: Some(ledger), is_inherited, ..job })
    }
}

impl Job {
    /// `None` if it is not sealed. It is taken up where it was, or with `call_off` only asked about.
    pub fn revive(route: &Route, job: JobId, call_off: bool) -> Result<Option<Self>, Error> {
        let sealed: Option<Sealed> =
            route.shared.state.ledger.read(|tables| tables.sealed_job(job)).map_err(Error::storage)?;
        sealed.map(|sealed| sealed.revive(route, call_off)).transpose()
    }

    /// Call it once every chunk is hashed. `None` if the job was sealed before, and its sources are not those any more.
    pub(super) async fn seal(
        &mut self,
        route: &Arc<Route>,
        ledger: LedgerId,
    ) -> Result<Option<Signed<Manifest>>, eoj_store::Error> {
        if self.manifest.is_none() {
            let (plan, mut problems) = (self.plan.clone(), self.problems.clone());
            self.problems = unblock(move || {
                (0..problems.len())
                    .for_each(|index| problems[index] = problems[index].take().or_else(|| plan.last_look(index).err()));
                problems
            })
            .await;
        }
        let key = &route.shared.state.key;
        let contents = (0..self.problems.len()).map(|index| self.content(index));
        let manifest = Signed::new(&Manifest::new(&self.plan.offer, key.public(), route.key, contents), key);
        if let Some(sealed) = &self.manifest {
            return Ok((*sealed == manifest).then_some(manifest));
        }

        // No later run could take a stream up again.
        if self.plan.spool.is_some() {
            (self.manifest, self.ledger) = (Some(manifest), Some(ledger));
            return Ok(self.manifest.clone());
        }
        let sources = self.plan.sources.iter().map(Source::absolute).collect();
        let (sealed, route) = (Sealed { offer: self.plan.offer.clone(), sources, manifest, ledger }, route.clone());
        let commit = move || {
            route
                .shared
                .state
                .ledger
                .commit(|tables| tables.seal(route.identity, sealed.offer.job, &sealed))
                .map(|()| sealed.manifest)
        };
        (self.manifest, self.ledger) = (Some(unblock(commit).await?), Some(ledger));
        Ok(self.manifest.clone())
    }

    fn content(&self, index: usize) -> Content {
        match &self.plan.offer.entries[index].kind {
            _ if self.problems[index].is_some() => Content::Withdrawn,
            EntryKind::Folder => Content::Folder,
            EntryKind::Link(target) => Content::Link(target.clone()),
            EntryKind::File { .. } | EntryKind::Stream => {
                let chunks = self.plan.layout.chunks_of(index);
                Content::File {
                    size: self.plan.layout.size_of(index),
                    hash: file_hash(&self.hashes[chunks.start as usize..chunks.end as usize]),
                }
            }
        }
    }
}

impl Plan {
    fn last_look(&self, index: usize) -> Result<(), Problem> {
        let source = &self.sources[index];
        match self.offer.entries[index].kind {
            // A folder changes whenever a name in it does, which is no matter.
            EntryKind::Folder | EntryKind::Stream => Ok(()),
            _ if !source.is_unchanged() => Err(Problem::Changed),
            EntryKind::File { size: 0, .. } => check_empty(source),
            _ => Ok(()),
        }
    }
}
