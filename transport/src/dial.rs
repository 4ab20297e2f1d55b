//! Reaches a partner by whichever of its addresses and transports answers.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use eoj_protocol::types::{Address, KeyPair, PublicKey, Transport};
use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use tokio::net::TcpStream;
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
const QUIC_DELAY: Duration = Duration::from_secs(3);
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
    #[error("{0}")]
    NoAnswer(String),
    #[error("{address} has the key {found}, not the one that was trusted")]
    WrongKey { address: String, found: PublicKey },
    #[error("cannot connect to {address} ({}): {why}", over.port_kind())]
    Failed { address: String, over: Transport, why: String },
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
    /// The most telling so far. It is kept here, since the time may run out while other attempts go on.
    failure: Mutex<Option<DialError>>,
    /// Why TCP has no connection, while that may yet pass.
    tcp_error: Mutex<Option<io::Error>>,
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
    let dial = Dial { key, peer, tuning, failure: Mutex::default(), tcp_error: Mutex::default() };
    let (targets, transports) = match tuning.proxy {
        Some(_) => {
            let targets = addresses.iter().map(|address| Target { address, socket: None });
            (targets.collect(), Transports::Only(Transport::Tcp))
        }
        None => (dial.look_up(addresses, deadline).await, transports),
    };
    let attempt = async |(turn, &target): (u32, &Target<'a>)| {
        wait(STAGGER * turn).await;
        Some((dial.connect(target, transports).await?, target.address))
    };
    let mut attempts: FuturesUnordered<_> = (0..).zip(&targets).map(attempt).collect();
    let is_late = loop {
        match timeout_at(deadline, attempts.next()).await {
            Ok(Some(Some(connected))) => return Ok(connected),
            Ok(Some(None)) => {}
            ended => break ended.is_err(),
        }
    };
    let failure = dial.failure.lock().take();
    match failure {
        Some(failure) if !is_late || matches!(failure, DialError::WrongKey { .. }) => Err(failure),
        Some(DialError::Failed { over: Transport::Tcp, why, .. }) => {
            Err(dial.no_answer(&targets, transports, Some(why)))
        }
        // Silence at one address is a better clue than that another could not be tried.
        _ => Err(dial.no_answer(&targets, transports, None)),
    }
}

impl DialError {
    fn weight(&self) -> u8 {
        match self {
            Self::WrongKey { .. } => 2,
            Self::Failed { over: Transport::Tcp, .. } => 1,
            _ => 0,
        }
    }
}

impl Dial<'_> {
    async fn look_up<'a>(&self, addresses: &'a [Address], deadline: Instant) -> Vec<Target<'a>> {
        let look_up = async |address: &'a Address| {
            let found = timeout_at(deadline, tokio::net::lookup_host((address.host(), address.port()))).await;
            let why = match found {
                Ok(Ok(found)) => return found.map(|socket| Target { address, socket: Some(socket) }).collect(),
                Ok(Err(why)) => why.to_string(),
                Err(_) => "the name server did not answer".into(),
            };
            self.note(DialError::Lookup { host: address.host().into(), why });
            Vec::new()
        };
        join_all(addresses.iter().map(look_up)).await.concat()
    }

    /// `None` once there is no hope for this target.
    async fn connect(&self, target: Target<'_>, transports: Transports) -> Option<Connection> {
        let (quic_delay, tcp_delay) = match transports {
            Transports::Only(Transport::Quic) => return self.over_quic(target).await.ok(),
            Transports::Only(_) => return self.over_tcp(target).await,
            Transports::Prefer(Transport::Quic) => (Duration::ZERO, TCP_DELAY),
            Transports::Prefer(_) => (QUIC_DELAY, Duration::ZERO),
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
                Ok(connection) => Some(connection),
                Err(DialError::WrongKey { .. }) => None,
                Err(_) => tcp.await,
            },
            over_tcp = &mut tcp => match over_tcp {
                Some(connection) if transports == Transports::Prefer(Transport::Quic) => {
                    let grace = (connection.traffic().min_rtt * 3).min(LONGEST_GRACE);
                    Some(timeout(grace, quic).await.ok().and_then(Result::ok).unwrap_or(connection))
                }
                Some(connection) => Some(connection),
                None => quic.await.ok(),
            },
        }
    }

    async fn over_quic(&self, target: Target<'_>) -> Result<Connection, DialError> {
        let connected = match target.socket {
            Some(socket) => quic::connect(socket, self.key, self.peer, self.tuning).await,
            None => Err(ConnectError::Failed("UDP cannot go through a proxy".into())),
        };
        connected.map(Connection::over_quic).map_err(|error| self.fail(target, Transport::Quic, error))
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
            match connect.await {
                Ok(connected) => return Some(Connection::over_tcp(connected)),
                Err(ConnectError::Io(error)) => *self.tcp_error.lock() = Some(error),
                Err(error) => {
                    self.fail(target, Transport::Tcp, error);
                    return None;
                }
            }
            sleep(BETWEEN_TCP_TRIES).await;
        }
    }

    fn fail(&self, target: Target, over: Transport, error: ConnectError) -> DialError {
        let address = target.to_string();
        let failure = match error {
            ConnectError::WrongKey(found) => DialError::WrongKey { address, found },
            other => DialError::Failed { address, over, why: other.to_string() },
        };
        self.note(failure.clone());
        failure
    }

    fn note(&self, new: DialError) {
        let mut failure = self.failure.lock();
        if failure.as_ref().is_none_or(|old| new.weight() >= old.weight()) {
            *failure = Some(new);
        }
    }

    fn no_answer(&self, targets: &[Target], transports: Transports, tcp_failure: Option<String>) -> DialError {
        let tried = targets.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ");
        let tcp = match self.tcp_error.lock().as_ref().map(io::Error::kind) {
            _ if let Some(failure) = tcp_failure => failure,
            Some(io::ErrorKind::UnexpectedEof) => "closed during the handshake".into(),
            Some(kind) => kind.to_string(),
            None => "no answer".into(),
        };
        let what = match (&self.tuning.proxy, transports) {
            (Some(proxy), _) => format!("no connection to {tried} (TCP) through {proxy}: {tcp}"),
            (None, Transports::Only(Transport::Quic)) => format!("no answer from {tried} (UDP)"),
            (None, Transports::Only(_)) => format!("no connection to {tried} (TCP): {tcp}"),
            (None, Transports::Prefer(_)) => format!("no answer from {tried} (UDP), and no connection over TCP: {tcp}"),
        };
        DialError::NoAnswer(format!(
            "{what}; check that `eoj receive` runs there, and that firewalls let that port through"
        ))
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
