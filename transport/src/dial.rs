//! Reaches a partner by whichever of its addresses and transports answers.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use eoj_protocol::types::{Address, KeyPair, PublicKey, Transport};
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

use crate::error::ConnectError;
use crate::{Connection, Proxy, Tuning, quic, tcp};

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
    /// No later try can do better.
    #[error("{0}")]
    Final(String),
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
    transports: Transports,
    longest_wait: Duration,
    outcomes: Mutex<Outcomes>,
}

/// What has come of the attempts so far. The time may run out while some still go on.
#[derive(Default)]
struct Outcomes {
    tried: Vec<String>,
    lookup_failure: Option<DialError>,
    /// The last for each transport and target.
    failures: BTreeMap<(Transport, String), ConnectError>,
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
    let transports = if tuning.proxy.is_some() { Transports::Only(Transport::Tcp) } else { transports };
    let dial = Dial { key, peer, tuning, transports, longest_wait, outcomes: Mutex::default() };
    let attempts: Vec<_> = addresses.iter().map(|address| dial.connect_to(address)).collect();
    let kind = match timeout(longest_wait, first_of(attempts)).await {
        Ok(Some(connected)) => return Ok(connected),
        Ok(None) => DialError::Failed,
        Err(_) => DialError::NoAnswer,
    };
    let outcomes = dial.outcomes.lock();
    if outcomes.tried.is_empty() {
        let host = addresses.first().map(Address::host).unwrap_or_default().into();
        let silence = DialError::Lookup { host, why: "the name server did not answer".into() };
        return Err(outcomes.lookup_failure.clone().unwrap_or(silence));
    }
    Err(outcomes.wrong_key().unwrap_or_else(|| kind(outcomes.explain(transports, tuning.proxy.as_deref()))))
}

/// Tries the transports in their order, and gives the connection to use. If QUIC has failed, `is_hopeless` says whether TCP would too.
pub async fn race<F: Future<Output = Option<Connection>>>(
    transports: Transports,
    longest_wait: Duration,
    attempt: impl Fn(Transport) -> F,
    is_hopeless: impl Fn() -> bool,
) -> Option<Connection> {
    let (quic_delay, tcp_delay) = match transports {
        Transports::Only(transport) => return attempt(transport).await,
        Transports::Prefer(Transport::Quic) => (Duration::ZERO, TCP_DELAY),
        Transports::Prefer(_) => (QUIC_DELAY.min(longest_wait / 2), Duration::ZERO),
    };
    let mut quic = std::pin::pin!(async {
        wait(quic_delay).await;
        attempt(Transport::Quic).await
    });
    let mut tcp = std::pin::pin!(async {
        wait(tcp_delay).await;
        attempt(Transport::Tcp).await
    });
    tokio::select! {
        over_quic = &mut quic => match over_quic {
            None if !is_hopeless() => tcp.await,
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

/// Starts each a little after the last, and gives the first that succeeds.
async fn first_of<T>(attempts: Vec<impl Future<Output = Option<T>>>) -> Option<T> {
    let mut running = FuturesUnordered::new();
    for (turn, attempt) in (0..).zip(attempts) {
        running.push(async move {
            wait(STAGGER * turn).await;
            attempt.await
        });
    }
    loop {
        if let Some(success) = running.next().await? {
            return Some(success);
        }
    }
}

impl Dial<'_> {
    async fn connect_to<'a>(&self, address: &'a Address) -> Option<(Connection, &'a Address)> {
        let attempts = self.look_up(address).await.into_iter().map(|target| self.connect(target)).collect();
        Some((first_of(attempts).await?, address))
    }

    async fn look_up<'a>(&self, address: &'a Address) -> Vec<Target<'a>> {
        let sockets = match &self.tuning.proxy {
            Some(_) => Ok(vec![None]),
            None => lookup_host((address.host(), address.port())).await.map(|found| found.map(Some).collect()),
        };
        let mut outcomes = self.outcomes.lock();
        let sockets = sockets.unwrap_or_else(|why| {
            outcomes.lookup_failure = Some(DialError::Lookup { host: address.host().into(), why: why.to_string() });
            Vec::new()
        });
        let targets: Vec<_> = sockets.into_iter().map(|socket| Target { address, socket }).collect();
        outcomes.tried.extend(targets.iter().map(ToString::to_string));
        targets
    }

    /// `None` once there is no hope for this target.
    async fn connect(&self, target: Target<'_>) -> Option<Connection> {
        let attempt = |transport| async move {
            match transport {
                Transport::Quic => self.over_quic(target).await,
                _ => self.over_tcp(target).await,
            }
        };
        race(self.transports, self.longest_wait, attempt, || self.has_wrong_key(target)).await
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
        self.outcomes.lock().failures.insert((transport, target.to_string()), error);
    }

    fn has_wrong_key(&self, target: Target) -> bool {
        let over_quic = (Transport::Quic, target.to_string());
        matches!(self.outcomes.lock().failures.get(&over_quic), Some(ConnectError::WrongKey(_)))
    }
}

impl Outcomes {
    fn wrong_key(&self) -> Option<DialError> {
        self.failures.iter().find_map(|((_, address), error)| match *error {
            ConnectError::WrongKey(found) => Some(DialError::WrongKey { address: address.clone(), found }),
            _ => None,
        })
    }

    /// What came of each transport. An answer says more than silence, or than an address that could not be tried.
    fn explain(&self, transports: Transports, proxy: Option<&Proxy>) -> String {
        let tried = self.tried.join(" or ");
        let through = proxy.map(|proxy| format!(" through {proxy}")).unwrap_or_default();
        let is_answer = |error: &ConnectError| !matches!(error, ConnectError::Io(_));
        let explain = |transport: Transport| {
            let own = self.failures.iter().filter(|((over, _), _)| *over == transport);
            let kind = transport.port_kind();
            match own.max_by_key(|(_, error)| is_answer(error)) {
                Some(((_, address), error)) if is_answer(error) => {
                    format!("cannot connect to {address} ({kind}): {error}")
                }
                Some((_, ConnectError::Io(error))) if transport == Transport::Tcp || self.tried.len() == 1 => {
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
        if self.failures.values().any(is_answer) {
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
