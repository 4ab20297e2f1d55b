//! The last step of publishing: the receipt.

use eoj_protocol::signed::{Outcome, Receipt, Signed};
use eoj_protocol::types::PublicKey;
use eoj_store::ledger::{Note, NoteKind, Proof, Role};
use eoj_store::{describe_receipt, system};

use super::intent::Intent;
use crate::Event;
use crate::error::Failure;
use crate::shared::Shared;

/// Signs a receipt for each intent, and commits them all in the intents' place. Their names must be flushed.
pub fn record(shared: &Shared, sender: PublicKey, intents: &[&Intent]) -> Result<Vec<Signed<Receipt>>, Failure> {
    let sign = |intent: &&Intent| {
        let outcomes = intent.steps.iter().map(|step| step.outcome.clone()).collect();
        let receipt =
            Receipt { job: intent.job, manifest: intent.manifest.digest(), published: system::now(), outcomes };
        (Proof { manifest: intent.manifest.clone(), receipt: Signed::new(&receipt, &shared.state.key) }, receipt)
    };
    let receipts: Vec<_> = intents.iter().map(sign).collect();
    shared.state.ledger.commit(|tables| {
        for (intent, (proof, receipt)) in intents.iter().zip(&receipts) {
            tables.remove_intent(sender, intent.job)?;
            tables.add_proof(Role::Receiver, &intent.partner, sender, intent.job, proof)?;
            intent.place.map(|place| tables.mark_published(sender, place)).transpose()?;
            let delivered = receipt.outcomes.iter().filter(|outcome| outcome.is_delivered()).count();
            let detail = format!("{delivered} of {} entries", receipt.outcomes.len());
            tables.add_note(&Note::new(
                Role::Receiver,
                &intent.partner,
                Some(intent.job),
                NoteKind::Published,
                detail,
            ))?;
        }
        Ok(())
    })?;
    for (intent, (_, receipt)) in intents.iter().zip(&receipts) {
        report(shared, sender, intent, receipt);
    }
    Ok(receipts.into_iter().map(|(proof, _)| proof.receipt).collect())
}

fn report(shared: &Shared, sender: PublicKey, intent: &Intent, receipt: &Receipt) {
    for step in &intent.steps {
        if let Outcome::Refused(refusal) = &step.outcome {
            shared.report(Event::Refused {
                partner: intent.partner.to_string(),
                job: intent.job.to_string(),
                path: Some(intent.folder.as_path().join(step.path.as_path())),
                reason: refusal.to_string(),
                retry: false,
            });
        }
    }
    match intent.manifest.verify(sender) {
        Ok(manifest) => shared.report(Event::Published {
            folder: shared.root.path.join(intent.partner.as_str()),
            receipt: describe_receipt(&intent.partner, &manifest, receipt, |_| None),
        }),
        Err(why) => shared.warn(format!("the ledger's manifest for job {} is damaged: {why}", intent.job)),
    }
}
