//! What follows a receipt: done files, the forward, the notice and the hook, and in time the clean-up.
//!
//! Each step goes by the policy of the moment, so correcting a config mends steps that were failing.

pub mod expiry;
mod forward;
mod signals;

use std::sync::Arc;

use eoj_agent::blocking;
use eoj_agent::steps::hook;
use eoj_agent::steps::notice::Notice;
use eoj_agent::steps::runner::{Done, StepRunner};
use eoj_ledger::{Ledger, Role, Step, Task};
use eoj_protocol::types::RelativePath;
pub use forward::Forwards;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::policy::{Destination, Rule};
use crate::shared::Shared;

/// It is kept in the ledger as a record.
#[derive(Clone, Serialize, Deserialize)]
pub struct FollowUp {
    /// As the sender named it.
    pub folder: RelativePath,
    pub landing: Destination,
    /// The final path of each file, under the job's folder.
    pub files: Vec<RelativePath>,
    /// Whether the sender asked to overwrite, and was allowed to.
    pub may_replace: bool,
    pub notice: Notice,
}

pub fn wants(rule: &Rule, step: Step) -> bool {
    match step {
        Step::DoneFiles => rule.done_ending.is_some(),
        Step::Forward => rule.forwarding.is_some(),
        Step::Notice => rule.policy.notice_folder.is_some(),
        Step::Hook => rule.policy.on_delivery.is_some(),
    }
}

impl StepRunner for Shared {
    type Record = FollowUp;
    const ROLE: Role = Role::Receiver;

    fn ledger(&self) -> &Ledger {
        &self.state.ledger
    }

    fn wants(&self, task: &Task<FollowUp>, step: Step) -> bool {
        wants(&self.policies().rule(&task.partner, &task.record.folder), step)
    }

    async fn carry_out(
        self: Arc<Self>,
        task: Arc<Task<FollowUp>>,
        stop: &CancellationToken,
    ) -> Result<Done<FollowUp>, String> {
        let rule = self.policies().rule(&task.partner, &task.record.folder);
        let write = match (task.step, &rule.policy.on_delivery) {
            (Step::DoneFiles, _) => signals::write_done_files,
            (Step::Forward, _) => return forward::run(self, rule, task, stop).await,
            (Step::Notice, _) => signals::write_notice,
            (Step::Hook, None) => return Ok(Done::default()),
            (Step::Hook, Some(command)) => {
                hook::run(command, rule.policy.hook_timeout, &task.record.notice, rule.policy.notice_format).await?;
                return Ok(Done::default());
            }
        };
        blocking(move || write(&self, &rule, &task))
            .await
            .map(|()| Done::default())
            .map_err(|failure| failure.0.to_string())
    }

    fn skip(&self, task: &Task<FollowUp>) -> Done<FollowUp> {
        if task.step == Step::Forward { forward::cancelled(task) } else { Done::default() }
    }

    fn has_left(&self, task: &Task<FollowUp>) {
        if task.step == Step::Forward {
            forward::unpin(self, task).unwrap_or_else(|failure| self.warn(failure.0));
        }
    }

    fn warn(&self, message: String) {
        Shared::warn(self, message);
    }
}
