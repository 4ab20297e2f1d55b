//! The way to one peer, whichever end dials.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use eoj_protocol::types::{Address, KeyPair, Keyring, PublicKey, Transport};
use eoj_protocol::wire::{CloseCode, Version};
use futures_util::future::{BoxFuture, FutureExt, join_all};
use parking_lot::Mutex;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use crate::{Connection, DialError, HostKeys, Pipe, SHORT_PATH, Transports, Tuning, dial};

/// Makes connections with one peer.
pub trait Connect: Send + Sync {
    fn connect<'a>(
        &'a self,
        tuning: &'a Tuning,
        transports: Transports,
        longest_wait: Duration,
    ) -> BoxFuture<'a, Result<Connection, DialError>>;

    /// Whether the path of a connection that it has made is short, however long a busy peer takes to answer.
    fn is_near<'a>(&'a self, _connection: &'a Connection) -> BoxFuture<'a, bool> {
        std::future::ready(false).boxed()
    }

    /// Whether it has [`Transport::Ssh`].
    fn has_pipe(&self) -> bool {
        false
    }

    /// Whether a node that sends it on would have anywhere to send it.
    fn may_have_other_nodes(&self) -> bool {
        false
    }

    /// The last connection was to a node of a group, and the next is to be to the same one.
    fn keep_to_node(&self) {}

    /// The same, but to any other.
    fn avoid_node(&self) {}

    /// Whether it has been told to keep to a node.
    fn is_group(&self) -> bool {
        false
    }
}

/// Dials a peer's addresses.
pub struct Direct {
    keys: Arc<HostKeys>,
    peer: PublicKey,
    order: Mutex<Order>,
}

#[derive(Clone, Default)]
struct Order {
    /// With the one that answered last in front.
    addresses: Vec<Address>,
    /// In a group, these are tried before those. A name may stand for several nodes, so they are what it resolves to.
    nodes: Vec<Address>,
    /// Of the last connection, in the same form.
    last_node: Option<Address>,
    avoids_last_node: bool,
    has_no_other_node: bool,
}

/// Opens a connection through a pipe, as the end that has logged in.
pub async fn through_pipe(pipe: &Pipe, tuning: &Tuning) -> Result<Connection, DialError> {
    pipe.open(tuning).await.map(Connection::over_tcp).map_err(|why| DialError::Failed(why.to_string()))
}

/// [`dial`], with whichever of this host's keys the peer can know.
pub async fn dial_as<'a>(
    addresses: &'a [Address],
    keys: &HostKeys,
    peer: PublicKey,
    tuning: &Tuning,
    transports: Transports,
    longest_wait: Duration,
) -> Result<(Connection, &'a Address), DialError> {
    let mut keyring = keys.reload();
    let (mut connection, mut answered) =
        dial(addresses, keyring.current(), peer, tuning, transports, longest_wait).await?;
    // A dial can take seconds, and the key may have been replaced meanwhile because it has leaked.
    if keys.reload().current().public() != keyring.current().public() {
        connection.close(CloseCode::Done, "this host is dialling again");
        keyring = keys.get();
        (connection, answered) = dial(addresses, keyring.current(), peer, tuning, transports, longest_wait).await?;
    }
    if connection.version() == Version::V1 && !keyring.replaced().is_empty() {
        connection.close(CloseCode::Done, "this host is dialling again");
        keyring = Keyring::new(KeyPair::clone(keyring.for_version_1())).into();
        (connection, answered) = dial(addresses, keyring.current(), peer, tuning, transports, longest_wait).await?;
    }
    Ok((connection.dialled_with(keyring), answered))
}

impl Direct {
    pub fn new(keys: Arc<HostKeys>, peer: PublicKey, addresses: Vec<Address>) -> Self {
        Self { keys, peer, order: Order { addresses, ..Order::default() }.into() }
    }

    async fn next_addresses(&self, tuning: &Tuning, longest_wait: Duration) -> Vec<Address> {
        let Order { addresses, mut nodes, last_node, avoids_last_node, .. } = self.order.lock().clone();
        if avoids_last_node {
            // Only a proxy can look up what it is to reach.
            let mut found =
                if tuning.proxy.is_some() { addresses.clone() } else { resolve(&addresses, longest_wait / 2).await };
            nodes.retain(|node| found.contains(node));
            found.retain(|node| !nodes.contains(node));
            // The senders of a node that has failed would otherwise all go to the same other.
            fastrand::shuffle(&mut found);
            nodes.append(&mut found);
            // The order is kept, so that every node is tried before any is tried again.
            let past_last = nodes.iter().position(|node| Some(node) == last_node.as_ref()).map_or(0, |last| last + 1);
            nodes.rotate_left(past_last);
            let mut order = self.order.lock();
            order.has_no_other_node = nodes.iter().all(|node| Some(node) == last_node.as_ref());
            order.avoids_last_node = false;
            order.nodes = nodes.clone();
        }
        let others: Vec<_> = addresses.into_iter().filter(|address| !nodes.contains(address)).collect();
        [nodes, others].concat()
    }
}

impl Connect for Direct {
    fn connect<'a>(
        &'a self,
        tuning: &'a Tuning,
        transports: Transports,
        longest_wait: Duration,
    ) -> BoxFuture<'a, Result<Connection, DialError>> {
        async move {
            if transports == Transports::Only(Transport::Ssh) {
                return Err(DialError::Final("the transport ssh is for a far host that is written USER@HOST".into()));
            }
            let addresses = self.next_addresses(tuning, longest_wait).await;
            let (connection, answered) =
                dial_as(&addresses, &self.keys, self.peer, tuning, transports, longest_wait).await?;
            let mut order = self.order.lock();
            order.addresses.sort_by_key(|address| address != answered);
            order.last_node = Some(if tuning.proxy.is_some() { answered.clone() } else { connection.address().into() });
            Ok(connection)
        }
        .boxed()
    }

    /// The peer's kernel answers for TCP, and does not wait for its program. So does a proxy on the way, though.
    fn is_near<'a>(&'a self, connection: &'a Connection) -> BoxFuture<'a, bool> {
        async move {
            connection.traffic().min_rtt < SHORT_PATH
                || matches!(timeout(SHORT_PATH, TcpStream::connect(connection.address())).await, Ok(Ok(_)))
        }
        .boxed()
    }

    fn may_have_other_nodes(&self) -> bool {
        let order = self.order.lock();
        let is_one_host = matches!(&order.addresses[..], [only] if only.host().parse::<IpAddr>().is_ok());
        !is_one_host && !order.has_no_other_node
    }

    fn keep_to_node(&self) {
        let order = &mut *self.order.lock();
        if let Some(last) = &order.last_node {
            order.nodes.retain(|node| node != last);
            order.nodes.insert(0, last.clone());
        }
    }

    fn avoid_node(&self) {
        self.order.lock().avoids_last_node = true;
    }

    fn is_group(&self) -> bool {
        !self.order.lock().nodes.is_empty()
    }
}

/// What cannot be looked up in time is left out.
async fn resolve(addresses: &[Address], longest_wait: Duration) -> Vec<Address> {
    let lookups = addresses.iter().map(|address| timeout(longest_wait, lookup_host((address.host(), address.port()))));
    let found: BTreeSet<_> = join_all(lookups).await.into_iter().flatten().flatten().flatten().collect();
    found.into_iter().map(Address::from).collect()
}
