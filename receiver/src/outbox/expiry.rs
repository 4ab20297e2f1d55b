//! `--delete-after`.

use std::sync::Arc;
use std::time::Duration;

use eoj_protocol::types::{PartnerName, RelativePath};
use eoj_protocol::wire::decode;
use eoj_store::ledger::{Note, NoteKind, Role};
use eoj_store::steps::expiry::{Sweep, interval};
use eoj_store::unblock;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::Event;
use crate::shared::Shared;

pub async fn run(shared: Arc<Shared>, stop: CancellationToken) {
    let mut last: Option<Instant> = None;
    while stop.run_until_cancelled(sleep(Duration::from_millis(500))).await.is_some() {
        let shortest = shared.rulebook().rules().filter_map(|rule| rule.policy.delete_after).min();
        if shortest.is_some_and(|keep| last.is_none_or(|last| last.elapsed() >= interval(keep))) {
            let (shared, stop) = (shared.clone(), stop.clone());
            unblock(move || sweep(&shared, &stop).unwrap_or_else(|error| shared.warn(error))).await;
            last = Some(Instant::now());
        }
    }
}

fn sweep(shared: &Shared, stop: &CancellationToken) -> Result<(), eoj_store::Error> {
    let (ledger, owner) = (&shared.state.ledger, shared.root.id);
    for scope in ledger.read(|tables| tables.placed_scopes(owner))? {
        let Ok((partner, folder)) = decode::<(PartnerName, RelativePath)>(&scope) else { continue };
        let Some(keep) = shared.rulebook().rule(&partner, &folder).policy.delete_after else { continue };
        // A half-published job may be about to get a receipt for a file that is there already.
        let is_safe = |_: &_| {
            !stop.is_cancelled()
                && ledger.read(|tables| tables.senders_with_intents(&shared.root.path)).is_ok_and(|all| all.is_empty())
        };
        Sweep { ledger, owner, scope: &scope, keep }.run(
            || Some(shared.naming.write()).filter(is_safe),
            |placed, removed| match removed {
                Ok(()) => {
                    ledger.note(Note::new(
                        Role::Receiver,
                        &partner,
                        Some(placed.job),
                        NoteKind::Expired,
                        placed.path.display(),
                    ));
                    shared.report(Event::Expired { job: placed.job.to_string(), path: placed.path.clone() });
                }
                Err(error) => shared.warn(error),
            },
        )?;
    }
    Ok(())
}
