use std::sync::Arc;

use eoj_disk::system;
use eoj_protocol::limits::MIB;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The chunk lists of the largest file are below this. So at a low `--memory`, one partner's does not hold up another's.
const LEAST_OVERDRAFT: u64 = 44 * MIB;

/// An amount of memory, granted first come, first served.
#[derive(Clone)]
pub struct Budget {
    kibibytes: u32,
    free: Arc<Semaphore>,
    /// For a share: the budget that it is part of.
    whole: Option<Arc<Budget>>,
    /// One permit, for a need that is greater than both the whole budget and [`LEAST_OVERDRAFT`]. All its shares have the same.
    overdraft: Arc<Semaphore>,
}

/// Given back when dropped.
pub struct Permit {
    _permits: [Option<OwnedSemaphorePermit>; 3],
}

impl Budget {
    pub fn new(bytes: u64) -> Self {
        let kibibytes = (bytes >> 10).min(1 << 28) as u32;
        let free = Arc::new(Semaphore::new(kibibytes as usize));
        Self { kibibytes, free, whole: None, overdraft: Arc::new(Semaphore::new(1)) }
    }

    /// A budget that draws on this one, and on no more than half of it.
    pub fn share(&self) -> Self {
        let half = Self::new(self.bytes() / 2);
        Self { whole: Some(Arc::new(self.clone())), overdraft: self.overdraft.clone(), ..half }
    }

    pub fn bytes(&self) -> u64 {
        u64::from(self.kibibytes) << 10
    }

    /// A need greater than a share gets all of it, so that it runs alone there rather than never. Only one overdraft is
    /// granted at a time.
    pub async fn take(&self, bytes: u64) -> Permit {
        let (count, whole) = (self.count(bytes), self.whole.as_deref());
        let mut overdraft = None;
        if bytes > whole.unwrap_or(self).bytes().max(LEAST_OVERDRAFT) {
            overdraft = self.overdraft.clone().acquire_owned().await.ok();
            system::release_free_memory();
        }
        let own = self.free.clone().acquire_many_owned(count).await.ok();
        let of_whole = match whole {
            Some(whole) => whole.free.clone().acquire_many_owned(count).await.ok(),
            None => None,
        };
        Permit { _permits: [own, of_whole, overdraft] }
    }

    /// Only for a budget that is no share.
    pub fn try_take(&self, bytes: u64) -> Option<Permit> {
        let more = self.free.clone().try_acquire_many_owned(self.count(bytes)).ok()?;
        Some(Permit { _permits: [Some(more), None, None] })
    }

    fn count(&self, bytes: u64) -> u32 {
        bytes.div_ceil(1024).min(self.kibibytes.into()) as u32
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn an_overdraft_waits_for_another_and_a_smaller_need_does_not() {
        let budget = Budget::new(10 * MIB);
        let [first, second, third] = [(); 3].map(|()| budget.share());
        let running = first.take(60 * MIB).now_or_never().unwrap();
        let mut waiting = Box::pin(second.take(60 * MIB));
        assert!(waiting.as_mut().now_or_never().is_none());
        assert!(third.take(40 * MIB).now_or_never().is_some());
        drop(running);
        assert!(waiting.now_or_never().is_some());
    }
}
