//! `--delete-after`.

use std::sync::Arc;

use eoj_agent::steps::expiry::{Sweep, repeat};
use eoj_ledger::Role;
use tokio_util::sync::CancellationToken;

use crate::Event;
use crate::shared::Shared;

pub async fn run(shared: Arc<Shared>, stop: CancellationToken) {
    let shortest = || shared.policies().rules().filter_map(|rule| rule.policy.delete_after).min();
    let (sweeping, stopping) = (shared.clone(), stop.clone());
    repeat(&stop, shortest, move |_| sweep(&sweeping, &stopping).unwrap_or_else(|error| sweeping.warn(error))).await;
}

fn sweep(shared: &Shared, stop: &CancellationToken) -> Result<(), eoj_disk::Error> {
    let (ledger, owner) = (&shared.state.ledger, shared.root.id);
    for (scope, partner) in ledger.read(|tables| tables.expiring().scopes(owner))? {
        let Some(keep) = shared.policies().rule(&partner, &scope.folder).policy.delete_after else { continue };
        // A half-published job may be about to get a receipt for a file that is there already.
        let is_safe = |_: &_| {
            !stop.is_cancelled()
                && ledger
                    .read(|tables| tables.publishing().partners_with_intents(&shared.root.path))
                    .is_ok_and(|all| all.is_empty())
        };
        Sweep { ledger, role: Role::Receiver, partner: &partner, scope: &scope, keep }.run(
            || Some(shared.naming.write()).filter(is_safe),
            |placed, removed| match removed {
                Ok(()) => shared.report(Event::Expired { job: placed.job.to_string(), path: placed.path.clone() }),
                Err(error) => shared.warn(error),
            },
        )?;
    }
    Ok(())
}
