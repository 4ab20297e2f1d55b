use std::collections::HashMap;
use std::io;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use eoj_agent::{Workers, blocking};
use eoj_disk::VolumeId;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Semaphore;

/// The threads and turns of one volume. No other volume's work waits for any of them, so one that hangs holds up only
/// its own jobs.
pub struct Volume {
    id: VolumeId,
    workers: Workers,
    /// Work that has been given to the workers, and is not done.
    backlog: AtomicUsize,
    /// Checkpoints take turns, or hundreds of slow jobs would keep the disk busy with nothing but flushes.
    checkpoints: Semaphore,
    /// One job at a time flushes the whole volume. That takes the others' data with it, and leaves them little to wait for.
    whole_flush: Mutex<()>,
    /// Shared with the other mounts of its device, which may lead to the same folders.
    naming: Arc<Mutex<()>>,
}

/// Those that are in use.
pub struct Volumes {
    threads: Option<NonZeroUsize>,
    by_id: Mutex<HashMap<VolumeId, Weak<Volume>>>,
}

/// Two flushes at once can share a commit of the volume's journal, and a long one leaves a turn for the short.
const CHECKPOINTS_AT_ONCE: usize = 2;

impl Volume {
    pub fn id(&self) -> VolumeId {
        self.id
    }

    pub fn worker_count(&self) -> usize {
        self.workers.count()
    }

    /// The work starts at once, and runs to its end even if the future is dropped.
    pub fn run<T, F>(self: &Arc<Self>, work: F) -> impl Future<Output = T> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let volume = self.clone();
        self.backlog.fetch_add(1, Relaxed);
        self.workers.run(move || {
            let value = work();
            volume.backlog.fetch_sub(1, Relaxed);
            value
        })
    }

    /// Hashing is several times faster than the network, so a queue for the workers is one for the disk.
    pub fn is_behind(&self) -> bool {
        self.backlog.load(Relaxed) > 4 * self.workers.count()
    }

    pub async fn checkpoint<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let _turn = self.checkpoints.acquire().await;
        blocking(work).await
    }

    pub fn lock_whole_flush(&self) -> MutexGuard<'_, ()> {
        self.whole_flush.lock()
    }

    /// Where partners may share a folder, this keeps a name that was found free so.
    pub fn lock_names(&self) -> MutexGuard<'_, ()> {
        self.naming.lock()
    }
}

impl Volumes {
    /// `threads` is for each volume.
    pub fn new(threads: Option<NonZeroUsize>) -> Self {
        Self { threads, by_id: Mutex::default() }
    }

    pub fn get(&self, id: VolumeId) -> io::Result<Arc<Volume>> {
        let mut by_id = self.by_id.lock();
        if let Some(volume) = by_id.get(&id).and_then(Weak::upgrade) {
            return Ok(volume);
        }
        let same_device = by_id.values().filter_map(Weak::upgrade).find(|other| other.id.device == id.device);
        let volume = Arc::new(Volume {
            id,
            workers: Workers::new(self.threads)?,
            backlog: AtomicUsize::new(0),
            checkpoints: Semaphore::new(CHECKPOINTS_AT_ONCE),
            whole_flush: Mutex::default(),
            naming: same_device.map(|other| other.naming.clone()).unwrap_or_default(),
        });
        by_id.retain(|_, known| known.strong_count() > 0);
        by_id.insert(id, Arc::downgrade(&volume));
        Ok(volume)
    }
}
