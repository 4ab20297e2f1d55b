//! Reaches a partner by whichever of its addresses and transports answers.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use eoj_protocol::types::{Address, KeyPair, PublicKey, Transport};
use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::error::ConnectError;
use crate::{Connection, Tuning, quic, tcp};

/// A name may have addresses that nothing listens on, so each gets only this head start (RFC 8305).
const STAGGER: Duration = Duration::from_millis(250);
/// QUIC's head start. Most of its handshakes are over by then.
const TCP_DELAY: Duration = Duration::from_millis(200);
/// If TCP is there first, QUIC may only have lost a packet. It gets three more round trips, up to this.
const LONGEST_GRACE: Duration = Duration::from_millis(600);
/// TCP's head start, when UDP is known to be bad. That can still let a handshake through.
const QUIC_DELAY: Duration = Duration::from_secs(2);
/// A receiver that is starting refuses TCP, where QUIC would only be silent and try again.
const BETWEEN_TCP_TRIES: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transports {
    Only(Transport),
    /// The other is tried a little later.
    Prefer(Transport),
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum DialError {
    #[error("cannot look up {host}: {why}")]
    Lookup { host: String, why: String },
    #[error("{address} has the key {found}, not the one that was trusted")]
    WrongKey { address: String, found: PublicKey },
    /// It has waited for as long as it may.
    #[error("{0}")]
    NoAnswer(String),
    #[error("{0}")]
    Failed(String),
}

/// One address to try.
#[derive(Clone, Copy)]
struct Target<'a> {
    address: &'a Address,
    /// `None` if a proxy is to look it up.
    socket: Option<SocketAddr>,
}

struct Dial<'a> {
    key: &'a KeyPair,
    peer: PublicKey,
    tuning: &'a Tuning,
    /// Each attempt's last, with its address. They are kept here, since the time may run out while other attempts go on.
    failures: Mutex<BTreeMap<(Transport, String), ConnectError>>,
}

/// Connects to whichever of `addresses` first proves that it holds `peer`, and says which that was.
pub async fn dial<'a>(
    addresses: &'a [Address],
    key: &KeyPair,
    peer: PublicKey,
    tuning: &Tuning,
    transports: Transports,
    longest_wait: Duration,
) -> Result<(Connection, &'a Address), DialError> {
    let deadline = Instant::now() + longest_wait;
    let (targets, transports) = match tuning.proxy {
        Some(_) => {
            let targets = addresses.iter().map(|address| Target { address, socket: None });
            (targets.collect(), Transports::Only(Transport::Tcp))
        }
        None => (look_up(addresses, deadline).await?, transports),
    };
    let dial = Dial { key, peer, tuning, failures: Mutex::default() };
    let attempt = async |(turn, &target): (u32, &Target<'a>)| {
        wait(STAGGER * turn).await;
        Some((dial.connect(target, transports, longest_wait).await?, target.address))
    };
    let mut attempts: FuturesUnordered<_> = (0..).zip(&targets).map(attempt).collect();
    let kind = loop {
        match timeout_at(deadline, attempts.next()).await {
            Ok(Some(Some(connected))) => return Ok(connected),
            Ok(Some(None)) => {}
            Ok(None) => break DialError::Failed as fn(String) -> DialError,
            Err(_) => break DialError::NoAnswer,
        }
    };
    Err(dial.wrong_key().unwrap_or_else(|| kind(dial.explain(&targets, transports))))
}

/// It fails only if it finds none.
async fn look_up(addresses: &[Address], deadline: Instant) -> Result<Vec<Target<'_>>, DialError> {
    let look_up = |address: &Address| timeout_at(deadline, lookup_host((address.host().to_owned(), address.port())));
    let (mut targets, mut failure) = (Vec::new(), None);
    for (address, found) in addresses.iter().zip(join_all(addresses.iter().map(look_up)).await) {
        let failed = |why| Some(DialError::Lookup { host: address.host().into(), why });
        match found {
            Ok(Ok(found)) => targets.extend(found.map(|socket| Target { address, socket: Some(socket) })),
            Ok(Err(why)) => failure = failed(why.to_string()),
            Err(_) => failure = failed("the name server did not answer".into()),
        }
    }
    failure.filter(|_| targets.is_empty()).map_or(Ok(targets), Err)
}

impl Dial<'_> {
    /// `None` once there is no hope for this target.
    async fn connect(&self, target: Target<'_>, transports: Transports, longest_wait: Duration) -> Option<Connection> {
        let (quic_delay, tcp_delay) = match transports {
            Transports::Only(Transport::Quic) => return self.over_quic(target).await,
            Transports::Only(_) => return self.over_tcp(target).await,
            Transports::Prefer(Transport::Quic) => (Duration::ZERO, TCP_DELAY),
            Transports::Prefer(_) => (QUIC_DELAY.min(longest_wait / 2), Duration::ZERO),
        };
        let mut quic = std::pin::pin!(async {
            wait(quic_delay).await;
            self.over_quic(target).await
        });
        let mut tcp = std::pin::pin!(async {
            wait(tcp_delay).await;
            self.over_tcp(target).await
        });
        tokio::select! {
            over_quic = &mut quic => match over_quic {
                None if !self.has_wrong_key(target) => tcp.await,
                settled => settled,
            },
            over_tcp = &mut tcp => match over_tcp {
                Some(connection) if transports == Transports::Prefer(Transport::Quic) => {
                    let grace = (connection.traffic().min_rtt * 3).min(LONGEST_GRACE);
                    Some(timeout(grace, quic).await.ok().flatten().unwrap_or(connection))
                }
                Some(connection) => Some(connection),
                None => quic.await,
            },
        }
    }

    async fn over_quic(&self, target: Target<'_>) -> Option<Connection> {
        let connected = quic::connect(target.socket?, self.key, self.peer, self.tuning).await;
        connected.map(Connection::over_quic).map_err(|error| self.note(target, Transport::Quic, error)).ok()
    }

    async fn over_tcp(&self, target: Target<'_>) -> Option<Connection> {
        loop {
            let connect = async {
                let socket = match (&self.tuning.proxy, target.socket) {
                    (Some(proxy), _) => proxy.connect(target.address).await?,
                    (None, socket) => TcpStream::connect(socket.as_slice()).await?,
                };
                tcp::connect(socket, target.address.host(), self.key, self.peer, self.tuning).await
            };
            let error = match connect.await {
                Ok(connected) => return Some(Connection::over_tcp(connected)),
                Err(error) => error,
            };
            let may_pass = matches!(error, ConnectError::Io(_));
            self.note(target, Transport::Tcp, error);
            if !may_pass {
                return None;
            }
            sleep(BETWEEN_TCP_TRIES).await;
        }
    }

    fn note(&self, target: Target, transport: Transport, error: ConnectError) {
        self.failures.lock().insert((transport, target.to_string()), error);
    }

    fn has_wrong_key(&self, target: Target) -> bool {
        matches!(self.failures.lock().get(&(Transport::Quic, target.to_string())), Some(ConnectError::WrongKey(_)))
    }

    fn wrong_key(&self) -> Option<DialError> {
        self.failures.lock().iter().find_map(|((_, address), error)| match *error {
            ConnectError::WrongKey(found) => Some(DialError::WrongKey { address: address.clone(), found }),
            _ => None,
        })
    }

    /// What came of each transport. An answer says more than silence, or than an address that could not be tried.
    fn explain(&self, targets: &[Target], transports: Transports) -> String {
        let failures = self.failures.lock();
        let tried = targets.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ");
        let through = self.tuning.proxy.as_ref().map(|proxy| format!(" through {proxy}")).unwrap_or_default();
        let is_answer = |error: &ConnectError| !matches!(error, ConnectError::Io(_));
        let explain = |transport: Transport| {
            let own = failures.iter().filter(|((over, _), _)| *over == transport);
            let kind = transport.port_kind();
            match own.max_by_key(|(_, error)| is_answer(error)) {
                Some(((_, address), error)) if is_answer(error) => {
                    format!("cannot connect to {address} ({kind}): {error}")
                }
                Some((_, ConnectError::Io(error))) if transport == Transport::Tcp || targets.len() == 1 => {
                    let is_cut = error.kind() == io::ErrorKind::UnexpectedEof;
                    let why =
                        if is_cut { "it was closed during the handshake".into() } else { eoj_disk::explain(error) };
                    format!("no connection to {tried} ({kind}){through}: {why}")
                }
                _ => format!("no answer from {tried} ({kind}){through}"),
            }
        };
        let what = match transports {
            Transports::Only(transport) => explain(transport),
            Transports::Prefer(_) => format!("{}, and {}", explain(Transport::Quic), explain(Transport::Tcp)),
        };
        if failures.values().any(is_answer) {
            return what;
        }
        format!("{what}; check that `eoj receive` runs there, and that firewalls let that port through")
    }
}

impl std::fmt::Display for Target<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.socket {
            Some(socket) => socket.fmt(f),
            None => self.address.fmt(f),
        }
    }
}

/// Even a sleep of no time would wait for the timer's next tick.
async fn wait(time: Duration) {
    if !time.is_zero() {
        sleep(time).await;
    }
}
