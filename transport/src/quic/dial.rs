use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use eoj_protocol::types::{Address, KeyPair, PublicKey};
use eoj_protocol::wire::Version;
use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use quinn::{ClientConfig, Endpoint, EndpointConfig, TokioRuntime};
use tokio::time::{Instant, sleep, timeout_at};

use super::alarm::Alarm;
use super::socket::{self, Socket};
use super::{Connection, Tuning, settings, tls};
use crate::Error;

/// A name may have addresses that nothing listens on, so each gets only this head start (RFC 8305).
const STAGGER: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, thiserror::Error)]
pub enum DialError {
    #[error("cannot look up {host}: {why}")]
    Lookup { host: String, why: String },
    #[error("no answer from {} (UDP); check that `eoj receive` runs there, and that firewalls let that UDP port through", list(.tried))]
    NoAnswer { tried: Vec<SocketAddr> },
    #[error("{address} has the key {found}, not the one that was trusted")]
    WrongKey { address: SocketAddr, found: PublicKey },
    #[error("cannot connect to {address} (UDP): {why}")]
    Failed { address: SocketAddr, why: String },
}

fn list(addresses: &[SocketAddr]) -> String {
    addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ")
}

/// Connects to whichever of `addresses` first proves that it holds `peer`, and says which that was.
pub async fn dial<'a>(
    addresses: &'a [Address],
    key: &KeyPair,
    peer: PublicKey,
    tuning: &Tuning,
    longest_wait: Duration,
) -> Result<(Connection, &'a Address), DialError> {
    let deadline = Instant::now() + longest_wait;
    let mut failure = None;
    let mut targets = Vec::new();
    for (address, found) in addresses.iter().zip(join_all(addresses.iter().map(|a| look_up(a, deadline))).await) {
        match found {
            Ok(found) => targets.extend(found.into_iter().map(|socket| (socket, address))),
            Err(error) => failure = Some(error),
        }
    }

    let mut attempts: FuturesUnordered<_> = (0..)
        .zip(&targets)
        .map(|(turn, &(socket, address))| async move {
            if turn > 0 {
                sleep(STAGGER * turn).await;
            }
            // A handshake ends at the idle timeout, which may be less than our patience.
            loop {
                if let Some(connection) = connect(socket, key, peer, tuning).await? {
                    return Ok((connection, address));
                }
            }
        })
        .collect();
    loop {
        match timeout_at(deadline, attempts.next()).await {
            Ok(Some(Ok(connected))) => return Ok(connected),
            Ok(Some(Err(_))) if matches!(failure, Some(DialError::WrongKey { .. })) => {}
            Ok(Some(Err(error))) => failure = Some(error),
            ended => {
                // Silence at one address is the better clue, unless another had the wrong key.
                let telling = failure.filter(|error| ended.is_ok() || matches!(error, DialError::WrongKey { .. }));
                return Err(telling.unwrap_or(DialError::NoAnswer { tried: targets.iter().map(|t| t.0).collect() }));
            }
        }
    }
}

async fn look_up(address: &Address, deadline: Instant) -> Result<Vec<SocketAddr>, DialError> {
    let failed = |why: String| DialError::Lookup { host: address.host().into(), why };
    let found = timeout_at(deadline, tokio::net::lookup_host((address.host(), address.port()))).await;
    let found = found.map_err(|_| failed("the name server did not answer".into()))?;
    Ok(found.map_err(|why| failed(why.to_string()))?.collect())
}

/// `None` if nothing answered.
async fn connect(
    address: SocketAddr,
    key: &KeyPair,
    peer: PublicKey,
    tuning: &Tuning,
) -> Result<Option<Connection>, DialError> {
    let failed = |why: &dyn std::fmt::Display| DialError::Failed { address, why: why.to_string() };
    let any = if address.is_ipv4() { (Ipv4Addr::UNSPECIFIED, 0).into() } else { (Ipv6Addr::UNSPECIFIED, 0).into() };
    let alarm = Arc::new(Alarm::default());
    let endpoint = Socket::for_sender(any, tuning.throttle.clone(), alarm.clone())
        .and_then(|socket| {
            Endpoint::new_with_abstract_socket(EndpointConfig::default(), None, socket, Arc::new(TokioRuntime))
        })
        .map_err(|why| failed(&why))?;

    let wrong = tls::WrongKey::default();
    let newest = tuning.newest_version.unwrap_or(Version::LATEST);
    let mut config = ClientConfig::new(tls::client(key, peer, newest, wrong.clone()));
    config.transport_config(Arc::new(settings::sender(tuning, socket::largest_packet_to(address), alarm)));
    match endpoint.connect_with(config, address, "eoj").map_err(|why| failed(&why))?.await {
        Ok(connection) => Connection::new(connection, peer).map(Some).map_err(|why| failed(&why)),
        Err(quinn::ConnectionError::TimedOut) => Ok(None),
        Err(why) => {
            Err(wrong.lock().map_or_else(|| failed(&Error::from(why)), |found| DialError::WrongKey { address, found }))
        }
    }
}
