use std::sync::Arc;

use super::probe::DestinationProbe;
use crate::policy::{Destination, JobPolicy, Rule};
use crate::staging::Staging;
use crate::tree::LastTree;

/// A destination as it has been found. It serves any of its partner's jobs that was offered before it was taken, since
/// a look of that job's own could have been no later.
pub struct Look {
    rule: Arc<Rule>,
    destination: Destination,
    pub(super) staging: Arc<Staging>,
    pub(super) probe: DestinationProbe,
    pub(super) last_tree: LastTree,
}

impl Look {
    pub(super) fn new(policy: &JobPolicy, staging: Arc<Staging>, probe: DestinationProbe) -> Self {
        Self {
            rule: policy.rule.clone(),
            destination: policy.destination.clone(),
            staging,
            probe,
            last_tree: LastTree::default(),
        }
    }

    pub(super) fn is_for(&self, policy: &JobPolicy) -> bool {
        Arc::ptr_eq(&self.rule, &policy.rule) && self.destination == policy.destination
    }
}
