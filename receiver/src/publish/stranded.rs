//! Intents that a receiver into another folder left, with this ledger. Each is settled when its job is offered again.

use eoj_disk::Error;
use eoj_protocol::types::{JobId, PartnerId, Printable, RelativePath};
use eoj_protocol::wire::{Refusal, RefusalCode, Version};

use super::apply::{Progress, is_untouched};
use super::carry_out;
use super::intent::Intent;
use crate::error::Failure;
use crate::shared::{Sender, Shared};
use crate::staging::Staging;

/// Unless it is in doubt, the job then has its receipt or can be received afresh. The caller has the claim on its id.
pub fn recover_stranded(shared: &Shared, from: &Sender, job: JobId) -> Result<(), Failure> {
    let ledger = &shared.state.ledger;
    let retryable = |error: Error| Failure::from(error).retryable();
    let Some((partner, mut intent)) =
        ledger.read(|tables| tables.publishing().intent_of::<Intent>(from.peer(), job)).map_err(retryable)?
    else {
        return Ok(());
    };
    let why = match shared.root.visit(ledger, &intent.landing) {
        // That receiver still runs, and will see to it.
        Err(error @ Error::InUse { .. }) => return Err(retryable(error)),
        Err(error) => error.to_string(),
        Ok(visit) if visit.staging.marker != intent.marker => "its staging folder is gone".into(),
        Ok(visit) => match finish_or_take_back(shared, partner, &visit.staging, &mut intent) {
            Ok(()) => return Ok(()),
            Err(failure) => failure.0.to_string(),
        },
    };
    // The intent stays, since its sender may not hear this. But release 1 retries under the same id, and must get by.
    if from.version == Version::V1 {
        ledger.commit(|tables| tables.publishing().remove_intent(partner, job)).map_err(retryable)?;
    }
    let folder = intent.landing.path_of(&RelativePath::default());
    let why = format!("it was being published in {}, which the receiver has left ({why})", Printable::path(&folder));
    shared.warn(format!("job {job} from {} is in doubt: {why}", intent.partner));
    Err(Failure(Refusal::permanent(RefusalCode::IN_DOUBT, why)))
}

/// A set stays together: in the old folder if any of it is there, and otherwise in the new one.
fn finish_or_take_back(
    shared: &Shared,
    partner: PartnerId,
    staging: &Staging,
    intent: &mut Intent,
) -> Result<(), Failure> {
    if !is_untouched(staging, intent)? {
        return carry_out(shared, partner, vec![(staging, intent)], Progress::Unknown).map(drop);
    }
    shared.state.ledger.commit(|tables| tables.publishing().remove_intent(partner, intent.job))?;
    for (partial, _) in intent.partials() {
        // Nothing else would, but what stays does no harm.
        _ = partial.remove(&*staging.folder);
    }
    Ok(())
}
