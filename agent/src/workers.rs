use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;

use tokio::sync::oneshot;

/// Threads for reading, hashing and writing, which would stall the network if done on its threads.
#[derive(Clone)]
pub struct Workers(Arc<rayon::ThreadPool>);

impl Workers {
    /// More than this only queue for one disk and one connection.
    const MOST_BY_DEFAULT: usize = 8;

    pub fn new(threads: Option<NonZeroUsize>) -> io::Result<Self> {
        let threads = threads.map_or(eoj_disk::system::cores().min(Self::MOST_BY_DEFAULT), NonZeroUsize::get);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).thread_name(|n| format!("eoj-worker-{n}"));
        pool.build().map(|pool| Self(Arc::new(pool))).map_err(io::Error::other)
    }

    pub fn count(&self) -> usize {
        self.0.current_num_threads()
    }

    /// The work starts at once, and runs to its end even if the future is dropped.
    pub fn run<T, F>(&self, work: F) -> impl Future<Output = T> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let (done, result) = oneshot::channel();
        self.0.spawn_fifo(move || _ = done.send(work()));
        async { result.await.expect("rayon runs all that it is given, and aborts on a panic") }
    }
}

/// Runs a call that mostly waits, such as a flush, where it holds up neither the network nor the workers.
pub async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(call).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this future.
        Err(Err(_)) => std::future::pending().await,
    }
}
