//! `--delete-after`.

use std::sync::Arc;

use eoj_agent::State;
use eoj_agent::steps::expiry::{Sweep, repeat};
use eoj_ledger::Role;
use eoj_protocol::types::Hash;
use tokio_util::sync::CancellationToken;

use crate::event::Event;
use crate::policy::CurrentPolicies;
use crate::publish::Publisher;
use crate::report::Reporter;

pub struct Expiry {
    /// The receiver's id.
    owner: Hash,
    state: Arc<State>,
    policies: CurrentPolicies,
    publisher: Arc<Publisher>,
    reporter: Reporter,
}

impl Expiry {
    pub fn new(
        owner: Hash,
        state: Arc<State>,
        policies: CurrentPolicies,
        publisher: Arc<Publisher>,
        reporter: Reporter,
    ) -> Self {
        Self { owner, state, policies, publisher, reporter }
    }

    pub async fn run(self, stop: CancellationToken) {
        let policies = self.policies.clone();
        let shortest = || policies.get().rules().filter_map(|rule| rule.policy.delete_after).min();
        let (expiry, stopping) = (Arc::new(self), stop.clone());
        let sweep = move |_| {
            if let Err(error) = expiry.sweep(&stopping) {
                expiry.reporter.warn(error);
            }
        };
        repeat(&stop, shortest, sweep).await;
    }

    fn sweep(&self, stop: &CancellationToken) -> Result<(), eoj_disk::Error> {
        for (scope, partner) in self.state.ledger.read(|tables| tables.expiring().scopes(self.owner))? {
            let Some(keep) = self.policies.get().rule(&partner, &scope.folder).policy.delete_after else { continue };
            Sweep { state: &self.state, role: Role::Receiver, partner: &partner, scope: &scope, keep }.run(
                || self.publisher.pause().filter(|_| !stop.is_cancelled()),
                |file, removed| match removed {
                    Ok(()) => self.reporter.emit(Event::Expired { job: file.job.to_string(), path: file.path.clone() }),
                    Err(error) => self.reporter.warn(error),
                },
            )?;
        }
        Ok(())
    }
}
