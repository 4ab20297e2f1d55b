//! Gives verified files their final names, once and in order.
//!
//! 1. Flush the partials and their names.
//! 2. [`settle`] each entry's final name, and commit that as an [`intent`].
//! 3. Rename, in the manifest's order.
//! 4. Flush every folder touched.
//! 5. Sign the receipt, and commit it in the intent's place.
//!
//! A crash before step 2 leaves nothing to see. After it the intent is rolled forward, and a
//! partial that is gone counts as published, even if a consumer has taken the file since.

mod apply;
mod intent;
mod publisher;
mod record;
mod settle;
mod stranded;

use std::collections::HashSet;

use eoj_protocol::signed::{Receipt, Signed};
use eoj_protocol::types::PartnerId;
use eoj_protocol::wire::{Refusal, RefusalCode};
pub use publisher::Publisher;
pub use settle::{Occupant, check_all_or_none, conflict, may_overwrite};
pub use stranded::recover_stranded;

use self::apply::{Progress, apply, is_untouched, sync_folders};
use self::intent::Intent;
use crate::error::Failure;
use crate::shared::Shared;
use crate::staging::{PartialName, Staging};

/// Rolls forward whatever a crash or a failure left half published.
pub fn recover_all(shared: &Shared) -> Result<(), Failure> {
    let partners = shared.state.ledger.read(|tables| tables.publishing().partners_with_intents(&shared.root.path))?;
    let results: Vec<_> = partners.into_iter().map(|partner| shared.inbox(partner).publisher.recover(shared)).collect();
    results.into_iter().collect()
}

/// Whether an intent has yet to publish this partial.
pub fn is_pinned(shared: &Shared, partial: PartialName) -> Result<bool, Failure> {
    let intents = shared.state.ledger.read(|tables| tables.publishing().all_intents::<Intent>())?;
    Ok(intents.iter().any(|intent| intent.pins(partial)))
}

/// Steps 3 to 5, for intents that are in the ledger. One gets no receipt if it is taken back, because it would pass
/// a job of its queue that had to arrive whole and did not.
fn carry_out(
    shared: &Shared,
    partner: PartnerId,
    jobs: Vec<(&Staging, &mut Intent)>,
    progress: Progress,
) -> Result<Vec<Option<Signed<Receipt>>>, Failure> {
    let (mut blocked, mut applied, mut is_applied) = (HashSet::new(), Vec::new(), Vec::new());
    for (staging, intent) in jobs {
        let must_wait = intent.sequence.is_some_and(|sequence| blocked.contains(&sequence.queue));
        let is_taken_back = must_wait && (progress == Progress::Unstarted || is_untouched(staging, intent)?);
        if is_taken_back {
            shared.state.ledger.commit(|tables| tables.publishing().remove_intent(partner, intent.job))?;
        } else {
            apply(shared, staging, partner, intent, progress)?;
            blocked.extend(intent.blocked_queue());
            applied.push((staging, &*intent));
        }
        is_applied.push(!is_taken_back);
    }
    if applied.is_empty() {
        return Ok(vec![None; is_applied.len()]);
    }
    sync_folders(&applied)?;
    let intents: Vec<_> = applied.into_iter().map(|(_, intent)| intent).collect();
    let mut receipts = record::record(shared, partner, &intents)?.into_iter();
    Ok(is_applied.into_iter().map(|is_applied| if is_applied { receipts.next() } else { None }).collect())
}

pub fn out_of_order() -> Failure {
    Failure(Refusal::permanent(RefusalCode::OUT_OF_ORDER, "a later job of its queue has been published"))
}
