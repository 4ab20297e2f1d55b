use std::sync::Arc;

use eoj_protocol::limits::MIB;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The chunk lists of the largest file are below this. So at a low `--memory`, one partner's does not hold up another's.
const LEAST_THRESHOLD: u64 = 44 * MIB;

/// Lets only one job at a time need more than the whole budget for jobs.
pub struct Overdrafts {
    threshold: u64,
    free: Arc<Semaphore>,
}

/// Given back when dropped.
pub struct Overdraft {
    _permit: OwnedSemaphorePermit,
}

impl Overdrafts {
    pub fn new(budget_for_jobs: u64) -> Self {
        Self { threshold: budget_for_jobs.max(LEAST_THRESHOLD), free: Arc::new(Semaphore::new(1)) }
    }

    /// `None`, at once, for a job that needs none.
    pub async fn take(&self, bytes: u64) -> Option<Overdraft> {
        if bytes <= self.threshold {
            return None;
        }
        let permit = self.free.clone().acquire_owned().await.ok()?;
        Some(Overdraft { _permit: permit })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn an_overdraft_waits_for_another_and_a_smaller_need_does_not() {
        let overdrafts = Overdrafts::new(10 * MIB);
        let running = overdrafts.take(60 * MIB).now_or_never().unwrap();
        let mut waiting = Box::pin(overdrafts.take(60 * MIB));
        assert!(waiting.as_mut().now_or_never().is_none());
        assert!(matches!(overdrafts.take(40 * MIB).now_or_never(), Some(None)));
        drop(running);
        assert!(matches!(waiting.now_or_never(), Some(Some(_))));
    }

    #[test]
    fn a_job_within_a_large_budget_needs_none() {
        assert!(matches!(Overdrafts::new(88 * MIB).take(60 * MIB).now_or_never(), Some(None)));
    }
}
