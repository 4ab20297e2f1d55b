use std::collections::HashMap;
use std::sync::Arc;

use eoj_protocol::types::PublicKey;
use eoj_protocol::wire::AttemptId;
use parking_lot::Mutex;

use super::Assembly;

/// Finds the job that a batch belongs to.
#[derive(Default)]
pub struct ActiveJobs(Mutex<(u64, HashMap<AttemptId, Arc<Assembly>>)>);

/// The attempt id is void once this is dropped.
pub struct Issued<'a> {
    pub attempt: AttemptId,
    active_jobs: &'a ActiveJobs,
}

impl ActiveJobs {
    pub fn issue(&self, assembly: Arc<Assembly>) -> Issued<'_> {
        let (last, jobs) = &mut *self.0.lock();
        *last += 1;
        jobs.insert(AttemptId(*last), assembly);
        Issued { attempt: AttemptId(*last), active_jobs: self }
    }

    /// An attempt id is good only for the partner that it was given to.
    pub fn find(&self, attempt: AttemptId, sender: PublicKey) -> Option<Arc<Assembly>> {
        self.0.lock().1.get(&attempt).filter(|assembly| assembly.sender.key == sender).cloned()
    }
}

impl Drop for Issued<'_> {
    fn drop(&mut self) {
        self.active_jobs.0.lock().1.remove(&self.attempt);
    }
}
