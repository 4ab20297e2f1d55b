//! A watcher's ports, and the receivers that call it there.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use eoj_agent::network::{
    Caller, Greeted, Greeter, GreetingEvent, Opening, PortError, Ports, Visitors, accept_all, record_ports, take_ports,
};
use eoj_agent::{State, blocking};
use eoj_ledger::Role;
use eoj_protocol::types::PublicKey;
use eoj_protocol::wire::{Call, FailureKind, FarFailure, Message, Refusal, RefusalCode};
use eoj_transport::{Connect, Connection, DialError, Listener, Throttle, Tickets, Transports, Tuning};
use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::destination::Destination;
use crate::report::Callback;
use crate::{Config, Error, ErrorKind, Event};

/// For a host that has come to join, or by mistake to send.
const LONGEST_VISIT: Duration = Duration::from_secs(20);

pub struct Callers {
    state: Arc<State>,
    callback: Callback,
    ports: Ports,
    tickets: Tickets,
    /// Until it runs.
    listener: Mutex<Option<Listener>>,
    by_key: Mutex<HashMap<PublicKey, Arc<Caller>>>,
}

/// For a partner that has an address, and may call all the same.
struct CalledOrDialled {
    caller: Arc<Caller>,
    direct: Arc<dyn Connect>,
}

impl Callers {
    /// Takes the ports that `config` has, if any.
    pub async fn listen(
        state: &Arc<State>,
        config: &Arc<Config>,
        throttle: &Arc<Throttle>,
        callback: &Callback,
    ) -> Result<Arc<Self>, Error> {
        let mut listener = Listener::for_agent(&state.keys, throttle.clone());
        let warn = |message| callback(Event::Warning { message });
        let ports = take_ports(&mut listener, &config.listen, config.transport, warn).map_err(
            |PortError { is_in_use, message }| {
                Error::new(if is_in_use { ErrorKind::Temporary } else { ErrorKind::Config }, message)
            },
        )?;
        let (tickets, state, callback) = (listener.tickets().clone(), state.clone(), callback.clone());
        let callers =
            Self { state, callback, ports, tickets, listener: Some(listener).into(), by_key: Mutex::default() };
        blocking(move || record_ports(&callers.state.ledger, Role::Sender, &callers.ports).map(|()| Arc::new(callers)))
            .await
            .map_err(Error::storage)
    }

    pub fn ports(&self) -> &Ports {
        &self.ports
    }

    /// The way to a route's partner.
    pub fn connect_to(&self, destination: &Destination) -> Result<Arc<dyn Connect>, Error> {
        let direct = destination.direct(&self.state);
        if self.ports.is_empty() {
            return direct;
        }
        let caller = self.caller(destination.key);
        Ok(match direct {
            Ok(direct) => Arc::new(CalledOrDialled { caller, direct }),
            Err(_) => caller,
        })
    }

    pub fn has_line_from(&self, key: PublicKey) -> bool {
        self.by_key.lock().get(&key).is_some_and(|caller| caller.has_line())
    }

    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        let Some(listener) = self.listener.lock().take() else { return };
        let (callback, tasks) = (self.callback.clone(), TaskTracker::new());
        let greeter = Greeter::new(self.state.clone(), Visitors::Partners, move |event| {
            callback(match event {
                GreetingEvent::Joined { partner, address } => Event::Joined { partner: partner.to_string(), address },
                GreetingEvent::TurnedAway { key, address, reason } => {
                    Event::TurnedAway { key: key.to_string(), address, reason }
                }
                GreetingEvent::Warning(message) => Event::Warning { message },
            });
        });
        let callers = self.clone();
        let serve = move |greeted| callers.clone().serve(greeted).boxed();
        if stop.run_until_cancelled(accept_all(&listener, greeter.into(), &tasks, serve)).await.is_some() {
            (self.callback)(Event::Warning {
                message: "the socket has failed, and no receiver can call; restart".into(),
            });
        }
        listener.close("the watcher is stopping").await;
    }

    fn caller(&self, key: PublicKey) -> Arc<Caller> {
        self.by_key.lock().entry(key).or_insert_with(|| Caller::new(key, self.tickets.clone(), false)).clone()
    }

    async fn serve(self: Arc<Self>, mut line: Greeted) {
        let why = "a watcher listens on that port, and it only sends to receivers that call it";
        match line.opening {
            Opening::Call(Call::Standby) => line.welcome(0, false).await,
            Opening::Call(Call::Request(_)) => return line.finish(FarFailure::new(FailureKind::Config, why)).await,
            Opening::Hello => {
                line.welcome(0, false).await;
                _ = timeout(LONGEST_VISIT, refuse_jobs(&line.connection, why)).await;
                return;
            }
        }
        let Greeted { connection, host, mut sender, .. } = line;
        let (address, transport) = (connection.address(), connection.transport());
        (self.callback)(Event::Called { partner: host.name.to_string(), address, transport });
        let close_if_removed = async {
            loop {
                sleep(Duration::from_secs(5)).await;
                if let Some((code, reason)) = host.check_again(&self.state).await {
                    connection.close(code, reason);
                }
            }
        };
        let caller = self.caller(host.key);
        tokio::select! {
        _ = caller.serve_line(&connection, &mut sender) => {} () = close_if_removed => {} }
    }
}

async fn refuse_jobs(connection: &Connection, why: &str) {
    while let Ok((mut sender, _receiver)) = connection.accept_control().await {
        _ = sender.send(&Message::Refuse(Refusal::permanent(RefusalCode::POLICY, why))).await;
    }
}

impl Connect for CalledOrDialled {
    fn connect<'a>(
        &'a self,
        tuning: &'a Tuning,
        transports: Transports,
        longest_wait: Duration,
    ) -> BoxFuture<'a, Result<Connection, DialError>> {
        let way: &dyn Connect = if self.caller.has_line() { &*self.caller } else { &*self.direct };
        way.connect(tuning, transports, longest_wait)
    }

    fn may_have_other_nodes(&self) -> bool {
        !self.caller.has_line() && self.direct.may_have_other_nodes()
    }

    fn keep_to_node(&self) {
        self.direct.keep_to_node();
    }

    fn avoid_node(&self) {
        self.direct.avoid_node();
    }
}
