//! Looks at the destination before any data is sent: what it cannot take, and what is in the way.

use std::path::PathBuf;
use std::sync::Arc;

use eoj_agent::network::KnownHost;
use eoj_agent::{Lock, State};
use eoj_disk::{Accounts, Buffers, Context, Error};
use eoj_ledger::Claim;
use eoj_protocol::chunk::Layout;
use eoj_protocol::limits::MIB;
use eoj_protocol::signed::Outcome;
use eoj_protocol::types::{Hash, PartnerName, Printable, RelativePath};
use eoj_protocol::wire::{
    Compare, Entry, EntryKind, Findings, Offer, OnConflict, Refusal, RefusalCode, Survey, Verdicts, Version,
};

use super::adopt::take_stock;
use super::compare::Comparer;
use super::copies::Copies;
use super::duplicates::mark_duplicates;
use super::likeness::Assessor;
use super::look::Look;
use super::partials::{Partials, has_many_files};
use super::plan::{JobPlan, SyncPlan};
use super::probe::DestinationProbe;
use super::progress::Progress;
use super::reach::Reach;
use super::references::check_reference;
use super::survey::Surveyor;
use super::target::Target;
use super::target_state::{TargetState, target_state};
use crate::error::Failure;
use crate::memory::{Budget, Overdraft, Permit};
use crate::policy::{CurrentPolicies, JobPolicy, OtherPlaces, Policies, Quotas};
use crate::report::Reporter;
use crate::spelling::Spellings;
use crate::staging::{PartialLock, PartialName, Root, Staging, handover};
use crate::tree::Tree;

/// What admission found and reserved.
pub struct Admitted {
    pub partner: KnownHost,
    /// Of the protocol, on its connection.
    pub version: Version,
    pub offer: Arc<Offer>,
    pub layout: Layout,
    pub names: Vec<PartialName>,
    pub most_arriving: usize,
    /// See [`Inspector::lock_job`]. It goes before the lock on its names, for which the next attempt waits.
    pub job_lock: Option<Lock>,
    /// In a group, the job is this node's for as long as no other takes this.
    pub claim: Option<Claim>,
    pub lock: PartialLock,
    pub memory: Permit,
    pub overdraft: Option<Overdraft>,
}

pub struct Inspector {
    root: Arc<Root>,
    state: Arc<State>,
    policies: CurrentPolicies,
    reporter: Reporter,
    quotas: Quotas,
    buffers: Buffers,
    long_streams: Budget,
}

impl Inspector {
    pub fn new(
        root: Arc<Root>,
        state: Arc<State>,
        policies: CurrentPolicies,
        reporter: Reporter,
        buffers: Buffers,
        long_streams: Budget,
    ) -> Self {
        let quotas = Quotas::new(state.clone());
        Self { root, state, policies, reporter, quotas, buffers, long_streams }
    }

    /// Where a job's entries would go, if nothing stands in the way.
    pub fn folder_for(&self, partner: &KnownHost, offer: &Offer) -> PathBuf {
        match self.policies.get().for_job(self.root.path(), &partner.name, &offer.folder) {
            Ok(policy) => policy.destination.path_of(&RelativePath::default()),
            Err(_) => self.root.path().into(),
        }
    }

    /// One-off receivers share a ledger, which knows nothing of a job until its intent. Without this, one could answer that a
    /// job was cancelled while another is about to publish it.
    pub fn lock_job(&self, Admitted { partner, offer, .. }: &Admitted) -> Result<Option<Lock>, Failure> {
        if !self.root.is_one_off() {
            return Ok(None);
        }
        let lock = self.state.try_lock(Hash::of_parts("eoj job", [&partner.identity.id.0[..], &offer.job.0]));
        let lock = lock.map_err(|error| Failure::from(error).retryable())?;
        lock.map(Some).ok_or_else(|| Failure::interrupted("an earlier run still has this job"))
    }

    /// See [`Root::is_local`].
    pub fn is_local(&self) -> bool {
        self.root.is_local()
    }

    pub fn check_asked(&self, offer: &Offer) -> Result<(), Refusal> {
        self.policies.get().asked().map_or(Ok(()), |asked| asked.check(offer))
    }

    /// Answers one page of a sync. It changes nothing at the destination.
    ///
    /// It reads files only for as long as `is_wanted` says so.
    pub fn compare(
        &self,
        partner: &KnownHost,
        compare: &Compare,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Verdicts, Failure> {
        let (policies, folder) = (self.policies.get(), &compare.folder);
        let policy = policies.for_job(self.root.path(), &partner.name, folder)?;
        policy.check_sync()?;
        let questions = compare.questions()?;
        let entries = || questions.iter().map(|(entry, _)| entry);
        policy.check_rights(entries())?;
        if let Some(asked) = policies.asked() {
            asked.check_entries(folder, entries()).map_err(Failure)?;
        }
        let Look { staging, probe, .. } = self.look(partner, &policy)?;
        let reach = self.reach(&policies, partner, (&policy, folder), &staging)?;
        Ok(Comparer::new(&policy, compare, &staging, probe, reach, is_wanted).answer(&questions))
    }

    /// The same for a survey. It gives the last page, and `send` takes those before.
    pub fn survey(
        &self,
        partner: &KnownHost,
        survey: &Survey,
        send: &dyn Fn(Findings) -> bool,
    ) -> Result<Findings, Failure> {
        let (policies, folder) = (self.policies.get(), &survey.folder);
        let policy = policies.for_job(self.root.path(), &partner.name, folder)?;
        if survey.is_for_deletion {
            policy.check_deletion()?
        } else {
            policy.check_sync()?
        }
        if let Some(asked) = policies.asked() {
            asked.check_entries(folder, [].into_iter()).map_err(Failure)?;
        }
        let staging = self.look(partner, &policy)?.staging;
        let reach = self.reach(&policies, partner, (&policy, folder), &staging)?;
        if survey.is_for_deletion {
            reach.check_deletion()?;
        }
        Surveyor::new(reach, &staging, send).run(survey)
    }

    /// `is_half_published` says whether an intent needs that partial where it is.
    pub fn inspect_targets(
        &self,
        admitted: Admitted,
        last_look: &mut Option<Look>,
        is_half_published: impl Fn(PartialName) -> Result<bool, Error>,
    ) -> Result<Partials, Failure> {
        let (partials, look) = self.plan_targets(admitted, last_look)?;
        let plan = partials.plan();
        let names = plan.targets.iter().map(|target| target.partial.name);
        if plan.staging.is_bucket() {
            // An attempt that could not reach the ledger has left uploads that it does not know of yet.
            plan.staging.sync_names()?;
        }
        self.root.take_over_partials(&plan.staging, names.clone(), &is_half_published)?;
        if self.state.node.is_some() {
            // A small job is sent again sooner than every node's folder is listed.
            let is_large =
                plan.is_stream() || plan.offer.entries.iter().map(Entry::size).fold(0, u64::saturating_add) >= MIB;
            let mut copies = handover::take_over(
                &self.state.ledger,
                &plan.staging,
                &names.collect::<Vec<_>>(),
                is_large,
                &is_half_published,
            )?;
            for target in &plan.targets {
                _ = target.earlier_copies.set(copies.remove(&target.partial.name).unwrap_or_default());
            }
        }
        let mut outcomes = partials.progress().outcomes.clone();
        let policies = self.policies.get();
        let reach = self.check_references(&policies, plan, &mut outcomes)?;
        if plan.offer.on_conflict == OnConflict::Rename {
            aim_at_copies(plan, &outcomes)?;
        }
        partials.uploads().iter().try_for_each(|uploads| uploads.choose_suffixes())?;
        let (tree, mut spellings) = (plan.tree_for(&outcomes, &mut look.last_tree)?, plan.spellings());
        let (mut assessor, mut needed) = (Assessor::new(plan, &self.state, reach), 0u64);
        for (index, outcome) in outcomes.iter_mut().enumerate() {
            let state = match outcome.take() {
                Some(outcome) => TargetState::Decided(outcome),
                None => unless_permanent(target_state(plan, &self.state, tree, &mut spellings, index))?
                    .unwrap_or_else(|refusal| TargetState::Decided(Outcome::Refused(refusal))),
            };
            match state {
                TargetState::Decided(outcome) => {
                    plan.check_all_or_none(index, &outcome)?;
                    partials.progress().decide(index, outcome);
                    continue;
                }
                TargetState::SameLink(old) => {
                    *plan.targets[index].old.lock() = Some(old);
                    partials.progress().decide(index, Outcome::Unchanged);
                }
                TargetState::Compare(old) => *plan.targets[index].old.lock() = Some(old),
                TargetState::Send => {}
            }
            let cached = assessor.assess(index);
            needed = needed.saturating_add(take_stock(&partials, self.root.run(), index, cached.unwrap_or_default())?);
        }
        plan.reserve_quota(&partials.progress().outcomes, false)?;
        check_room(&plan.staging, needed)?;
        Ok(partials)
    }

    /// Gives each entry its target. One that the policy or the volume rules out, whatever is there, has its outcome.
    fn plan_targets<'a>(
        &self,
        admitted: Admitted,
        last_look: &'a mut Option<Look>,
    ) -> Result<(Partials, &'a mut Look), Failure> {
        let Admitted {
            partner,
            version,
            offer,
            layout,
            names,
            most_arriving,
            job_lock,
            claim,
            lock,
            memory,
            overdraft,
        } = admitted;
        let policy = self.policies.get().for_job(self.root.path(), &partner.name, &offer.folder)?;
        policy.check_rights(offer.entries.iter())?;
        let paths = policy.final_paths(&partner.name, &offer).map_err(Failure)?;
        last_look.take_if(|look| !look.is_for(&policy));
        let (look, staging) = match last_look {
            Some(look) => {
                let staging = self.root.reopen(&look.staging)?;
                (look, staging)
            }
            None => {
                let look = last_look.insert(self.look(&partner, &policy)?);
                let staging = Staging::clone(&look.staging);
                (look, staging)
            }
        };
        let probe = &mut look.probe;

        let mut targets: Vec<_> = paths.into_iter().zip(names).map(|(path, name)| Target::new(path, name)).collect();
        let mut progress = Progress::new(&offer, layout, most_arriving, self.long_streams.clone());
        let mut accounts = Accounts::default();
        for ((entry, target), outcome) in offer.entries.iter().zip(&mut targets).zip(&mut progress.outcomes) {
            target.exact = accounts.translate(entry).map(Box::new);
            let checked = match policy
                .check(&offer.folder, entry, &target.named)
                .and(policy.check_link(entry, offer.on_conflict))
            {
                Ok(()) => unless_permanent(examine(probe, &staging, entry, target))?,
                refused => refused,
            };
            *outcome = checked.err().map(Outcome::Refused);
        }
        mark_duplicates(&offer, &progress.outcomes, &mut targets);

        let plan = JobPlan {
            capabilities: probe.capabilities(),
            sync: sync_plan(&offer, &progress, &staging),
            reservation: self.quotas.reservation(&policy.quotas),
            claim,
            _job_lock: job_lock,
            _lock: lock,
            _memory: memory,
            _overdraft: overdraft,
            partner,
            version,
            offer,
            policy,
            staging,
            targets,
        };
        Ok((Partials::new(plan, progress, self.buffers.clone()), look))
    }

    /// Gives the job's reach, if its partner may sync and it could have a use for that.
    fn check_references<'a>(
        &self,
        policies: &'a Policies,
        plan: &'a JobPlan,
        outcomes: &mut [Option<Outcome>],
    ) -> Result<Option<Reach<'a>>, Failure> {
        let offer = &plan.offer;
        let is_of_sync = |entry: &Entry| entry.is_deletion() || entry.archive.is_some() || entry.old_path.is_some();
        if !plan.policy.allows_sync() || !(offer.suits_delta() || offer.entries.iter().any(is_of_sync)) {
            return Ok(None);
        }
        let mut reach = self.reach(policies, &plan.partner, (&plan.policy, &offer.folder), &plan.staging)?;
        if plan.offer.is_deletion() {
            reach.check_deletion()?;
        }
        for (index, outcome) in outcomes.iter_mut().enumerate() {
            if outcome.is_none() {
                *outcome = unless_permanent(check_reference(plan, &mut reach, index))?
                    .unwrap_or_else(Some)
                    .map(Outcome::Refused);
            }
        }
        Ok(Some(reach))
    }

    fn reach<'a>(
        &self,
        policies: &'a Policies,
        partner: &KnownHost,
        (policy, folder): (&'a JobPolicy, &'a RelativePath),
        staging: &'a Staging,
    ) -> Result<Reach<'a>, Error> {
        let places = OtherPlaces::new(policies, self.root.path(), &self.state.senders()?, (&partner.name, policy));
        Reach::new(&**self.root.disk(), (policy, folder), policies.asked(), staging, &places)
    }

    /// Fails if the partner may deliver nothing there.
    fn look(&self, partner: &KnownHost, policy: &JobPolicy) -> Result<Look, Failure> {
        let staging = Arc::new(self.root.enter(&policy.destination)?);
        let mut probe = DestinationProbe::new(&staging, policy, self.state.clone(), &self.reporter)?;
        if probe.site(&RelativePath::default())?.folding.case {
            self.check_own_folder(partner, policy)?;
        }
        Ok(Look::new(policy, staging, probe))
    }

    /// Where case is folded, the folder of the partner `Oslo` would be that of `oslo` too.
    fn check_own_folder(&self, partner: &KnownHost, policy: &JobPolicy) -> Result<(), Failure> {
        let (own, destination) = (partner.name.as_str(), &policy.destination);
        let partners = self.state.senders()?;
        let mut names = partners.iter().map(PartnerName::as_str);
        let Some(twin) = names.find(|name| *name != own && name.eq_ignore_ascii_case(own)) else { return Ok(()) };
        let top = self.root.disk().open(&destination.top).context("open", || &destination.top)?;
        let mut tree = Tree::new(top, &destination.top, []);
        if tree.open(&destination.base)?.is_some()
            && Spellings::new(&tree, &RelativePath::default()).is_alias(&destination.base)?
        {
            let why =
                format!("its volume folds case, so '{own}' would share the folder of '{twin}'; give one another name");
            return Err(Failure(Refusal::permanent(RefusalCode::POLICY, why)));
        }
        Ok(())
    }
}

fn sync_plan(offer: &Offer, progress: &Progress, staging: &Staging) -> SyncPlan {
    let is_small = || !progress.is_stream() && offer.entries.iter().all(|entry| entry.size() <= MIB);
    if !staging.info.syncs_whole {
        SyncPlan::EachFile
    } else if has_many_files(offer) {
        SyncPlan::WholeVolume
    } else if is_small() {
        SyncPlan::WithOtherJobs
    } else {
        SyncPlan::EachFile
    }
}

fn aim_at_copies(plan: &JobPlan, outcomes: &[Option<Outcome>]) -> Result<(), Error> {
    let mut copies = Copies::new(plan);
    for set in plan.sets(outcomes).into_iter().filter(|set| plan.is_in_tree(set[0])) {
        match copies.aim(&set) {
            // Such an entry is refused when its own target is looked at.
            Err(error) if error.is_permanent() => {}
            aimed => aimed?,
        }
    }
    Ok(())
}

fn check_room(staging: &Staging, needed: u64) -> Result<(), Failure> {
    let Some(free) = staging.info.free.filter(|&free| free < needed) else { return Ok(()) };
    let folder = staging.tree.full_path(&RelativePath::default());
    let why =
        format!("{} has {free} bytes free, and the job needs {needed}; make room there", Printable::path(&folder));
    Err(Failure(Refusal::retryable(RefusalCode::NO_SPACE, why)))
}

fn examine(probe: &mut DestinationProbe, staging: &Staging, entry: &Entry, target: &mut Target) -> Result<(), Error> {
    let path = || staging.tree.full_path(&target.named);
    if matches!(entry.kind, EntryKind::Link(_)) && !probe.capabilities().has_symlinks {
        return Err(Error::Unusable { path: path(), why: "its volume has no symbolic links".into() });
    }
    if let Some(uploads) = staging.folder.uploads() {
        uploads.check(&path(), entry.size()).map_err(|why| Error::Unusable { path: path(), why })?;
    } else if !staging.info.is_posix {
        probe.check_names(&target.named, &path())?;
    }
    target.site = probe.site(&target.named.parent())?;
    Ok(())
}

/// An error that will not pass refuses one entry. Any other stops the attempt.
fn unless_permanent<T>(result: Result<T, Error>) -> Result<Result<T, Refusal>, Error> {
    match result {
        Err(error) if error.is_permanent() => Ok(Err(Failure::from(error).0)),
        result => result.map(Ok),
    }
}
