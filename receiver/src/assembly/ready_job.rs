use std::collections::HashMap;
use std::sync::Arc;

use eoj_disk::{Error, File};
use eoj_protocol::signed::Outcome;
use eoj_protocol::types::Hash;

use super::plan::{JobPlan, SyncPlan};

/// Hundreds of smaller jobs can be ready at once, and a flush for each would cost more than their wait for a shared one.
const WORTH_A_FLUSH: usize = 250;

/// A job in which every chunk matches the manifest. Only [`Partials::finish`](super::Partials::finish) makes one.
pub struct ReadyJob {
    pub plan: Arc<JobPlan>,
    /// For each entry, its outcome if that is decided without publishing anything.
    pub outcomes: Vec<Option<Outcome>>,
    /// The partials that have yet to be flushed, by entry.
    pub unsynced: Vec<(usize, Arc<dyn File>)>,
    /// The chunk hashes of the files that are large enough for the cache, by entry.
    pub hashes: HashMap<usize, Vec<Hash>>,
    needs_volume_flush: bool,
}

impl ReadyJob {
    pub(super) fn new(
        plan: Arc<JobPlan>,
        outcomes: Vec<Option<Outcome>>,
        unsynced: Vec<(usize, Arc<dyn File>)>,
        hashes: HashMap<usize, Vec<Hash>>,
    ) -> Self {
        Self { needs_volume_flush: plan.sync == SyncPlan::WholeVolume, plan, outcomes, unsynced, hashes }
    }

    pub fn needs_volume_flush(&self) -> bool {
        self.needs_volume_flush
    }

    /// A large job flushes while the publisher renames those before it. Small ones share the publisher's flush.
    pub fn flush_if_large(mut self) -> Result<Self, Error> {
        if self.needs_volume_flush && self.plan.offer.entries.len() >= WORTH_A_FLUSH {
            let _turn = self.plan.staging.volume.lock_whole_flush();
            self.plan.staging.sync_volume()?;
            self.needs_volume_flush = false;
        }
        Ok(self)
    }
}
