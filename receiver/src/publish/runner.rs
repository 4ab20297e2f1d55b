//! Takes intents from the ledger to their receipts, whether they are new or were left by a crash.

use std::collections::HashSet;
use std::sync::Arc;

use eoj_agent::State;
use eoj_agent::network::KnownHost;
use eoj_disk::Error;
use eoj_ledger::Ledger;
use eoj_protocol::signed::{Receipt, Signed};
use eoj_protocol::types::{JobId, PartnerId, Printable, RelativePath};
use eoj_protocol::wire::{Refusal, RefusalCode, Version};
use tokio::sync::Notify;

use super::apply::{Applied, Mover, is_untouched, sync_folders};
use super::group::{Group, Obstacle};
use super::intent::Intent;
use super::names::Resolved;
use super::record::Published;
use crate::assembly::JobPlan;
use crate::error::Failure;
use crate::policy::CurrentPolicies;
use crate::report::Reporter;
use crate::staging::{CommandId, PartialName, Root, Staging};
use crate::tree::LastTree;

pub struct IntentRunner {
    root: Arc<Root>,
    state: Arc<State>,
    policies: CurrentPolicies,
    reporter: Reporter,
    follow_ups_added: Arc<Notify>,
    group: Option<Group>,
}

impl IntentRunner {
    pub fn new(
        root: Arc<Root>,
        state: Arc<State>,
        policies: CurrentPolicies,
        reporter: Reporter,
        follow_ups_added: Arc<Notify>,
    ) -> Self {
        Self { group: Group::new(&root, &state, &policies), root, state, policies, reporter, follow_ups_added }
    }

    pub(super) fn ledger(&self) -> &Ledger {
        &self.state.ledger
    }

    pub fn group(&self) -> Option<&Group> {
        self.group.as_ref()
    }

    /// Whether two partners' files may land in one folder.
    pub(super) fn has_shared_folders(&self) -> bool {
        self.policies.get().has_own_places()
    }

    /// Those that have a job half published.
    pub fn partners(&self) -> Result<Vec<PartnerId>, Error> {
        self.state.ledger.read(|tables| tables.publishing().partners_with_intents(&self.root.owner_of_intents()))
    }

    /// Whether an intent has yet to publish this partial.
    pub fn needs(&self, partial: PartialName) -> Result<bool, Error> {
        Ok(self.needed_partials()?.contains(&partial))
    }

    pub fn needed_partials(&self) -> Result<HashSet<PartialName>, Error> {
        let intents = self.state.ledger.read(|tables| tables.publishing().all_intents::<Intent>())?;
        Ok(intents.iter().flat_map(Intent::needed_partials).collect())
    }

    /// Whether an intent depends on the staging folder of that command.
    pub fn has_any_of(&self, command: CommandId) -> Result<bool, Error> {
        let intents = self.state.ledger.read(|tables| tables.publishing().all_intents::<Intent>())?;
        Ok(intents.iter().any(|intent| intent.command == Some(command)))
    }

    /// Commits the intents, unless something in the group is in the way.
    pub(super) fn commit(&self, partner: PartnerId, jobs: &[(&JobPlan, Resolved)]) -> Result<Option<Obstacle>, Error> {
        self.state.ledger.commit(|tables| {
            let intents = jobs.iter().map(|(plan, resolved)| (*plan, &resolved.intent));
            if let Some(group) = &self.group
                && let Some(obstacle) = group.obstacle(tables, partner, intents)?
            {
                return Ok(Some(obstacle));
            }
            let publishing = tables.publishing();
            for (plan, Resolved { intent, unfinished_folders, .. }) in jobs {
                publishing.add_intent(&self.root.owner_of_intents(), plan.partner.reference(), intent.job, intent)?;
                unfinished_folders.iter().try_for_each(|folder| publishing.add_unfinished_folder(folder))?;
            }
            Ok(None)
        })
    }

    /// For intents that have just been committed, and not begun.
    pub(super) fn take_back(&self, partner: PartnerId, jobs: &[(&JobPlan, Resolved)]) -> Result<(), Error> {
        self.state.ledger.commit(|tables| {
            jobs.iter().try_for_each(|(plan, _)| tables.publishing().remove_intent(partner, plan.offer.job))
        })
    }

    /// Carries out intents that have just been committed.
    pub(super) fn begin(
        &self,
        partner: PartnerId,
        mut jobs: Vec<(&JobPlan, Resolved)>,
    ) -> Result<Vec<Option<Signed<Receipt>>>, Failure> {
        let kept: Vec<_> = jobs.iter_mut().flat_map(|(_, resolved)| std::mem::take(&mut resolved.to_cache)).collect();
        self.state.hash_cache.put(&kept);
        let jobs = jobs.iter_mut().map(|(plan, resolved)| (&plan.staging, &mut resolved.intent));
        self.carry_out(partner, jobs.collect(), Applied::Unstarted)
    }

    /// Finishes any of the partner's intents that a crash or a failure left behind.
    pub(super) fn roll_forward(&self, partner: PartnerId) -> Result<(), Failure> {
        let ledger = &self.state.ledger;
        let mut jobs = Vec::new();
        for intent in
            ledger.read(|tables| tables.publishing().intents::<Intent>(&self.root.owner_of_intents(), partner))?
        {
            let staging = self.root.enter(&intent.destination)?;
            if staging.staging_id == intent.staging_id {
                self.group.iter().try_for_each(|group| group.gather(&staging, &intent))?;
                jobs.push((staging, intent));
            } else {
                ledger.commit(|tables| tables.publishing().remove_intent(partner, intent.job))?;
                self.reporter.warn(format!(
                    "job {} lost its staging folder while it was being published, and must be sent again",
                    intent.job
                ));
            }
        }
        let jobs = jobs.iter_mut().map(|(staging, intent)| (&*staging, intent)).collect();
        self.carry_out(partner, jobs, Applied::Unknown).map(drop)
    }

    /// For an intent that a receiver into another folder left, with this ledger, when its job is offered again.
    ///
    /// Unless it is in doubt, the job then has its receipt or can be received afresh. The caller has the lock on its id.
    pub fn recover_stranded(&self, from: &KnownHost, version: Version, job: JobId) -> Result<(), Failure> {
        let ledger = &self.state.ledger;
        let retryable = |error: Error| Failure::from(error).retryable();
        let Some((partner, node, mut intent)) =
            ledger.read(|tables| tables.publishing().intent_of::<Intent>(from.reference(), job)).map_err(retryable)?
        else {
            return Ok(());
        };
        if let Some(epoch) = node
            && !ledger.read(|tables| tables.nodes().is_fenced(epoch)).map_err(retryable)?
        {
            return Err(Failure::interrupted("a node of the group is publishing it"));
        }
        let why = match self.root.visit(&intent.destination, intent.command) {
            // Only a node that receives into the same folder can take it over.
            _ if node.is_some() => "its node is gone".into(),
            // That receiver still runs, and will see to it.
            Err(error @ Error::InUse { .. }) => return Err(retryable(error)),
            Err(error) => error.to_string(),
            Ok(visit) if visit.staging.staging_id != intent.staging_id => "its staging folder is gone".into(),
            Ok(visit) => match self.finish_or_take_back(partner, &visit.staging, &mut intent) {
                Ok(()) => return Ok(()),
                Err(failure) => failure.0.to_string(),
            },
        };
        // The intent stays, since its sender may not hear this. But release 1 retries under the same id, and must get by.
        if version == Version::V1 {
            ledger.commit(|tables| tables.publishing().remove_intent(partner, job)).map_err(retryable)?;
        }
        let folder = intent.destination.path_of(&RelativePath::default());
        let why =
            format!("it was being published in {}, which the receiver has left ({why})", Printable::path(&folder));
        self.reporter.warn(format!("job {job} from {} is in doubt: {why}", intent.partner));
        Err(Failure(Refusal::permanent(RefusalCode::IN_DOUBT, why)))
    }

    /// A set stays together: in the old folder if any of it is there, and otherwise in the new one.
    fn finish_or_take_back(&self, partner: PartnerId, staging: &Staging, intent: &mut Intent) -> Result<(), Failure> {
        if !is_untouched(staging, intent)? {
            return self.carry_out(partner, vec![(staging, intent)], Applied::Unknown).map(drop);
        }
        self.state.ledger.commit(|tables| tables.publishing().remove_intent(partner, intent.job))?;
        for (partial, _) in intent.partials() {
            // Nothing else would, but what stays does no harm.
            _ = partial.remove(&*staging.folder);
        }
        Ok(())
    }

    /// Renames, flushes and signs, for intents that are in the ledger. One gets no receipt if it is taken back, because it would pass
    /// a job of its queue that had to arrive whole and did not.
    fn carry_out(
        &self,
        partner: PartnerId,
        jobs: Vec<(&Staging, &mut Intent)>,
        progress: Applied,
    ) -> Result<Vec<Option<Signed<Receipt>>>, Failure> {
        let (mut blocked, mut applied, mut is_applied) = (HashSet::new(), Vec::new(), Vec::new());
        let (mut to_cache, mut last_tree) = (Vec::new(), LastTree::default());
        for (staging, intent) in jobs {
            let must_wait = intent.sequence.is_some_and(|sequence| blocked.contains(&sequence.queue));
            let is_taken_back = must_wait && (progress == Applied::Unstarted || is_untouched(staging, intent)?);
            if is_taken_back {
                self.state.ledger.commit(|tables| tables.publishing().remove_intent(partner, intent.job))?;
            } else {
                let rule = self.policies.get().rule(&intent.partner, &intent.folder);
                let capabilities = staging.capabilities(|losses| self.reporter.warn(losses))?;
                let mover = Mover::new(&rule, staging, capabilities, intent, &mut last_tree);
                to_cache.extend(mover.apply(&self.state.ledger, partner, intent, progress)?);
                blocked.extend(intent.blocked_queue());
                applied.push((staging, &*intent));
            }
            is_applied.push(!is_taken_back);
        }
        if applied.is_empty() {
            return Ok(vec![None; is_applied.len()]);
        }
        sync_folders(&applied)?;
        self.state.hash_cache.put(&to_cache);
        let intents: Vec<_> = applied.into_iter().map(|(_, intent)| intent).collect();
        let mut receipts = self.record(partner, &intents, progress)?.into_iter();
        Ok(is_applied.into_iter().map(|is_applied| if is_applied { receipts.next() } else { None }).collect())
    }

    fn record(
        &self,
        partner: PartnerId,
        intents: &[&Intent],
        progress: Applied,
    ) -> Result<Vec<Signed<Receipt>>, Failure> {
        let keys = self.state.keys.get();
        let jobs = intents.iter().map(|intent| Published::sign(intent, &keys, progress));
        let jobs = jobs.collect::<Result<Vec<_>, _>>()?;
        let policies = self.policies.get();
        let owner = self.root.id();
        self.state.ledger.commit(|tables| {
            // It may have been renamed since the intents were made.
            let name = tables.partners().name_of(partner)?;
            jobs.iter().try_for_each(|job| job.write(&policies, owner, partner, name.as_ref(), tables))
        })?;
        self.follow_ups_added.notify_one();
        Ok(jobs.into_iter().map(|job| job.report(&self.reporter, &self.state.live)).collect())
    }
}
