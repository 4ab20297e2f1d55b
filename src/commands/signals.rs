use std::time::Duration;

use eoj_bridge::Error;
use eoj_store::unblock;
use sd_notify::NotifyState;
use serde_json::json;
use tokio::signal::unix::{self, SignalKind};
use tokio_util::sync::CancellationToken;

use crate::failure::{Exit, Failure};
use crate::output::Output;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    Interrupt,
    Terminate,
}

/// Listens from this call on, so that a signal which comes before the future is polled is not lost.
pub fn stop_signal() -> Result<impl Future<Output = Signal>, Failure> {
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => Signal::Interrupt,
            _ = terminate.recv() => Signal::Terminate,
        }
    })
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
        if let Err(why) = sd_notify::notify(&[NotifyState::Ready]) {
            output.agent_warning(&format!("cannot tell the service manager that it is ready: {why}"));
        }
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
