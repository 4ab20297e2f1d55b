//! The last step of publishing: the receipt, and the steps that are to follow it.

use std::collections::BTreeSet;

use eoj_agent::describe_receipt;
use eoj_agent::live::{JobResult, LiveStatus};
use eoj_agent::steps::notice::{Notice, NoticeFile, Status};
use eoj_disk::system;
use eoj_ledger::{AuditEvent, AuditKind, ExpiryScope, JobKey, Listing, PartnerRef, Proof, Query, Role, Tables};
use eoj_protocol::signed::{Content, Manifest, Outcome, Receipt, Signed};
use eoj_protocol::types::{Hash, Invalid, Keyring, PartnerId, PartnerName, RelativePath};

use super::apply::Applied;
use super::follow_up::FollowUp;
use super::intent::{Action, EntryPlan, Intent};
use crate::Event;
use crate::policy::Policies;
use crate::report::Reporter;

/// An intent whose names are flushed, with its receipt.
pub struct Published<'a> {
    intent: &'a Intent,
    manifest: Manifest,
    receipt: Receipt,
    proof: Proof,
}

impl<'a> Published<'a> {
    pub fn sign(intent: &'a Intent, keys: &Keyring, progress: Applied) -> Result<Self, Invalid> {
        let outcomes = intent.steps.iter().map(|step| step.outcome.clone()).collect();
        let is_copy = |step: &EntryPlan| step.kept.is_some() && matches!(step.outcome, Outcome::Renamed(_));
        let copies = (0..intent.steps.len()).filter(|&index| is_copy(&intent.steps[index]));
        let copies = if intent.needs_plain_receipt { BTreeSet::new() } else { copies.collect() };
        let receipt =
            Receipt { job: intent.job, manifest: intent.manifest.digest(), published: system::now(), outcomes, copies };
        let manifest = intent.manifest.unchecked()?;
        let proof =
            Proof { manifest: intent.manifest.clone(), receipt: Signed::new(&receipt, keys.find(manifest.receiver)?) };
        // A new intent's was checked when it came. Any other has been read from the ledger.
        if progress == Applied::Unknown {
            intent.manifest.verify(manifest.sender)?;
        }
        Ok(Self { intent, manifest, receipt, proof })
    }

    /// Puts the receipt in the intent's place. `owner` is the receiver's id, and `name` the partner's as it is now.
    pub fn write(
        &self,
        policies: &Policies,
        owner: Hash,
        id: PartnerId,
        name: Option<&PartnerName>,
        tables: &Tables,
    ) -> Query<()> {
        let &Intent { job, ref folder, sequence, ref steps, .. } = self.intent;
        let partner = name.unwrap_or(&self.intent.partner);
        tables.publishing().remove_intent(id, job)?;
        tables.receipts().add(
            Role::Receiver,
            partner,
            PartnerRef { id, key: self.manifest.sender },
            job,
            &self.proof,
        )?;
        // If it blocks its queue, the next job goes only once its sender says so.
        if let Some(sequence) = sequence {
            tables.publishing().advance_queue(id, sequence, self.intent.blocked_queue().is_some())?;
        }
        let delivered = || steps.iter().filter(|step| step.outcome.is_delivered());
        self.write_audit(tables, partner)?;

        let rule = policies.rule(partner, folder);
        let (scope, expires) =
            (ExpiryScope { owner, partner: id, folder: folder.clone() }, rule.policy.delete_after.is_some());
        for step in delivered() {
            let path = || self.intent.destination.path_of(&step.path);
            match step.action {
                Action::Move { file_id, .. } if expires => tables.expiring().add(&scope, job, &path(), file_id)?,
                Action::None if expires => tables.expiring().renew(&scope, job, &path(), step.kept)?,
                Action::MakeFolder { .. } if !rule.policy.allow_overwrite => {
                    tables.publishing().finish_folder(&path())?
                }
                _ => {}
            }
        }
        let first = eoj_ledger::Step::ALL.into_iter().find(|&step| rule.wants(step));
        match first.map(|step| (step, self.follow_up())) {
            Some((step, follow_up)) if !follow_up.files.is_empty() => {
                tables.follow_ups().add_task(scope.owner, id, job, step, &follow_up)
            }
            _ => Ok(()),
        }
    }

    fn write_audit(&self, tables: &Tables, partner: &PartnerName) -> Query<()> {
        let &Intent { job, ref destination, ref steps, .. } = self.intent;
        let (folder, note) = (destination.path_of(&RelativePath::default()), |kind, detail: String| {
            AuditEvent::new(Role::Receiver, partner, Some(job), kind, detail)
        });
        let files = steps
            .iter()
            .zip(&self.manifest.entries)
            .map(|(step, entry)| (step.path.under(&folder), entry.content.size()));
        tables
            .listings()
            .correct(&Listing::new(JobKey { role: Role::Receiver, partner: partner.clone(), job }, files))?;
        for step in steps {
            if let Outcome::Refused(refusal) = &step.outcome {
                tables.audit().add(&note(AuditKind::Refused, format!("{}: {refusal}", step.path)))?;
            }
        }
        let deleted = steps.iter().filter(|step| matches!(step.action, Action::Delete { .. })).count();
        if deleted > 0 {
            tables.audit().add(&note(AuditKind::Removed, format!("{deleted} deleted, as the partner's sync asked")))?;
        }
        tables.audit().add(&note(AuditKind::Published, self.receipt.summary()))
    }

    fn follow_up(&self) -> FollowUp {
        let Intent { partner, job, folder, destination, steps, .. } = self.intent;
        let delivered = steps.iter().zip(&self.manifest.entries).filter(|(step, _)| step.outcome.is_delivered());
        let (paths, files) = delivered
            .filter_map(|(step, entry)| match entry.content {
                Content::File { size, hash } => Some((
                    step.path.clone(),
                    NoticeFile { path: destination.path_of(&step.path), size, hash: Some(hash) },
                )),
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
        FollowUp { folder: folder.clone(), destination: destination.clone(), files: paths, may_replace, notice }
    }

    pub fn report(self, reporter: &Reporter, live: &LiveStatus) -> Signed<Receipt> {
        let Intent { partner, job, folder, destination, steps, .. } = self.intent;
        for step in steps {
            if let Outcome::Refused(refusal) = &step.outcome {
                reporter.emit(Event::Refused {
                    partner: partner.to_string(),
                    job: job.to_string(),
                    path: Some(step.path.as_path_in(folder)),
                    reason: refusal.to_string(),
                    retry: false,
                });
            }
        }
        live.count_job(partner, JobResult::of(&self.receipt));
        live.needs_no_room(partner, Hash::of(&job.0));
        // A folder with a policy of its own may land under another name.
        let as_landed = Manifest { folder: destination.rest.clone(), ..self.manifest };
        let receipt = describe_receipt(partner, &as_landed, &self.receipt, |_| None);
        reporter.emit(Event::Published { folder: destination.base_path(), receipt });
        self.proof.receipt
    }
}
