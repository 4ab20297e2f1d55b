//! Keeps track of the requests that are being served, and gives each its lines.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use eoj_agent::State;
use eoj_agent::network::{Caller, ExportRequest, Exports, Greeted};
use eoj_protocol::types::{CallId, Hash, Invalid, PublicKey, Transport};
use eoj_protocol::wire::{CloseCode, FailureKind, FarFailure, FileRequest, Message};
use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::request::ServedRequest;
use crate::{Config, Error, Event, Sender};

/// Each has a walk, and its request in memory. A caller that finds no room tries again by itself.
const MOST_REQUESTS: usize = 32;
const MOST_FOR_ONE_HOST: usize = 8;
const LONGEST_REQUEST: Duration = Duration::from_secs(120);
/// A caller that comes back later starts its request anew, which costs only another look at the files.
const LONGEST_ABSENCE: Duration = Duration::from_secs(60);

/// Not part of the stable interface.
#[doc(hidden)]
pub struct Exporter {
    /// All requests share its memory and threads, which a receiver that exports nothing does without.
    sender: Mutex<Option<Sender>>,
    make_sender: Box<dyn Fn() -> Result<Sender, Error> + Send + Sync>,
    running: Mutex<HashMap<(PublicKey, CallId), Arc<Running>>>,
}

struct Running {
    caller: Arc<Caller>,
    /// For a get, once its request has been read. Two with the same cannot run at once.
    owner: Mutex<Option<Hash>>,
    stop: CancellationToken,
}

enum Place {
    New(Arc<Running>),
    Known(Arc<Running>),
    Full,
}

impl Exports for Exporter {
    fn serve(self: Arc<Self>, request: ExportRequest) -> BoxFuture<'static, ()> {
        async move {
            let name = (request.line.host.key, request.id);
            match self.place(name, &request) {
                Place::New(running) => {
                    self.run(request, &running).await;
                    self.running.lock().remove(&name);
                }
                Place::Known(running) => running.serve_line(request.line).await,
                Place::Full => {
                    request.line.connection.close(CloseCode::TryLater, "it has no room for the request just now")
                }
            }
        }
        .boxed()
    }
}

impl Exporter {
    /// `report` hears the events of all requests.
    pub fn new(state: Arc<State>, config: Config, report: impl Fn(Event) + Send + Sync + 'static) -> Arc<Self> {
        let report = Arc::new(report);
        let make_sender = move || {
            let report = report.clone();
            Sender::with_state(state.clone(), config.clone(), move |event| report(event))
        };
        Arc::new(Self { sender: Mutex::default(), make_sender: Box::new(make_sender), running: Mutex::default() })
    }

    fn sender(&self) -> Result<Sender, Error> {
        let mut known = self.sender.lock();
        let sender = known.take().map_or_else(&self.make_sender, Ok)?;
        Ok(known.insert(sender).clone())
    }

    fn place(&self, name: (PublicKey, CallId), request: &ExportRequest) -> Place {
        let mut running = self.running.lock();
        match running.get(&name) {
            // Whatever was on its way on the old line is lost, which only a get can do without.
            Some(known) if known.stop.is_cancelled() || known.owner.lock().is_none() => {
                known.stop.cancel();
                return Place::Full;
            }
            Some(known) => return Place::Known(known.clone()),
            None => {}
        }
        if running.len() >= MOST_REQUESTS
            || running.keys().filter(|(key, _)| *key == name.0).count() >= MOST_FOR_ONE_HOST
        {
            // Their callers may have been killed, and have run again.
            running
                .iter()
                .filter(|((key, _), other)| *key == name.0 && other.caller.is_silent())
                .for_each(|(_, other)| other.stop.cancel());
            return Place::Full;
        }
        let has_pipe = request.line.connection.transport() == Transport::Ssh;
        let caller = Caller::new(name.0, request.tickets.clone(), has_pipe);
        let new = Arc::new(Running { caller, owner: Mutex::default(), stop: request.stop.child_token() });
        running.insert(name, new.clone());
        Place::New(new)
    }

    async fn run(&self, ExportRequest { mut line, export, .. }: ExportRequest, running: &Running) {
        let _stop_at_end = running.stop.drop_guard_ref();
        let Some(request) = running.stop.run_until_cancelled(read_request(&mut line)).await.flatten() else { return };
        let sender = match self.sender() {
            Ok(sender) => sender,
            Err(why) => return line.finish(FarFailure::new(FailureKind::Temporary, why)).await,
        };
        let served = ServedRequest::new(
            sender,
            line.host.clone(),
            export,
            *request,
            running.caller.clone(),
            running.stop.clone(),
        );
        let served = match served {
            Ok(served) => served,
            Err(why) => return line.finish(FarFailure::new(FailureKind::NotDelivered, why)).await,
        };
        *running.owner.lock() = served.owner();
        let work = async {
            let finished = served.run().await;
            // A caller whose request was cut short is to come back.
            if !running.stop.is_cancelled() {
                running.caller.finish(finished);
            }
        };
        let supervise = async {
            tokio::select! {
                () = running.stop.cancelled() => {}
                () = running.caller.absent_for(LONGEST_ABSENCE) => running.stop.cancel(),
                () = self.stop_abandoned_twins(running) => {}
            }
        };
        tokio::join!(work, running.serve_line(line), supervise);
    }

    /// A caller that was killed and has run again must not wait for its old request to time out. It never returns.
    async fn stop_abandoned_twins(&self, own: &Running) {
        let owner = *own.owner.lock();
        loop {
            sleep(Duration::from_millis(200)).await;
            let is_twin = |other: &&Arc<Running>| owner.is_some() && *other.owner.lock() == owner;
            let twins: Vec<_> = self.running.lock().values().filter(is_twin).cloned().collect();
            if twins.len() > 1 && !own.caller.is_silent() {
                twins.iter().filter(|twin| twin.caller.is_silent()).for_each(|twin| twin.stop.cancel());
            }
        }
    }
}

impl Running {
    async fn serve_line(&self, mut line: Greeted) {
        line.welcome(0, false).await;
        let Greeted { connection, mut sender, receiver, .. } = line;
        // A later line repeats the request, which is known.
        drop(receiver);
        let ended = self.stop.run_until_cancelled(self.caller.serve_line(&connection, &mut sender)).await;
        match ended {
            Some(eoj_transport::Error::Closed { code: CloseCode::Done | CloseCode::BrokeProtocol, .. }) => {
                self.stop.cancel()
            }
            Some(_) if self.owner.lock().is_none() => self.stop.cancel(),
            Some(_) => {}
            None => connection.close(CloseCode::TryLater, "the request was stopped there"),
        }
    }
}

async fn read_request(line: &mut Greeted) -> Option<Box<FileRequest>> {
    line.connection.admit();
    let why = match timeout(LONGEST_REQUEST, line.receiver.receive_at_most(FileRequest::MAX_BYTES)).await.ok()? {
        Ok(Message::FileRequest(request)) => return Some(request),
        Ok(other) => Invalid(format!("its {} came in place of a request", other.name())),
        Err(eoj_transport::Error::Protocol(why)) => why,
        Err(_) => return None,
    };
    line.connection.close(CloseCode::BrokeProtocol, &why.0);
    None
}
