use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// An amount of memory, granted first come, first served.
#[derive(Clone)]
pub struct Budget {
    kibibytes: u32,
    free: Arc<Semaphore>,
    /// For a share: the budget that it is part of.
    whole: Option<Arc<Semaphore>>,
}

/// Given back when dropped.
pub struct Permit {
    _permits: [Option<OwnedSemaphorePermit>; 2],
}

impl Budget {
    pub fn new(bytes: u64) -> Self {
        let kibibytes = (bytes >> 10).min(1 << 28) as u32;
        Self { kibibytes, free: Arc::new(Semaphore::new(kibibytes as usize)), whole: None }
    }

    /// A budget that draws on this one, and on no more than half of it.
    pub fn share(&self) -> Self {
        Self { whole: Some(self.free.clone()), ..Self::new(u64::from(self.kibibytes) << 9) }
    }

    /// A need greater than the budget gets all of it, so that it runs alone rather than never.
    pub async fn take(&self, bytes: u64) -> Permit {
        let count = self.count(bytes);
        let own = self.free.clone().acquire_many_owned(count).await.ok();
        let Some(whole) = self.whole.clone() else { return Permit { _permits: [own, None] } };
        Permit { _permits: [own, whole.acquire_many_owned(count).await.ok()] }
    }

    /// Only for a budget that is no share.
    pub fn try_take(&self, bytes: u64) -> Option<Permit> {
        let more = self.free.clone().try_acquire_many_owned(self.count(bytes)).ok()?;
        Some(Permit { _permits: [Some(more), None] })
    }

    fn count(&self, bytes: u64) -> u32 {
        bytes.div_ceil(1024).min(self.kibibytes.into()) as u32
    }
}
