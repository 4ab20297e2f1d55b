use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use eoj_agent::{blocking, console, spawn_blocking, with_grace};
use eoj_bridge::Error;
use eoj_disk::service::{self, Severity};
pub use eoj_disk::signals::Signal;
use eoj_disk::signals::{ReloadSignal, StopSignals};
use eoj_disk::system;
use eoj_protocol::limits::FOREVER;
use serde_json::json;
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::failure::{Exit, Failure};
use crate::output::Output;

/// How long a process has to end by itself after a signal, beyond the time that a hook may take.
const GRACE: Duration = Duration::from_secs(10);

/// The longest that a hook of this agent may take, in seconds.
static HOOK_SECONDS: AtomicU64 = AtomicU64::new(0);

/// A hook that is running when the signal comes is finished first.
pub fn allow_for_hooks(timeouts: impl IntoIterator<Item = Duration>) {
    HOOK_SECONDS.fetch_max(timeouts.into_iter().max().unwrap_or_default().as_secs(), Relaxed);
}

/// Listens from this call on, so that a signal which comes before the future is polled is not lost.
///
/// It does so on a thread of its own, which ends the process if that does not end by itself in time, or at a second
/// signal. That is no worse than a crash, which loses nothing. SIGTERM is an agent's usual end, and no failure.
pub fn stop_signal() -> Result<impl Future<Output = Signal>, Failure> {
    let (listening, has_listened) = std::sync::mpsc::channel();
    let (tell, told) = oneshot::channel();
    let watch = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let listeners = runtime.and_then(|runtime| Ok((runtime.block_on(async { StopSignals::listen() })?, runtime)));
        match listeners {
            Ok((signals, runtime)) => {
                _ = listening.send(Ok(()));
                runtime.block_on(enforce_stop(signals, tell));
            }
            Err(why) => _ = listening.send(Err(why)),
        }
    };
    std::thread::Builder::new().name("eoj-signals".into()).spawn(watch).map_err(failed)?;
    has_listened.recv().unwrap_or(Ok(())).map_err(failed)?;
    Ok(async { told.await.unwrap_or(Signal::Terminate) })
}

fn failed(why: std::io::Error) -> Failure {
    Failure::new(Exit::Temporary, format!("cannot listen for signals: {why}"))
}

async fn enforce_stop(mut signals: StopSignals, tell: oneshot::Sender<Signal>) {
    let signal = signals.next().await;
    _ = tell.send(signal);
    // `timeout` signals both its command and that one's process group.
    sleep(Duration::from_secs(1)).await;
    _ = tokio::time::timeout(Duration::ZERO, signals.next()).await;
    _ = tokio::time::timeout(GRACE + Duration::from_secs(HOOK_SECONDS.load(Relaxed)).min(FOREVER), signals.next())
        .await;
    let is_usual = signal == Signal::Terminate && console::is_detached();
    system::exit_at_once(if is_usual { 0 } else { Exit::Interrupted as u8 });
}

/// Runs work that blocks, and asks it to stop on a signal. If it is waiting for a silent server, it is left behind.
pub async fn until_stopped<T: Send + 'static>(
    work: impl FnOnce(&CancellationToken) -> Result<T, Error> + Send + 'static,
) -> Result<T, Failure> {
    let (signal, stop) = (stop_signal()?, CancellationToken::new());
    let stopping = stop.clone();
    let mut working = std::pin::pin!(with_grace(&stop, blocking(move || work(&stopping))));
    let outcome = tokio::select! {
        outcome = &mut working => outcome,
        _ = signal => {
            stop.cancel();
            working.await
        }
    };
    Ok(outcome.unwrap_or(Err(Error::stopped()))?)
}

/// Those that an agent acts on.
pub struct Signals {
    stop: std::pin::Pin<Box<dyn Future<Output = Signal>>>,
    reload: ReloadSignal,
}

impl Signals {
    pub fn listen() -> Result<Self, Failure> {
        Ok(Self { stop: Box::pin(stop_signal()?), reload: ReloadSignal::listen().map_err(failed)? })
    }

    /// `None` if a signal to stop has come first.
    pub async fn until_stopped<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            value = work => Some(value),
            _ = &mut self.stop => None,
        }
    }

    /// It also tells a service manager that the agent is ready.
    pub async fn reload_until_stopped(
        &mut self,
        output: &Output,
        reload: impl AsyncFn() -> Result<(), Failure>,
    ) -> Signal {
        let warning = output.clone();
        // A socket that nobody reads would make this wait.
        spawn_blocking(move || {
            if let Err(why) = service::notify_ready() {
                warning.agent_warning(&format!("cannot tell the service manager that it is ready: {why}"));
            }
        });
        let reloading = async {
            loop {
                self.reload.next().await;
                match reload().await {
                    Ok(()) => {
                        service::log(Severity::Information, "reloaded the config");
                        output.step(|| "reloaded the config".into(), || json!({"event": "reloaded"}));
                    }
                    Err(Failure { message, .. }) => output.problem(
                        format!("{message}; the old config stays in force"),
                        || json!({"event": "reload_failed", "message": message}),
                    ),
                }
            }
        };
        tokio::select! {
            signal = &mut self.stop => signal,
            never = reloading => never,
        }
    }
}
