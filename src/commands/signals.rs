use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use eoj_bridge::Error;
use eoj_store::{console, system, unblock};
use sd_notify::NotifyState;
use serde_json::json;
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::failure::{Exit, Failure};
use crate::output::Output;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    Interrupt,
    Terminate,
}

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
    let failed = |why| Failure::new(Exit::Temporary, format!("cannot listen for signals: {why}"));
    let (listening, has_listened) = std::sync::mpsc::channel();
    let (tell, told) = oneshot::channel();
    let watch = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let listeners = runtime.and_then(|runtime| {
            let listen = |kind| runtime.block_on(async { unix::signal(kind) });
            Ok((listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?, runtime))
        });
        match listeners {
            Ok((interrupt, terminate, runtime)) => {
                _ = listening.send(Ok(()));
                runtime.block_on(enforce_stop(interrupt, terminate, tell));
            }
            Err(why) => _ = listening.send(Err(why)),
        }
    };
    std::thread::Builder::new().name("eoj-signals".into()).spawn(watch).map_err(failed)?;
    has_listened.recv().unwrap_or(Ok(())).map_err(failed)?;
    Ok(async { told.await.unwrap_or(Signal::Terminate) })
}

async fn enforce_stop(mut interrupt: unix::Signal, mut terminate: unix::Signal, tell: oneshot::Sender<Signal>) {
    let mut next = async || {
        tokio::select! {
            _ = interrupt.recv() => Signal::Interrupt,
            _ = terminate.recv() => Signal::Terminate,
        }
    };
    let signal = next().await;
    _ = tell.send(signal);
    // `timeout` signals both its command and that one's process group.
    sleep(Duration::from_secs(1)).await;
    _ = tokio::time::timeout(Duration::ZERO, next()).await;
    _ = tokio::time::timeout(GRACE + Duration::from_secs(HOOK_SECONDS.load(Relaxed).min(1 << 30)), next()).await;
    let is_usual = signal == Signal::Terminate && console::is_detached();
    system::exit_at_once(if is_usual { 0 } else { Exit::Interrupted as u8 });
}

/// Runs work that blocks, and asks it to stop on a signal. If it is waiting for a silent server, it is left behind.
pub async fn until_stopped<T: Send + 'static>(
    work: impl FnOnce(&CancellationToken) -> Result<T, Error> + Send + 'static,
) -> Result<(Result<T, Error>, Option<Signal>), Failure> {
    let (signal, stop) = (stop_signal()?, CancellationToken::new());
    let stopping = stop.clone();
    let mut working = std::pin::pin!(unblock(move || work(&stopping)));
    let signal = tokio::select! {
        outcome = &mut working => return Ok((outcome, None)),
        signal = signal => signal,
    };
    stop.cancel();
    Ok((tokio::time::timeout(Duration::from_secs(5), working).await.unwrap_or(Err(Error::stopped())), Some(signal)))
}

/// Those that an agent acts on.
pub struct Signals {
    stop: std::pin::Pin<Box<dyn Future<Output = Signal>>>,
    hang_up: unix::Signal,
}

impl Signals {
    pub fn listen() -> Result<Self, Failure> {
        Ok(Self { stop: Box::pin(stop_signal()?), hang_up: listen(SignalKind::hangup())? })
    }

    /// It also tells a service manager that the agent is ready. `reload` says whether `--http` has changed.
    pub async fn reload_until_stopped(
        mut self,
        output: &Output,
        reload: impl AsyncFn() -> Result<bool, Failure>,
    ) -> Signal {
        let warning = output.clone();
        // A socket that nobody reads would make this wait.
        tokio::task::spawn_blocking(move || {
            if let Err(why) = sd_notify::notify(&[NotifyState::Ready]) {
                warning.agent_warning(&format!("cannot tell the service manager that it is ready: {why}"));
            }
        });
        let reloading = async {
            loop {
                self.hang_up.recv().await;
                match reload().await {
                    Ok(has_new_http) => {
                        has_new_http.then(|| output.agent_warning("a change to --http takes effect at the next start"));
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
            signal = self.stop => signal,
            never = reloading => never,
        }
    }
}

fn listen(kind: SignalKind) -> Result<unix::Signal, Failure> {
    unix::signal(kind).map_err(|why| Failure::new(Exit::Temporary, format!("cannot listen for signals: {why}")))
}
