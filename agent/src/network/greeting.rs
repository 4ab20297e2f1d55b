//! Decides whether a host that has proved its key is welcome.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use eoj_disk::system;
use eoj_ledger::{AuditEvent, AuditKind, Ledger, PartnerError, Role};
use eoj_protocol::types::{Invalid, Keyring, PartnerName, PublicKey};
use eoj_protocol::wire::{Call, Capabilities, CloseCode, Finished, Join, Message, NewKey, Placement, Version, Welcome};
use eoj_transport::{Connection, ControlReceiver, ControlSender, Error, Handshake};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::host::{KnownHost, NO_LEDGER, Trust};
use super::new_key::{receive_first, send_first};
use crate::live::TroubleKind;
use crate::node::{SenderCount, TooBusy};
use crate::{State, blocking};

/// For the handshake and the first message together.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// A sender with several addresses starts on each a little after the last, and takes the first that answers.
const DELAY_WITHOUT_LEASE: Duration = Duration::from_secs(1);
/// Of the keys that are turned away. Anyone can make more, and must not be able to fill the ledger.
const MOST_NOTED_IN_AN_HOUR: usize = 60;
/// Each takes a thread until the ledger answers, even if its host has gone meanwhile.
const MOST_LOOKED_UP_AT_ONCE: usize = 16;

pub struct Greeter {
    state: Arc<State>,
    visitors: Visitors,
    report: Box<dyn Fn(GreetingEvent) + Send + Sync>,
    /// The keys that have had a line in the audit trail since that time.
    turned_away: Mutex<(Instant, HashSet<PublicKey>)>,
    lookups: Arc<Semaphore>,
}

/// Who may come.
#[derive(Clone)]
pub enum Visitors {
    /// The partners that may send here, and whoever has an invite.
    Senders,
    /// Any partner, and whoever has an invite.
    Partners,
    Only(KnownHost),
}

pub enum GreetingEvent {
    Joined { partner: PartnerName, address: SocketAddr },
    TurnedAway { key: PublicKey, address: SocketAddr, reason: String },
    Warning(String),
}

pub struct Greeted {
    pub connection: Connection,
    pub host: KnownHost,
    pub opening: Opening,
    /// The two halves of its first stream.
    pub sender: ControlSender,
    pub receiver: ControlReceiver,
    pub(super) count: Option<SenderCount>,
    welcome: Welcome,
    own_keys: Arc<Keyring>,
}

/// What its first message was.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    Hello,
    Call(Call),
}

enum Visitor {
    Known(KnownHost),
    Stranger,
    BadInvite(PartnerError),
}

impl Greeted {
    /// It tells a sender that its connection has credit, so it waits until then.
    pub async fn welcome(&mut self, socket_buffer: u64, is_crowded: bool) {
        let welcome = Message::Welcome(Welcome { socket_buffer, is_crowded, ..self.welcome.clone() });
        // A host that does not read it loses nothing by that.
        _ = timeout(LONGEST_WAIT, send_first(&self.connection, &mut self.sender, &self.own_keys, &welcome)).await;
    }

    /// Sends the last message of a line, and gives the caller time to read it.
    pub async fn finish(self, finished: impl Into<Finished>) {
        let Self { connection, mut sender, receiver, .. } = self;
        // It may still be sending its request.
        drop(receiver);
        let finish = async {
            _ = sender.send(&Message::Finished(finished.into())).await;
            connection.closed().await
        };
        _ = timeout(LONGEST_WAIT, finish).await;
    }
}

impl Greeter {
    pub fn new(state: Arc<State>, visitors: Visitors, report: impl Fn(GreetingEvent) + Send + Sync + 'static) -> Self {
        let turned_away = Mutex::new((Instant::now(), HashSet::new()));
        let lookups = Arc::new(Semaphore::new(MOST_LOOKED_UP_AT_ONCE));
        Self { state, visitors, report: Box::new(report), turned_away, lookups }
    }

    /// See [`Handshake::finish`] for `begun`.
    pub async fn greet(&self, handshake: Handshake, begun: impl FnOnce()) -> Option<Greeted> {
        let (deadline, address) = (Instant::now() + LONGEST_WAIT, handshake.address());
        if self.lacks_lease() {
            sleep(DELAY_WITHOUT_LEASE).await;
        }
        let finished = timeout_at(deadline, handshake.finish(begun)).await.ok()?;
        let connection = finished.inspect_err(|why| tracing::debug!("no handshake with {address}: {why}")).ok()??;
        self.read_opening(connection, self.visitors.clone(), deadline).await
    }

    /// For a connection that this end has dialled, to be the receiver.
    pub async fn greet_dialled(&self, connection: Connection, host: KnownHost) -> Option<Greeted> {
        self.read_opening(connection, Visitors::Only(host), Instant::now() + LONGEST_WAIT).await
    }

    async fn read_opening(&self, connection: Connection, visitors: Visitors, deadline: Instant) -> Option<Greeted> {
        // Its stream must outlast a refusal, or the host would see that end first, and not hear why.
        let (mut stream, address) = (None, connection.address());
        let (code, reason) = match timeout_at(deadline, first_message(&self.state, &connection, &mut stream)).await {
            Ok(Ok(_)) if self.lacks_lease() => {
                connection.close(CloseCode::TryLater, NO_LEDGER);
                return None;
            }
            Ok(Ok(FirstMessage { opening, join, placement, new_key })) => {
                let (state, key, has_invite) = (self.state.clone(), connection.peer(), join.is_some());
                let permit = self.lookups.clone().acquire_owned().await;
                let identify = move || {
                    let _permit = permit;
                    visitors.identify(&state.ledger, key, join.as_ref(), new_key)
                };
                match blocking(identify).await {
                    Ok(Visitor::Known(host)) => {
                        if has_invite {
                            (self.report)(GreetingEvent::Joined { partner: host.name.clone(), address });
                        }
                        return self.admit(connection, host, opening, placement, stream?);
                    }
                    Ok(Visitor::Stranger) => (CloseCode::NotTrusted, "its key is not one that may send here".into()),
                    Ok(Visitor::BadInvite(why)) => (CloseCode::BadInvite, why.to_string()),
                    Err(error) => {
                        (self.report)(GreetingEvent::Warning(error.to_string()));
                        (CloseCode::TryLater, NO_LEDGER.into())
                    }
                }
            }
            Ok(Err(Error::Protocol(why))) => (CloseCode::BrokeProtocol, why.to_string()),
            Ok(Err(_)) => return None,
            Err(_) => (CloseCode::TryLater, "no hello came in time".into()),
        };
        connection.close(code, &reason);
        self.note_turned_away(connection.peer(), address, &reason);
        (self.report)(GreetingEvent::TurnedAway { key: connection.peer(), address, reason });
        None
    }

    /// `None` if it has been sent on to another node.
    fn admit(
        &self,
        connection: Connection,
        host: KnownHost,
        opening: Opening,
        placement: Placement,
        (sender, receiver): (ControlSender, ControlReceiver),
    ) -> Option<Greeted> {
        let node = self.state.node.as_ref();
        let count = match node.map(|node| node.take_sender(placement)).transpose() {
            Ok(count) => count.flatten(),
            Err(TooBusy) => {
                connection.close(CloseCode::TryAnother, "another node has fewer senders");
                return None;
            }
        };
        self.state.ledger.saw(&host.name);
        self.state.live.clear_trouble(&host.name, TroubleKind::Away);
        let welcome = Welcome {
            is_crowded: false,
            capabilities: Capabilities::default(),
            ledger: self.state.ledger.id(),
            your_name: host.name.clone(),
            socket_buffer: 0,
            node: node.map(|node| node.epoch().0),
        };
        let own_keys = connection.own_keys(&self.state.keys);
        Some(Greeted { connection, host, opening, sender, receiver, count, welcome, own_keys })
    }

    fn lacks_lease(&self) -> bool {
        self.state.node.as_ref().is_some_and(|node| !node.has_lease())
    }

    fn note_turned_away(&self, key: PublicKey, address: SocketAddr, reason: &str) {
        let (since, keys) = &mut *self.turned_away.lock();
        if since.elapsed() > Duration::from_secs(3600) {
            *since = Instant::now();
            keys.clear();
        }
        if keys.len() < MOST_NOTED_IN_AN_HOUR && keys.insert(key) {
            let (name, detail) = (PartnerName::from_host_name("unknown"), format!("{key} at {address}: {reason}"));
            self.state.ledger.note(AuditEvent::new(Role::Receiver, &name, None, AuditKind::TurnedAway, detail));
        }
    }
}

struct FirstMessage {
    opening: Opening,
    join: Option<Join>,
    placement: Placement,
    new_key: Option<NewKey>,
}

async fn first_message(
    state: &Arc<State>,
    connection: &Connection,
    stream: &mut Option<(ControlSender, ControlReceiver)>,
) -> Result<FirstMessage, Error> {
    let (_, receiver) = stream.insert(connection.accept_control().await?);
    let (message, new_key) = receive_first(state, receiver).await?;
    let (opening, join, placement) = match message {
        Message::Hello(hello) => (Opening::Hello, hello.join, hello.placement),
        Message::Call(call) if connection.version() > Version::V1 => (Opening::Call(call), None, Placement::Fixed),
        other => return Err(Invalid(format!("it began with {}, not with a hello", other.name())).into()),
    };
    Ok(FirstMessage { opening, join, placement, new_key })
}

impl Visitors {
    fn identify(
        self,
        ledger: &Ledger,
        key: PublicKey,
        join: Option<&Join>,
        new_key: Option<NewKey>,
    ) -> Result<Visitor, eoj_disk::Error> {
        let trust = match self {
            Self::Only(host) if host.key == key && join.is_none() => {
                // It has proved the key that was asked of it, and signs with its newest.
                let key = new_key.filter(|new_key| new_key.follows(key)).map_or(key, |new_key| new_key.key);
                return Ok(Visitor::Known(KnownHost { key, ..host }));
            }
            Self::Only(_) => return Ok(Visitor::Stranger),
            Self::Senders => Trust::Accepted,
            Self::Partners => Trust::Named,
        };
        if let Some(Err(why)) = join.map(|join| redeem(ledger, key, join)).transpose()? {
            return Ok(Visitor::BadInvite(why));
        }
        ledger.read(|tables| {
            let partner = match tables.partners().accepted(key)? {
                None if trust == Trust::Named => tables.partners().with_key(key)?,
                accepted => accepted,
            };
            let host = partner.map(|partner| KnownHost::of_partner(tables, &partner, trust)).transpose()?;
            Ok(host.flatten().map_or(Visitor::Stranger, Visitor::Known))
        })
    }
}

fn redeem(
    ledger: &Ledger,
    key: PublicKey,
    Join { secret, host_name }: &Join,
) -> Result<Result<(), PartnerError>, eoj_disk::Error> {
    // Reading first keeps a stranger from making us take the ledger's write lock.
    let joined = match ledger.read(|tables| tables.invites().check(*secret, key, host_name, system::now()))? {
        Ok(_) => ledger.commit(|tables| tables.invites().redeem(*secret, key, host_name, system::now()))?,
        refused => refused,
    };
    Ok(joined.map(|partner| ledger.note(AuditEvent::new(Role::Receiver, &partner.name, None, AuditKind::Joined, key))))
}
