//! Decides whether a host that has proved its key is a partner.

use std::sync::Arc;
use std::time::Duration;

use eoj_agent::blocking;
use eoj_disk::system;
use eoj_ledger::{AuditEvent, AuditKind, Identity, Partner, PartnerError, Role};
use eoj_protocol::types::{Invalid, PublicKey};
use eoj_protocol::wire::{Capabilities, CloseCode, Join, Message, Welcome};
use eoj_transport::{Connection, ControlSender, Handshake};
use tokio::time::{Instant, timeout, timeout_at};

use crate::Event;
use crate::shared::{Sender, Shared};

/// For the handshake and the hello together.
const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_HELLO: usize = 16 << 10;

pub struct Greeted {
    pub connection: Connection,
    pub sender: Sender,
    pub welcome: Unsent,
}

/// The welcome tells a sender that its connection has a seat, so it waits until then.
pub struct Unsent(ControlSender, Message);

impl Unsent {
    pub async fn send(mut self) {
        // A sender that does not read it loses nothing by that.
        _ = timeout(PATIENCE, self.0.send(&self.1)).await;
    }
}

pub async fn greet(shared: &Arc<Shared>, handshake: Handshake, socket_buffer: u64) -> Option<Greeted> {
    let (deadline, address) = (Instant::now() + PATIENCE, handshake.address());
    let finished = timeout_at(deadline, handshake.finish()).await.ok()?;
    let connection = finished.inspect_err(|why| tracing::debug!("no handshake with {address}: {why}")).ok()?;

    let hello = async {
        let (send, mut receive) = connection.accept_control().await?;
        match receive.receive_at_most(LONGEST_HELLO).await? {
            Message::Hello(hello) => Ok((send, hello)),
            other => {
                Err(eoj_transport::Error::from(Invalid(format!("it began with {}, not with a hello", other.name()))))
            }
        }
    };
    let (code, reason) = match timeout_at(deadline, hello).await {
        Ok(Ok((send, hello))) => {
            let (looking, key) = (shared.clone(), connection.peer());
            match blocking(move || identify(&looking, key, hello.join.as_ref())).await {
                Ok(Standing::Partner { partner, identity, has_joined }) => {
                    shared.state.ledger.saw(&partner.name);
                    if has_joined {
                        shared.report(Event::Joined { partner: partner.name.to_string(), address });
                    }
                    let (ledger, your_name) = (shared.state.ledger.id(), partner.name.clone());
                    let welcome = Message::Welcome(Welcome {
                        capabilities: Capabilities::default(),
                        ledger,
                        your_name,
                        socket_buffer,
                    });
                    let (inbox, version) = (shared.inbox(identity.id), connection.version());
                    let sender = Sender { name: partner.name, key, identity, version, inbox };
                    return Some(Greeted { connection, sender, welcome: Unsent(send, welcome) });
                }
                Ok(Standing::Stranger) => (CloseCode::NotTrusted, "its key is not one that may send here".into()),
                Ok(Standing::BadInvite(why)) => (CloseCode::BadInvite, why.to_string()),
                Err(error) => {
                    shared.warn(error);
                    (CloseCode::TryLater, "the receiver cannot use its ledger".into())
                }
            }
        }
        Ok(Err(eoj_transport::Error::Protocol(why))) => (CloseCode::BrokeProtocol, why.to_string()),
        Ok(Err(_)) => return None,
        Err(_) => (CloseCode::TryLater, "no hello came in time".into()),
    };
    connection.close(code, &reason);
    shared.report(Event::TurnedAway { key: connection.peer().to_string(), address, reason });
    None
}

enum Standing {
    Partner { partner: Partner, identity: Identity, has_joined: bool },
    Stranger,
    BadInvite(PartnerError),
}

fn identify(shared: &Shared, key: PublicKey, join: Option<&Join>) -> Result<Standing, eoj_disk::Error> {
    let ledger = &shared.state.ledger;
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
            Err(why) => return Ok(Standing::BadInvite(why)),
        }
    }
    ledger.read(|tables| {
        let Some(partner) = tables.partners().accepted(key)? else { return Ok(Standing::Stranger) };
        let standing = |identity| Standing::Partner { partner: partner.clone(), identity, has_joined: join.is_some() };
        Ok(tables.partners().identity(&partner.name)?.map_or(Standing::Stranger, standing))
    })
}
