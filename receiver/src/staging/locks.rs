use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use eoj_protocol::types::Hash;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// Gives each partial, and each job id, to one job at a time.
#[derive(Default)]
pub struct PartialLocks {
    owners: Mutex<HashMap<Hash, Arc<Owner>>>,
    released: Notify,
}

pub struct Owner {
    /// Stands for the job's id, and is locked along with its partials.
    pub job: Hash,
    /// Whether its sender seems to be gone.
    pub is_silent: Box<dyn Fn() -> bool + Send + Sync>,
    /// Asks the job to let go.
    pub evict: CancellationToken,
}

/// Released when dropped.
pub struct PartialLock {
    locks: Arc<PartialLocks>,
    names: Vec<Hash>,
}

impl Owner {
    /// For what removes partials, and holds each lock for a moment.
    pub fn sweeper() -> Arc<Self> {
        Arc::new(Self { job: Hash::default(), is_silent: Box::new(|| false), evict: CancellationToken::new() })
    }
}

impl PartialLocks {
    /// Waits until all of `names` are free, and takes them at once.
    ///
    /// An owner is evicted if it is an earlier attempt at the same job, or if its sender has gone
    /// silent. A rerun after a crash thus need not wait for the dead connection to time out.
    pub async fn take(self: &Arc<Self>, mut names: Vec<Hash>, owner: &Arc<Owner>) -> PartialLock {
        names.push(owner.job);
        loop {
            let released = self.released.notified();
            match self.try_take(names, owner) {
                Ok(lock) => return lock,
                Err(returned) => names = returned,
            }
            let owners: Vec<_> = {
                let owners = self.owners.lock();
                names.iter().filter_map(|name| owners.get(name).cloned()).collect()
            };
            for others in owners.chunk_by(Arc::ptr_eq) {
                if others[0].job == owner.job || (others[0].is_silent)() {
                    others[0].evict.cancel();
                }
            }
            _ = tokio::time::timeout(Duration::from_millis(100), released).await;
        }
    }

    /// Gives the names back if any is taken.
    pub fn try_take(self: &Arc<Self>, names: Vec<Hash>, owner: &Arc<Owner>) -> Result<PartialLock, Vec<Hash>> {
        let mut owners = self.owners.lock();
        if names.iter().any(|name| owners.contains_key(name)) {
            return Err(names);
        }
        owners.extend(names.iter().map(|&name| (name, owner.clone())));
        Ok(PartialLock { locks: self.clone(), names })
    }
}

impl Drop for PartialLock {
    fn drop(&mut self) {
        let mut owners = self.locks.owners.lock();
        for name in &self.names {
            owners.remove(name);
        }
        self.locks.released.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn owner(job: &[u8], silent: bool) -> Arc<Owner> {
        Arc::new(Owner { job: Hash::of(job), is_silent: Box::new(move || silent), evict: CancellationToken::new() })
    }

    #[tokio::test]
    async fn only_a_silent_owner_or_the_same_job_is_evicted() {
        for (job, silent, evicted) in [(b"a", false, false), (b"a", true, true), (b"b", false, true)] {
            let (locks, first, second) = (Arc::<PartialLocks>::default(), owner(job, silent), owner(b"b", false));
            let lock = locks.take(vec![Hash::of(b"file")], &first).await;
            let mut waiting = Box::pin(locks.take(vec![Hash::of(b"file")], &second));
            assert!((&mut waiting).now_or_never().is_none());
            assert_eq!(first.evict.is_cancelled(), evicted);
            drop(lock);
            assert!(waiting.now_or_never().is_some());
        }
    }
}
