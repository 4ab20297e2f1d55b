use std::io;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use eoj_disk::BackgroundRuntime;
use tokio::runtime::Builder;

use crate::blocking::result_of;

/// Threads for reading, hashing and writing, which would stall the network if done on its threads.
///
/// They take work in the order given, and exist only while there is some.
#[derive(Clone)]
pub struct Workers {
    /// Only its blocking threads are used.
    pool: Arc<BackgroundRuntime>,
    count: usize,
}

impl Workers {
    /// More than this only queue for one disk and one connection.
    const MOST_BY_DEFAULT: usize = 8;

    pub fn new(threads: Option<NonZeroUsize>) -> io::Result<Self> {
        let count = threads.map_or(eoj_disk::system::cores().min(Self::MOST_BY_DEFAULT), NonZeroUsize::get);
        let runtime = Builder::new_current_thread()
            .max_blocking_threads(count)
            .thread_name("eoj-worker")
            // A worker would otherwise take the network thread's core for each small piece of work, and give it back.
            .on_thread_start(eoj_disk::system::wake_without_preempting)
            .build()?;
        Ok(Self { pool: Arc::new(runtime.into()), count })
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// The work starts at once, and runs to its end even if the future is dropped.
    pub fn run<T, F>(&self, work: F) -> impl Future<Output = T> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let pool = self.pool.clone();
        result_of(self.pool.spawn_blocking(move || {
            let _pool = pool;
            // Its caller may have gone, and then nobody would learn that the work is half done.
            catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::abort())
        }))
    }
}
