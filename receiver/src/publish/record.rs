//! The last step of publishing: the receipt, and the steps that are to follow it.

use eoj_agent::steps::notice::{Notice, NoticeFile, Status};
use eoj_agent::{describe_receipt, live};
use eoj_disk::system;
use eoj_ledger::{AuditEvent, AuditKind, ExpiryScope, JobKey, Listing, PartnerRef, Proof, Query, Role, Tables};
use eoj_protocol::signed::{Content, Manifest, Outcome, Receipt, Signed};
use eoj_protocol::types::{PartnerId, RelativePath};

use super::intent::{Action, EntryPlan, Intent};
use crate::Event;
use crate::error::Failure;
use crate::follow_ups::{self, FollowUp};
use crate::shared::Shared;

struct Published<'a> {
    intent: &'a Intent,
    manifest: Manifest,
    receipt: Receipt,
    proof: Proof,
}

/// Signs a receipt for each intent, and commits them all in the intents' place. Their names must be flushed.
pub fn record<'a>(
    shared: &Shared,
    partner: PartnerId,
    intents: &[&'a Intent],
) -> Result<Vec<Signed<Receipt>>, Failure> {
    let sign = |&intent: &&'a Intent| {
        let outcomes = intent.steps.iter().map(|step| step.outcome.clone()).collect();
        let is_copy = |step: &EntryPlan| step.kept.is_some() && matches!(step.outcome, Outcome::Renamed(_));
        let copies = (0..intent.steps.len()).filter(|&index| is_copy(&intent.steps[index])).collect();
        let receipt =
            Receipt { job: intent.job, manifest: intent.manifest.digest(), published: system::now(), outcomes, copies };
        let proof = Proof { manifest: intent.manifest.clone(), receipt: Signed::new(&receipt, &shared.state.key) };
        let manifest = intent.manifest.verify(intent.manifest.unchecked()?.sender)?;
        Ok(Published { intent, manifest, receipt, proof })
    };
    let jobs = intents.iter().map(sign).collect::<Result<Vec<_>, Failure>>()?;
    shared.state.ledger.commit(|tables| jobs.iter().try_for_each(|job| job.write(shared, partner, tables)))?;
    shared.follow_ups_added.notify_one();
    Ok(jobs.into_iter().map(|job| job.report(shared)).collect())
}

impl Published<'_> {
    fn write(&self, shared: &Shared, id: PartnerId, tables: &Tables) -> Query<()> {
        let &Intent { ref partner, job, ref folder, sequence, ref steps, .. } = self.intent;
        tables.publishing().remove_intent(id, job)?;
        tables.receipts().add(
            Role::Receiver,
            partner,
            PartnerRef { id, key: self.manifest.sender },
            job,
            &self.proof,
        )?;
        // If it blocks its queue, the next job goes only once its sender says so.
        if let Some(sequence) = sequence.filter(|_| self.intent.blocked_queue().is_none()) {
            tables.publishing().mark_published(id, sequence)?;
        }
        let delivered = || steps.iter().filter(|step| step.outcome.is_delivered());
        self.write_audit(tables)?;

        let rule = shared.policies().rule(partner, folder);
        let (scope, expires) = (
            ExpiryScope { owner: shared.root.id, partner: id, folder: folder.clone() },
            rule.policy.delete_after.is_some(),
        );
        for step in delivered() {
            let path = || self.intent.landing.path_of(&step.path);
            match step.action {
                Action::Move { mark, .. } if expires => tables.expiring().add(&scope, job, &path(), mark)?,
                Action::None if expires => tables.expiring().renew(&scope, job, &path(), step.kept)?,
                Action::MakeFolder { .. } if !rule.policy.allow_overwrite => {
                    tables.publishing().finish_folder(&path())?
                }
                _ => {}
            }
        }
        let first = eoj_ledger::Step::ALL.into_iter().find(|&step| follow_ups::wants(&rule, step));
        match first.map(|step| (step, self.follow_up())) {
            Some((step, follow_up)) if !follow_up.files.is_empty() => {
                tables.follow_ups().add_task(scope.owner, id, job, step, &follow_up)
            }
            _ => Ok(()),
        }
    }

    fn write_audit(&self, tables: &Tables) -> Query<()> {
        let &Intent { ref partner, job, ref landing, ref steps, .. } = self.intent;
        let (folder, note) = (landing.path_of(&RelativePath::default()), |kind, detail: String| {
            AuditEvent::new(Role::Receiver, partner, Some(job), kind, detail)
        });
        let files = steps
            .iter()
            .zip(&self.manifest.entries)
            .map(|(step, entry)| (folder.join(step.path.as_path()), entry.content.size()));
        tables
            .listings()
            .correct(&Listing::new(JobKey { role: Role::Receiver, partner: partner.clone(), job }, files))?;
        for step in steps {
            if let Outcome::Refused(refusal) = &step.outcome {
                tables.audit().add(&note(AuditKind::Refused, format!("{}: {refusal}", step.path)))?;
            }
        }
        tables.audit().add(&note(AuditKind::Published, self.receipt.summary()))
    }

    fn follow_up(&self) -> FollowUp {
        let Intent { partner, job, folder, landing, steps, .. } = self.intent;
        let delivered = steps.iter().zip(&self.manifest.entries).filter(|(step, _)| step.outcome.is_delivered());
        let (paths, files) = delivered
            .filter_map(|(step, entry)| match entry.content {
                Content::File { size, hash } => {
                    Some((step.path.clone(), NoticeFile { path: landing.path_of(&step.path), size, hash: Some(hash) }))
                }
                _ => None,
            })
            .unzip();
        let (status, reason) = match steps.iter().filter(|step| !step.outcome.is_delivered()).count() {
            0 => (Status::Delivered, String::new()),
            missing => (Status::Partial, format!("{missing} of the job's {} entries were left out", steps.len())),
        };
        let notice = Notice {
            job: *job,
            sender: partner.clone(),
            receiver: system::host_name(),
            time: self.receipt.published,
            meta: self.manifest.meta.clone(),
            status,
            reason,
            files,
            forward: None,
        };
        // Release 1 said so only in the steps.
        let replaces = |step: &EntryPlan| matches!(step.action, Action::Move { replace: true, .. });
        let may_replace = self.intent.may_replace || steps.iter().any(replaces);
        FollowUp { folder: folder.clone(), landing: landing.clone(), files: paths, may_replace, notice }
    }

    fn report(self, shared: &Shared) -> Signed<Receipt> {
        let Intent { partner, job, folder, landing, steps, .. } = self.intent;
        for step in steps {
            if let Outcome::Refused(refusal) = &step.outcome {
                shared.report(Event::Refused {
                    partner: partner.to_string(),
                    job: job.to_string(),
                    path: Some(folder.as_path().join(step.path.as_path())),
                    reason: refusal.to_string(),
                    retry: false,
                });
            }
        }
        shared.state.live.count_job(partner, live::JobResult::of(&self.receipt));
        // A folder with a policy of its own may land under another name.
        let as_landed = Manifest { folder: landing.rest.clone(), ..self.manifest };
        let receipt = describe_receipt(partner, &as_landed, &self.receipt, |_| None);
        shared.report(Event::Published { folder: landing.base_path(), receipt });
        self.proof.receipt
    }
}
