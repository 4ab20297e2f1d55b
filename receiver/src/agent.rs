use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use eoj_protocol::limits::DEFAULT_PORT;
use eoj_protocol::transport::Listener;
use eoj_store::fs::{Disk, RealDisk};
use eoj_store::{State, Workers, system, unblock};
use tokio::time::{Instant, sleep};

use crate::error::Failure;
use crate::shared::Shared;
use crate::staging::{self, Root};
use crate::{Config, Error, ErrorKind, Event, server};

/// The receiver agent.
pub struct Receiver {
    shared: Arc<Shared>,
    listener: Listener,
}

impl Receiver {
    /// Takes the folder and the port, and finishes any job that a crash left half published.
    ///
    /// `report` is called from several threads, and holds up transfers for as long as it runs.
    pub async fn bind(config: Config, report: impl Fn(Event) + Send + Sync + 'static) -> Result<Self, Error> {
        let folder = config.state.clone();
        let state = unblock(move || State::open(&folder)).await.map_err(|error| Failure::from(error).into_error())?;
        Self::bind_on(Arc::new(RealDisk), state, config, report).await
    }

    /// For eoj's own tests, which bring a simulated disk. Not part of the stable interface.
    #[doc(hidden)]
    pub async fn bind_on(
        disk: Arc<dyn Disk>,
        state: State,
        config: Config,
        report: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        config.check()?;
        let group = config.group_id()?;
        let workers = Workers::new(config.threads)
            .map_err(|why| Error::new(ErrorKind::Temporary, format!("cannot start threads: {why}")))?;
        let folder = config.folder.clone();
        let (root, state) = unblock(move || (Root::take(disk, &folder, &state.ledger, group), state)).await;
        let root = root.map_err(Failure::into_error)?;
        let listener = listen(config.listen, &state)?;

        let shared = Arc::new(Shared::new(config, state, root, group, workers, Box::new(report)));
        let (starting, address) = (shared.clone(), listener.address());
        unblock(move || {
            starting.state.ledger.commit(|tables| tables.set_listen_address(address))?;
            // The other partners need not wait for one whose volume is away.
            crate::publish::recover_all(&starting).unwrap_or_else(|failure| starting.warn(failure.0));
            Ok(())
        })
        .await
        .map_err(Failure::into_error)?;
        Ok(Self { shared, listener })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.listener.address()
    }

    /// Serves partners until `stop` is ready, then finishes the steps in hand. Unfinished files are kept.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let Self { shared, listener } = self;
        let result = tokio::select! {
            () = stop => Ok(()),
            () = server::accept(&shared, &listener) => Err(Error::new(ErrorKind::Temporary, "the socket has failed")),
            never = keep_house(&shared) => match never {},
        };
        listener.close("the receiver is stopping").await;
        shared.tasks.close();
        shared.tasks.wait().await;
        unblock(move || shared.state.ledger.commit_notes().unwrap_or_else(|error| shared.warn(error))).await;
        result
    }
}

fn listen(wanted: Option<SocketAddr>, state: &State) -> Result<Listener, Error> {
    let mut address = wanted.unwrap_or((Ipv6Addr::UNSPECIFIED, DEFAULT_PORT).into());
    let mut bound = Listener::bind(address, &state.key);
    if address.ip() == Ipv6Addr::UNSPECIFIED && bound.as_ref().is_err_and(system::lacks_ipv6) {
        address.set_ip(Ipv4Addr::UNSPECIFIED.into());
        bound = Listener::bind(address, &state.key);
    }
    bound.map_err(|error| {
        let (kind, why) = match error.kind() {
            io::ErrorKind::AddrInUse => {
                (ErrorKind::Temporary, "the port is in use; stop what has it, or pick another with --listen".into())
            }
            io::ErrorKind::AddrNotAvailable => {
                (ErrorKind::Config, "this host does not have that address; correct --listen".into())
            }
            io::ErrorKind::PermissionDenied => {
                (ErrorKind::Config, "a port below 1024 needs CAP_NET_BIND_SERVICE".into())
            }
            _ => (ErrorKind::Config, error.to_string()),
        };
        Error::new(kind, format!("cannot listen on {address} (UDP): {why}"))
    })
}

async fn keep_house(shared: &Arc<Shared>) -> std::convert::Infallible {
    let between_sweeps = (shared.config.keep_partials / 2).clamp(Duration::from_secs(1), Duration::from_secs(3600));
    let mut last_sweep: Option<Instant> = None;
    loop {
        sleep(Duration::from_secs(1)).await;
        if shared.slots.is_idle() {
            shared.buffers.release_idle();
        }
        let sweep = last_sweep.is_none_or(|last| last.elapsed() >= between_sweeps);
        last_sweep = if sweep { Some(Instant::now()) } else { last_sweep };
        let shared = shared.clone();
        unblock(move || {
            // The audit trail is not worth a warning every second on a full disk.
            shared.state.ledger.commit_notes().unwrap_or_else(|error| tracing::debug!("{error}"));
            if sweep && let Err(failure) = crate::publish::recover_all(&shared).and_then(|()| staging::sweep(&shared)) {
                shared.warn(failure.0);
            }
        })
        .await;
    }
}
