//! Puts the receiver's components together, and runs them.

use std::net::SocketAddr;
use std::sync::Arc;

use eoj_agent::{State, blocking, steps};
use eoj_ledger::Role;
use eoj_protocol::types::{Hash, Transport};
use eoj_transport::Listener;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::assembly::{Inspector, check_policy};
use crate::backpressure::BackpressureGauge;
use crate::config::Config;
use crate::error::{Error, ErrorKind, Failure};
use crate::event::Event;
use crate::follow_ups::{Expiry, FileWriter, FollowUpRunner, Forwarder};
use crate::job::{ActiveJobs, Admission, JobDriver};
use crate::memory::{Budget, CreditPool, MemoryPlan};
use crate::policy::CurrentPolicies;
use crate::ports;
use crate::publish::{IntentRunner, Publisher};
use crate::reload::Reloader;
use crate::report::Reporter;
use crate::server::{BatchStreams, ControlStreams, Greeter, Server, Turns};
use crate::staging::{PartialLocks, Root};
use crate::sweep::Sweeper;

/// The receiver agent.
pub struct Receiver {
    id: Hash,
    state: Arc<State>,
    listener: Listener,
    ports: Vec<(SocketAddr, Transport)>,
    server: Arc<Server>,
    publisher: Arc<Publisher>,
    follow_ups: Arc<FollowUpRunner>,
    follow_ups_added: Arc<Notify>,
    expiry: Expiry,
    sweeper: Sweeper,
    reloader: Reloader,
    tasks: TaskTracker,
}

impl Receiver {
    /// Takes the folder and the port, and finishes any job that a crash left half published.
    ///
    /// `report` is called from several threads, and holds up transfers for as long as it runs.
    pub async fn bind(config: Config, report: impl Fn(Event) + Send + Sync + 'static) -> Result<Self, Error> {
        let folder = config.state.clone();
        let state = blocking(move || State::open(&folder)).await.map_err(|error| Failure::from(error).into_error())?;
        Self::with_state(state, config, report).await
    }

    /// For eoj's own command and tests, which bring their state. Not part of the stable interface.
    #[doc(hidden)]
    pub async fn with_state(
        state: State,
        config: Config,
        report: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let state = Arc::new(state);
        let policies = CurrentPolicies::new(config.policies()?.check_logins()?);
        let reporter = Reporter::new(state.clone(), report);
        blocking(move || {
            let (root, staging) =
                Root::take(state.clone(), &config.folder, config.threads).map_err(Failure::into_error)?;
            let mut listener = Listener::new(&state.key);
            let ports = ports::take(&config, &mut listener, &reporter)?;
            match check_policy(policies.get().general(), &staging, &reporter) {
                // A volume that is too full to be tried is tried for each job.
                Err(error) if error.is_permanent() => return Err(Failure::from(error).into_error()),
                _ => drop(staging),
            }
            if let Some(warning) = state.warning() {
                reporter.warn(warning);
            }
            let mut addresses: Vec<_> = ports.iter().map(|&(address, _)| address).collect();
            addresses.dedup();
            let recorded = state.ledger.commit(|tables| tables.places().set_listen_addresses(&addresses));
            recorded.map_err(|error| Failure::from(error).into_error())?;
            root.show_volumes();

            let receiver = Self::assemble(config, state, Arc::new(root), listener, ports, policies, &reporter);
            receiver.reloader.warn_of_strangers();
            // The other partners need not wait for one whose volume is away.
            if let Err(failure) = receiver.publisher.recover_all() {
                reporter.warn(failure.0);
            }
            Ok(receiver)
        })
        .await
    }

    /// Each component is given only those before it.
    fn assemble(
        config: Config,
        state: Arc<State>,
        root: Arc<Root>,
        listener: Listener,
        ports: Vec<(SocketAddr, Transport)>,
        policies: CurrentPolicies,
        reporter: &Reporter,
    ) -> Self {
        let id = root.id();
        let tasks = TaskTracker::new();
        let memory = MemoryPlan::new(config.memory);
        let credit = Arc::new(CreditPool::new(memory.streams));
        let buffers = listener.buffers().clone();
        let locks = Arc::new(PartialLocks::default());
        let active = Arc::new(ActiveJobs::default());
        let follow_ups_added = Arc::new(Notify::new());

        let long_streams = Budget::new(memory.long_streams);
        let inspector = Inspector::new(
            root.clone(),
            state.clone(),
            policies.clone(),
            reporter.clone(),
            buffers.clone(),
            long_streams,
        );
        let intents = IntentRunner::new(
            root.clone(),
            state.clone(),
            policies.clone(),
            reporter.clone(),
            follow_ups_added.clone(),
        );
        let publisher = Arc::new(Publisher::new(intents, tasks.clone()));

        let gauge = Arc::new(BackpressureGauge::new(policies.clone(), credit.clone(), listener.receive_buffer()));
        let admission = Admission::new(id, credit.total(), state.clone(), locks.clone(), inspector, publisher.clone());
        let admission = Arc::new(admission);
        let turns = Turns::new(credit.clone(), listener.receive_buffer());
        let own_key = state.key.public();
        let driver = JobDriver::new(
            own_key,
            policies.clone(),
            admission.clone(),
            active.clone(),
            publisher.clone(),
            gauge.clone(),
        );
        let server = Server::new(
            Greeter::new(state.clone(), reporter.clone()),
            ControlStreams::new(admission, driver, gauge, reporter.clone(), tasks.clone()),
            BatchStreams::new(active, buffers, turns, policies.clone(), state.live.clone()),
            credit,
            &memory,
        );

        let files = FileWriter::new(root.clone(), state.clone());
        let forwarder =
            Forwarder::new(root.clone(), policies.clone(), reporter.clone(), files.clone(), memory.forwards);
        let follow_ups = FollowUpRunner::new(state.clone(), policies.clone(), reporter.clone(), files, forwarder);
        Self {
            expiry: Expiry::new(id, state.clone(), policies.clone(), publisher.clone(), reporter.clone()),
            sweeper: Sweeper::new(root, state.clone(), policies.clone(), locks, publisher.clone(), reporter.clone()),
            reloader: Reloader::new(config, state.clone(), policies, reporter.clone()),
            server: Arc::new(server),
            follow_ups: Arc::new(follow_ups),
            id,
            state,
            listener,
            ports,
            publisher,
            follow_ups_added,
            tasks,
        }
    }

    /// The address that it listens on, for [`Config::listen`].
    pub fn address(&self) -> SocketAddr {
        self.ports[0].0
    }

    /// Every address that it listens on, once for each transport that it has there.
    pub fn ports(&self) -> &[(SocketAddr, Transport)] {
        &self.ports
    }

    /// A handle that can change the config while the receiver runs.
    pub fn reloader(&self) -> Reloader {
        self.reloader.clone()
    }

    /// Serves partners until `stop` is ready, then finishes the steps in hand. Unfinished files are kept.
    ///
    /// It fails if its ledger is removed or replaced meanwhile.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let Self { id, state, listener, server, follow_ups, follow_ups_added, expiry, sweeper, tasks, .. } = self;
        let stop_follow_ups = CancellationToken::new();
        let _stop_if_dropped = stop_follow_ups.drop_guard_ref();
        let stopping = stop_follow_ups.clone();
        tasks.spawn(async move { steps::runner::run(follow_ups, id, &follow_ups_added, stopping).await });
        tasks.spawn(expiry.run(stop_follow_ups.clone()));
        let result = tokio::select! {
            () = stop => Ok(()),
            () = server.run(&listener, &tasks) => Err(Error::new(ErrorKind::Temporary, "the socket has failed")),
            error = sweeper.run() => Err(Error::new(ErrorKind::Config, error)),
            never = state.live.keep_written(Role::Receiver) => match never {},
        };
        listener.close("the receiver is stopping").await;
        stop_follow_ups.cancel();
        tasks.close();
        tasks.wait().await;
        blocking(move || state.ledger.commit_deferred()).await;
        result
    }
}
