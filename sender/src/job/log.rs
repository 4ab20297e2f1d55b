//! What a send or a route writes in the ledger for its jobs. All calls block.
//!
//! A job is recorded as sealed before its manifest goes out, since the receiver may then publish it at any moment.
//! The record lets a later run ask for the receipt, where it would otherwise send the files again.

use std::sync::Arc;

use eoj_agent::State;
use eoj_disk::Links;
use eoj_disk::source::{FolderCache, SourcePath};
use eoj_ledger::{HashCache, Listing, Query, Role, Tables};
use eoj_protocol::signed::{Content, Manifest, Signed};
use eoj_protocol::types::{Hash, Invalid, JobId, LedgerId};

use super::outcome::Delivered;
use super::plan::{Plan, Problem};
use super::record::{FolderId, Sealed};
use super::state::{Job, Seal};
use crate::Error;
use crate::destination::Destination;
use crate::source::Source;

pub struct SendLog {
    state: Arc<State>,
    /// The same for every run of one command. It names the lock that shows whether a sealed job still has its owner.
    owner: Hash,
    destination: Destination,
}

pub struct Unsealed {
    pub plan: Arc<Plan>,
    pub manifest: Manifest,
    /// The receiver's. With none, the job is signed and not recorded.
    pub ledger: Option<LedgerId>,
}

/// A sealed job, as the ledger has it.
pub struct Restored {
    pub plan: Plan,
    /// One for each entry.
    pub history: Vec<History>,
    seal: Seal,
}

#[derive(Debug, Clone, Copy)]
pub struct History {
    /// The one that its source was in.
    pub folder: Option<FolderId>,
    pub is_withdrawn: bool,
    /// A rerun has dealt with it, though not with all of its job.
    pub is_settled: bool,
}

impl SendLog {
    pub fn new(state: Arc<State>, owner: Hash, destination: Destination) -> Self {
        Self { state, owner, destination }
    }

    pub fn hash_cache(&self) -> &HashCache {
        &self.state.hash_cache
    }

    pub fn owner(&self) -> Hash {
        self.owner
    }

    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// Signs each manifest, and records the jobs in one commit. It frees each job's lists as soon as it has used them.
    pub fn seal(&self, jobs: Vec<Unsealed>) -> Result<Vec<Signed<Manifest>>, eoj_disk::Error> {
        let (mut manifests, mut records, mut folders) = (Vec::new(), Vec::new(), FolderCache::default());
        let keys = self.state.keys.get();
        for Unsealed { plan, manifest, ledger } in jobs {
            let lost = |why: Invalid| eoj_disk::Error::Unusable { path: self.state.folder.clone(), why: why.0 };
            let manifest = Signed::new(&manifest, keys.find(manifest.sender).map_err(lost)?);
            records.extend(
                ledger.map(|ledger| (plan.offer.job, Sealed::new(&plan, manifest.clone(), ledger, &mut folders))),
            );
            manifests.push(manifest);
        }
        if !records.is_empty() {
            let partner = self.destination.scope();
            self.state.ledger.commit(|tables| {
                records.into_iter().try_for_each(|(job, record)| tables.sealed().seal(self.owner, partner, job, record))
            })?;
        }
        Ok(manifests)
    }

    /// The sealed jobs of all sends to this partner, each with its owner, oldest first.
    pub fn sealed_by_sends(&self) -> Result<Vec<(JobId, Hash)>, Error> {
        self.state.ledger.read(|tables| tables.sealed().of_sends(self.destination.scope())).map_err(Error::storage)
    }

    /// Whether each is sealed.
    pub fn are_sealed(&self, jobs: impl Iterator<Item = JobId>) -> Result<Vec<bool>, Error> {
        let read = |tables: &Tables| jobs.map(|job| tables.sealed().contains(job)).collect();
        self.state.ledger.read(read).map_err(Error::storage)
    }

    /// `None` if it is not sealed.
    pub fn restore(&self, job: JobId) -> Result<Option<Restored>, Error> {
        let ledger = &self.state.ledger;
        let sealed = ledger.read(|tables| tables.sealed().get(job)).map_err(Error::storage)?;
        let damaged = |why| Error::config(format!("a job in the ledger {} is damaged: {why}", ledger.path().display()));
        sealed.map(|sealed| Restored::new(sealed, &self.state).map_err(damaged)).transpose()
    }

    pub fn write_receipt(&self, tables: &Tables, delivered: &Delivered) -> Query<()> {
        let (to, job) = (&self.destination, delivered.manifest.job);
        tables.receipts().add(Role::Sender, &to.name, to.partner(), job, &delivered.proof)
    }

    /// Call it last, so that after a crash the job is still sealed, and a rerun removes what is left.
    pub fn end_with_receipt(
        &self,
        delivered: &Delivered,
        files: &Listing,
        left: &[bool],
    ) -> Result<(), eoj_disk::Error> {
        self.state.ledger.commit(|tables| {
            tables.listings().correct(files)?;
            self.write_receipt(tables, delivered)?;
            unseal(tables, delivered.manifest.job, left)
        })
    }

    pub fn end_without_receipt(&self, job: JobId, left: &[bool]) -> Result<(), eoj_disk::Error> {
        self.state.ledger.commit(|tables| unseal(tables, job, left))
    }
}

impl Restored {
    fn new(Sealed { offer, sources, manifest, ledger }: Sealed, state: &State) -> Result<Self, Invalid> {
        // It may be from before a new key.
        let entries = manifest.verify(manifest.unchecked()?.sender)?.entries;
        let offer = eoj_protocol::wire::Offer::from(offer);
        if sources.len() != offer.entries.len() || entries.len() != sources.len() {
            return Err(Invalid::new("its lists differ in length"));
        }
        let (mut restored, mut history) = (Vec::new(), Vec::new());
        for (source, entry) in sources.into_iter().zip(entries) {
            let links = if source.is_followed { Links::Follow } else { Links::Keep };
            // Wherever its path leads by now, only this very version is read or removed.
            restored.push(Source::new(
                SourcePath::with_depth(&state.disk, &source.path, source.depth),
                links,
                source.version,
            ));
            let is_withdrawn = entry.content == Content::Withdrawn;
            history.push(History { folder: source.folder, is_withdrawn, is_settled: source.is_settled });
        }
        Ok(Self { plan: Plan::new(offer, restored)?, history, seal: Seal { manifest, ledger } })
    }

    pub fn into_job(self) -> Job {
        let mut job = Job::new(self.plan);
        job.set_seal(self.seal);
        for (entry, _) in self.history.iter().enumerate().filter(|(_, history)| history.is_withdrawn) {
            job.add_problem(entry, Problem::Changed);
        }
        job
    }
}

/// The job stays sealed if some of its sources are `left` for a later send to settle.
fn unseal(tables: &Tables, job: JobId, left: &[bool]) -> Query<()> {
    let sealed = if left.contains(&true) { tables.sealed().get::<Sealed>(job)? } else { None };
    let Some(mut sealed) = sealed else { return tables.sealed().unseal(job) };
    for (source, is_left) in sealed.sources.iter_mut().zip(left) {
        source.is_settled = !is_left;
    }
    tables.sealed().amend(job, &sealed)
}
