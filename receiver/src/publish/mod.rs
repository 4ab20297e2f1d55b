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

use eoj_protocol::wire::{Refusal, RefusalCode};
pub use publisher::Publisher;
pub use settle::{check_all_or_none, conflict, may_overwrite};

use self::intent::Intent;
use crate::error::Failure;
use crate::shared::Shared;
use crate::staging::PartialName;

/// Rolls forward whatever a crash or a failure left half published.
pub fn recover_all(shared: &Shared) -> Result<(), Failure> {
    let senders = shared.state.ledger.read(|tables| tables.senders_with_intents(&shared.root.path))?;
    let results: Vec<_> = senders.into_iter().map(|sender| shared.inbox(sender).publisher.recover(shared)).collect();
    results.into_iter().collect()
}

/// Whether an intent has yet to publish this partial.
pub fn is_pinned(shared: &Shared, partial: PartialName) -> Result<bool, Failure> {
    Ok(shared.state.ledger.read(|tables| {
        for sender in tables.senders_with_intents(&shared.root.path)? {
            if tables.intents::<Intent>(&shared.root.path, sender)?.iter().any(|intent| intent.pins(partial)) {
                return Ok(true);
            }
        }
        Ok(false)
    })?)
}

pub fn out_of_order() -> Failure {
    Failure(Refusal::for_good(RefusalCode::OUT_OF_ORDER, "a later job of its queue has been published"))
}
