//! The way to one peer, whichever end dials.

use std::sync::Arc;
use std::time::Duration;

use eoj_protocol::types::{Address, KeyPair, Keyring, PublicKey, Transport};
use eoj_protocol::wire::{CloseCode, Version};
use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;

use crate::{Connection, DialError, HostKeys, Pipe, Transports, Tuning, dial};

/// Makes connections with one peer.
pub trait Connect: Send + Sync {
    fn connect<'a>(
        &'a self,
        tuning: &'a Tuning,
        transports: Transports,
        longest_wait: Duration,
    ) -> BoxFuture<'a, Result<Connection, DialError>>;

    /// Whether it has [`Transport::Ssh`].
    fn has_pipe(&self) -> bool {
        false
    }
}

/// Dials a peer's addresses.
pub struct Direct {
    keys: Arc<HostKeys>,
    peer: PublicKey,
    /// With the one that answered last in front.
    addresses: Mutex<Vec<Address>>,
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
    if connection.version() == Version::V1 && !keyring.replaced().is_empty() {
        connection.close(CloseCode::Done, "this host is dialling again");
        keyring = Keyring::new(KeyPair::clone(keyring.for_version_1())).into();
        (connection, answered) = dial(addresses, keyring.current(), peer, tuning, transports, longest_wait).await?;
    }
    Ok((connection.dialled_with(keyring), answered))
}

impl Direct {
    pub fn new(keys: Arc<HostKeys>, peer: PublicKey, addresses: Vec<Address>) -> Self {
        Self { keys, peer, addresses: addresses.into() }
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
            let addresses = self.addresses.lock().clone();
            let (connection, answered) =
                dial_as(&addresses, &self.keys, self.peer, tuning, transports, longest_wait).await?;
            self.addresses.lock().sort_by_key(|address| address != answered);
            Ok(connection)
        }
        .boxed()
    }
}
