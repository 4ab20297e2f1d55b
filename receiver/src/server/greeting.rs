//! Decides whether a host that has proved its key is a partner.

use std::sync::Arc;
use std::time::Duration;

use eoj_agent::{State, blocking};
use eoj_disk::system;
use eoj_ledger::{AuditEvent, AuditKind, Identity, Ledger, PartnerError, Role};
use eoj_protocol::limits::SMALL_MESSAGE;
use eoj_protocol::types::{Invalid, PartnerName, PublicKey};
use eoj_protocol::wire::{Capabilities, CloseCode, Join, Message, Welcome};
use eoj_transport::{Connection, ControlSender, Handshake};
use tokio::time::{Instant, timeout, timeout_at};

use crate::Event;
use crate::partner::Partner;
use crate::report::Reporter;

/// For the handshake and the hello together.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub struct Greeter {
    state: Arc<State>,
    reporter: Reporter,
}

pub struct Greeted {
    pub connection: Connection,
    pub partner: Partner,
    pub welcome: Unsent,
}

/// The welcome tells a sender that its connection has credit, so it waits until then.
pub struct Unsent(ControlSender, Message);

impl Unsent {
    pub async fn send(mut self) {
        // A sender that does not read it loses nothing by that.
        _ = timeout(LONGEST_WAIT, self.0.send(&self.1)).await;
    }
}

enum Caller {
    Partner { name: PartnerName, identity: Identity, has_joined: bool },
    Stranger,
    BadInvite(PartnerError),
}

impl Greeter {
    pub fn new(state: Arc<State>, reporter: Reporter) -> Self {
        Self { state, reporter }
    }

    /// Why a connection must end, if its partner has been removed or renamed.
    pub async fn check_again(&self, partner: &Partner) -> Option<(CloseCode, &'static str)> {
        let (state, key) = (self.state.clone(), partner.key);
        match blocking(move || state.ledger.read(|tables| tables.partners().accepted(key))).await {
            Ok(None) => Some((CloseCode::NotTrusted, "its key is no longer trusted")),
            Ok(Some(now)) if now.name != partner.name => {
                Some((CloseCode::TryLater, "the receiver has renamed this host"))
            }
            Ok(Some(_)) => None,
            Err(error) => {
                tracing::debug!("{error}");
                None
            }
        }
    }

    /// See [`Handshake::finish`] for `begun`.
    pub async fn greet(&self, handshake: Handshake, socket_buffer: u64, begun: impl FnOnce()) -> Option<Greeted> {
        let (deadline, address) = (Instant::now() + LONGEST_WAIT, handshake.address());
        let finished = timeout_at(deadline, handshake.finish(begun)).await.ok()?;
        let connection = finished.inspect_err(|why| tracing::debug!("no handshake with {address}: {why}")).ok()?;

        let hello = async |stream: &mut Option<ControlSender>| {
            let (send, mut receive) = connection.accept_control().await?;
            *stream = Some(send);
            match receive.receive_at_most(SMALL_MESSAGE).await? {
                Message::Hello(hello) => Ok(hello),
                other => Err(eoj_transport::Error::from(Invalid(format!(
                    "it began with {}, not with a hello",
                    other.name()
                )))),
            }
        };
        // Its stream must outlast a refusal, or the sender would see that end first, and not hear why.
        let mut stream = None;
        let (code, reason) = match timeout_at(deadline, hello(&mut stream)).await {
            Ok(Ok(hello)) => {
                let (state, key) = (self.state.clone(), connection.peer());
                match blocking(move || identify(&state.ledger, key, hello.join.as_ref())).await {
                    Ok(Caller::Partner { name, identity, has_joined }) => {
                        self.state.ledger.saw(&name);
                        if has_joined {
                            self.reporter.emit(Event::Joined { partner: name.to_string(), address });
                        }
                        let (ledger, your_name) = (self.state.ledger.id(), name.clone());
                        let welcome = Message::Welcome(Welcome {
                            capabilities: Capabilities::default(),
                            ledger,
                            your_name,
                            socket_buffer,
                        });

                        let partner = Partner { name, key, identity, version: connection.version() };
                        return Some(Greeted { connection, partner, welcome: Unsent(stream?, welcome) });
                    }
                    Ok(Caller::Stranger) => (CloseCode::NotTrusted, "its key is not one that may send here".into()),
                    Ok(Caller::BadInvite(why)) => (CloseCode::BadInvite, why.to_string()),
                    Err(error) => {
                        self.reporter.warn(error);
                        (CloseCode::TryLater, "the receiver cannot use its ledger".into())
                    }
                }
            }
            Ok(Err(eoj_transport::Error::Protocol(why))) => (CloseCode::BrokeProtocol, why.to_string()),
            Ok(Err(_)) => return None,
            Err(_) => (CloseCode::TryLater, "no hello came in time".into()),
        };
        connection.close(code, &reason);
        self.reporter.emit(Event::TurnedAway { key: connection.peer().to_string(), address, reason });
        None
    }
}

fn identify(ledger: &Ledger, key: PublicKey, join: Option<&Join>) -> Result<Caller, eoj_disk::Error> {
    if let Some(Join { secret, host_name }) = join {
        // Reading first keeps a stranger from making us take the ledger's write lock.
        let joined = match ledger
            .read(|tables| tables.partners().check_invite(*secret, key, host_name, system::now()))?
        {
            Ok(_) => ledger.commit(|tables| tables.partners().redeem_invite(*secret, key, host_name, system::now()))?,
            refused => refused,
        };
        match joined {
            Ok(partner) => ledger.note(AuditEvent::new(Role::Receiver, &partner.name, None, AuditKind::Joined, key)),
            Err(why) => return Ok(Caller::BadInvite(why)),
        }
    }
    ledger.read(|tables| {
        let Some(partner) = tables.partners().accepted(key)? else { return Ok(Caller::Stranger) };
        let caller = |identity| Caller::Partner { name: partner.name.clone(), identity, has_joined: join.is_some() };
        Ok(tables.partners().identity(&partner.name)?.map_or(Caller::Stranger, caller))
    })
}
