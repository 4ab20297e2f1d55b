//! Threads for calls that wait: for a disk, the ledger, a peer, or each other.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{self, Builder, Handle, Runtime};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

/// It has no limit, since one call may wait for another, as a send's walk does for its jobs, and calls into a volume that
/// hangs must leave threads for the rest. The limits on jobs and connections bound their number. The pool of the caller's
/// runtime would not do, since its limit is not ours to set.
static POOL: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().max_blocking_threads(usize::MAX).thread_name("eoj-blocking").build();
    runtime.expect("a runtime without I/O asks nothing of the system")
});

/// Runs a call that mostly waits, such as a flush, where it holds up neither the network nor the workers.
pub async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    result_of(spawn_blocking(call)).await
}

/// The call starts at once. As with tokio's function, it can use the caller's runtime, whose drop waits for it.
pub fn spawn_blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let runtime = Handle::current();
    let guard = ShutdownGuard::of(&runtime);
    POOL.spawn_blocking(move || {
        let _guard = guard;
        let _entered = runtime.enter();
        call()
    })
}

/// After a stop, work gets a little time to clear up. `None` if it is left behind, as when it waits for a silent server.
pub async fn with_grace<T>(stop: &CancellationToken, work: impl Future<Output = T>) -> Option<T> {
    const GRACE: Duration = Duration::from_secs(5);
    let given_up = async {
        stop.cancelled().await;
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        outcome = work => Some(outcome),
        () = given_up => None,
    }
}

pub async fn result_of<T>(task: JoinHandle<T>) -> T {
    match task.await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this future.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Shared by all the calls from one runtime. One of that runtime's own blocking threads waits until it is gone.
struct ShutdownGuard {
    _alive: mpsc::Sender<()>,
}

impl ShutdownGuard {
    fn of(runtime: &Handle) -> Arc<Self> {
        static GUARDS: LazyLock<Mutex<HashMap<runtime::Id, Weak<ShutdownGuard>>>> = LazyLock::new(Mutex::default);
        let mut guards = GUARDS.lock();
        if let Some(guard) = guards.get(&runtime.id()).and_then(Weak::upgrade) {
            return guard;
        }
        let (alive, gone) = mpsc::channel();
        runtime.spawn_blocking(move || gone.recv());
        let guard = Arc::new(Self { _alive: alive });
        guards.retain(|_, known| known.strong_count() > 0);
        guards.insert(runtime.id(), Arc::downgrade(&guard));
        guard
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn more_calls_than_tokio_has_threads_can_wait_for_each_other() {
        const CALLS: usize = 600;
        let barrier = Arc::new(Barrier::new(CALLS));
        let calls = std::iter::repeat_n(barrier, CALLS).map(|barrier| blocking(move || barrier.wait().is_leader()));
        let passed = tokio::time::timeout(Duration::from_secs(60), join_all(calls)).await.unwrap();
        assert_eq!(passed.into_iter().filter(|&is_leader| is_leader).count(), 1);
    }

    #[test]
    fn dropping_a_runtime_waits_for_its_calls_and_not_for_those_of_another() {
        let [first, second] = [(); 2].map(|()| Builder::new_current_thread().max_blocking_threads(2).build().unwrap());
        let (_until_the_end, end) = mpsc::channel::<()>();
        second.block_on(async { drop(spawn_blocking(move || end.recv())) });

        let has_ended = Arc::new(AtomicBool::new(false));
        let ending = has_ended.clone();
        first.block_on(async {
            spawn_blocking(move || {
                std::thread::sleep(Duration::from_millis(200));
                ending.store(true, SeqCst);
            });
            // The runtime takes its calls in order, so the one that waits has then begun.
            tokio::task::spawn_blocking(|| ()).await.unwrap();
        });
        drop(first);
        assert!(has_ended.load(SeqCst));
    }
}
