use tokio::signal::unix::{SignalKind, signal};

use crate::failure::{Exit, Failure};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    Interrupt,
    Terminate,
}

/// Listens from this call on, so that a signal which comes before the future is polled is not lost.
pub fn stop_signal() -> Result<impl Future<Output = Signal>, Failure> {
    let listen =
        |kind| signal(kind).map_err(|why| Failure::new(Exit::Temporary, format!("cannot listen for signals: {why}")));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => Signal::Interrupt,
            _ = terminate.recv() => Signal::Terminate,
        }
    })
}
