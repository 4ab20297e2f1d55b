use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use eoj_agent::{State, Workers, blocking, steps};
use eoj_disk::{Disk, RealDisk, system};
use eoj_ledger::Role;
use eoj_protocol::limits::DEFAULT_PORT;
use eoj_transport::Listener;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::error::Failure;
use crate::shared::Shared;
use crate::staging::{self, Root};
use crate::{Config, Error, ErrorKind, Event, follow_ups, job, server};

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
        let state = blocking(move || State::open(&folder)).await.map_err(|error| Failure::from(error).into_error())?;
        Self::bind_on(Arc::new(RealDisk), state, config, report).await
    }

    /// For eoj's own command and tests, which bring their state or a simulated disk. Not part of the stable interface.
    #[doc(hidden)]
    pub async fn bind_on(
        disk: Arc<dyn Disk>,
        state: State,
        config: Config,
        report: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let policies = config.policies()?.check_logins()?;
        let workers = Workers::new(config.threads)
            .map_err(|why| Error::new(ErrorKind::Temporary, format!("cannot start threads: {why}")))?;
        let folder = config.folder.clone();
        let (root, state) = blocking(move || (Root::take(disk, &folder, &state.ledger), state)).await;
        let (root, staging) = root.map_err(Failure::into_error)?;
        let listener = listen(config.listen, &state)?;

        let receive_buffer = Arc::downgrade(listener.receive_buffer());
        let shared = Arc::new(Shared::new(config, state, root, policies, workers, receive_buffer, Box::new(report)));
        let (starting, address) = (shared.clone(), listener.address());
        blocking(move || {
            match job::check_policy(&starting, starting.policies().general(), &staging) {
                // A volume that is too full to be tried is tried for each job.
                Err(error) if error.is_permanent() => return Err(error.into()),
                _ => drop(staging),
            }
            if let Some(warning) = starting.state.warning() {
                starting.warn(warning);
            }
            starting.state.ledger.commit(|tables| tables.places().set_listen_address(address))?;
            warn_of_strangers(&starting);
            starting.root.show_volumes(&starting.state.live);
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

    /// A handle that can change the config while the receiver runs.
    pub fn reloader(&self) -> Reloader {
        Reloader(self.shared.clone())
    }

    /// Serves partners until `stop` is ready, then finishes the steps in hand. Unfinished files are kept.
    ///
    /// It fails if its ledger is removed or replaced meanwhile.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let Self { shared, listener } = self;
        let (outbox_stop, working) = (CancellationToken::new(), shared.clone());
        let _stop_if_dropped = outbox_stop.drop_guard_ref();
        let stopping = outbox_stop.clone();
        shared.tasks.spawn(async move {
            steps::runner::run(working.clone(), working.root.id, &working.follow_ups_added, stopping).await
        });
        shared.tasks.spawn(follow_ups::expiry::run(shared.clone(), outbox_stop.clone()));
        let result = tokio::select! {
            () = stop => Ok(()),
            () = server::accept(&shared, &listener) => Err(Error::new(ErrorKind::Temporary, "the socket has failed")),
            error = keep_house(&shared) => Err(error),
            never = shared.state.live.keep_written(Role::Receiver) => match never {},
        };
        listener.close("the receiver is stopping").await;
        outbox_stop.cancel();
        shared.tasks.close();
        shared.tasks.wait().await;
        blocking(move || shared.state.ledger.commit_deferred()).await;
        result
    }
}

/// Changes a running [`Receiver`]'s config.
#[derive(Clone)]
pub struct Reloader(Arc<Shared>);

impl Reloader {
    /// Jobs under way end on the terms that they began with. After an error the old config stays in force.
    ///
    /// A new `state`, `folder`, `listen`, `memory` or `threads` needs a restart, and is reported as a warning.
    pub async fn reload(&self, config: Config) -> Result<(), Error> {
        let shared = self.0.clone();
        blocking(move || {
            let old = &shared.config;
            shared.set_policies(Config { folder: old.folder.clone(), ..config.clone() }.policies()?.check_logins()?);
            let fixed = |config: &Config| {
                (config.state.clone(), config.folder.clone(), config.listen, config.memory, config.threads)
            };
            if fixed(old) != fixed(&config) {
                shared.warn("a change of the folder, state, address, memory or threads takes effect at the next start");
            }
            warn_of_strangers(&shared);
            Ok(())
        })
        .await
    }
}

/// A slip in a partner's name would leave the real one on the general policy.
fn warn_of_strangers(shared: &Shared) {
    for name in shared.policies().partners() {
        if shared.state.ledger.read(|tables| tables.partners().named(name)).is_ok_and(|partner| partner.is_none()) {
            shared.warn(format!("there is a policy for '{name}', which is not a partner yet"));
        }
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

/// Returns only if the ledger is gone, after which no receipt could be kept.
async fn keep_house(shared: &Arc<Shared>) -> Error {
    let mut last_sweep: Option<Instant> = None;
    loop {
        sleep(Duration::from_secs(1)).await;
        if shared.slots.is_idle() {
            shared.buffers.release_idle();
        }
        let between_sweeps =
            (shared.policies().keep_partials / 2).clamp(Duration::from_secs(1), Duration::from_secs(3600));
        let sweep = last_sweep.is_none_or(|last| last.elapsed() >= between_sweeps);
        let is_first = last_sweep.is_none();
        last_sweep = if sweep { Some(Instant::now()) } else { last_sweep };
        let shared = shared.clone();
        let look = move || {
            shared.state.ledger.check_in_place()?;
            shared.state.ledger.commit_deferred();
            shared.root.show_volumes(&shared.state.live);
            if sweep && let Err(failure) = crate::publish::recover_all(&shared).and_then(|()| staging::sweep(&shared)) {
                shared.warn(failure.0);
            }
            if is_first && let Err(failure) = staging::warn_of_other_ledgers(&shared) {
                shared.warn(failure.0);
            }
            Ok::<_, eoj_disk::Error>(())
        };
        match blocking(look).await {
            Err(error) if error.is_permanent() => return Error::new(ErrorKind::Config, error),
            _ => {}
        }
    }
}
