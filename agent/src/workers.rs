use std::io;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

/// Threads for reading, hashing and writing, which would stall the network if done on its threads.
///
/// They take work in the order given, and exist only while there is some.
#[derive(Clone)]
pub struct Workers {
    pool: Arc<Pool>,
    count: usize,
}

/// A runtime of which only the blocking threads are used. It is `None` only while it is dropped.
struct Pool(Option<Runtime>);

impl Workers {
    /// More than this only queue for one disk and one connection.
    const MOST_BY_DEFAULT: usize = 8;

    pub fn new(threads: Option<NonZeroUsize>) -> io::Result<Self> {
        let count = threads.map_or(eoj_disk::system::cores().min(Self::MOST_BY_DEFAULT), NonZeroUsize::get);
        let runtime = Builder::new_current_thread().max_blocking_threads(count).thread_name("eoj-worker").build()?;
        Ok(Self { pool: Arc::new(Pool(Some(runtime))), count })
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
        let runtime = self.pool.0.as_ref().expect("the pool has not been dropped");
        let pool = self.pool.clone();
        result_of(runtime.spawn_blocking(move || {
            let _pool = pool;
            // Its caller may have gone, and then nobody would learn that the work is half done.
            catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::abort())
        }))
    }
}

impl Drop for Pool {
    // A plain drop would wait for the threads, and may itself run on one.
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// Runs a call that mostly waits, such as a flush, where it holds up neither the network nor the workers.
pub async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    result_of(tokio::task::spawn_blocking(call)).await
}

async fn result_of<T>(task: JoinHandle<T>) -> T {
    match task.await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this future.
        Err(Err(_)) => std::future::pending().await,
    }
}
