//! Puts the receiver's components together, and runs them.

use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;

use eoj_agent::network::{
    Exports, Greeted, Greeter, KnownHost, Line, Opening, PortError, Ports, Visitors, accept_all, record_ports,
    take_ports,
};
use eoj_agent::{Node, State, blocking, steps};
use eoj_ledger::Role;
use eoj_protocol::types::{Hash, Transport, is_in_bucket};
use eoj_transport::{Listener, Pipe, Tuning};
use futures_util::future::{FutureExt, OptionFuture};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::assembly::{Inspector, check_policy};
use crate::backpressure::BackpressureGauge;
use crate::calls::{Callee, Calls};
use crate::config::Config;
use crate::error::{Error, ErrorKind, Failure};
use crate::event::Event;
use crate::follow_ups::{Expiry, FileWriter, FollowUpRunner, Forwarder};
use crate::job::{ActiveJobs, Admission, JobDriver};
use crate::memory::{Budget, CreditPool, MemoryPlan, Overdrafts};
use crate::one_off::OneOff;
use crate::policy::{Asked, CurrentPolicies};
use crate::publish::{IntentRunner, Publisher};
use crate::reload::Reloader;
use crate::report::Reporter;
use crate::server::{Answerer, Answerers, BatchStreams, ControlStreams, Lines, Server};
use crate::staging::{CommandId, PartialLocks, Root};
use crate::sweep::Sweeper;

/// The receiver agent.
pub struct Receiver {
    id: Hash,
    state: Arc<State>,
    listener: Listener,
    ports: Ports,
    answerers: Answerers,
    lines: Arc<Lines>,
    calls: Option<(Arc<Calls>, Vec<Callee>)>,
    follow_ups: Arc<FollowUpRunner>,
    follow_ups_added: Arc<Notify>,
    expiry: Expiry,
    sweeper: Arc<Sweeper>,
    reloader: Reloader,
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
        state: impl Into<Arc<State>>,
        config: Config,
        report: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let (state, report) = (state.into(), Arc::new(report));
        let policies = config.policies()?.check_logins()?;
        blocking(move || {
            let state = own_state(state, &config, report.clone())?;
            let policies = CurrentPolicies::new(policies, &state);
            let reporter = Reporter::new(state.clone(), move |event| report(event));
            let (callees, proxy) = (config.callees()?, config.proxy()?.map(Arc::new));
            callees.iter().try_for_each(|callee| callee.find(&state).map(drop))?;
            proxy.iter().try_for_each(|proxy| proxy.check_login()).map_err(|why| Error::new(ErrorKind::Config, why))?;
            let root = take_root(&state, &config, None, &policies, &reporter)?;
            let mut listener = match &state.node {
                Some(node) => Listener::for_node(&state.keys, node.identity()),
                None => Listener::for_agent(&state.keys, Arc::default()),
            };
            let ports = listen(&config, &mut listener, &reporter)?;
            record_ports(&state.ledger, Role::Receiver, &ports).map_err(|error| Failure::from(error).into_error())?;
            let (tuning, transport) = (Tuning { proxy, ..Tuning::default() }, config.transport);
            let receiver =
                Self::assemble(config, state.clone(), root, listener, Visitors::Senders, policies, &reporter);
            receiver.reloader.warn_of_strangers();
            let calls = Calls { state, tuning, transport, answerers: receiver.answerers.clone(), reporter };
            Ok(Self { ports, calls: Some((calls.into(), callees)), ..receiver })
        })
        .await
    }

    /// It takes no port of its own, and leaves no staging folder if it ends with nothing unfinished. Not part of the
    /// stable interface.
    #[doc(hidden)]
    pub async fn one_off(
        state: Arc<State>,
        config: Config,
        OneOff { sender, command, place, request }: OneOff,
        listener: Listener,
        report: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let asked = request.as_ref().map(Asked::new).transpose().map_err(|why| Error::new(ErrorKind::Config, why))?;
        let policies = CurrentPolicies::new(config.policies()?.for_one_off(place, asked), &state);
        let reporter = Reporter::new(state.clone(), report);
        blocking(move || {
            let command = CommandId::new(Hash::of_parts("eoj one-off", [&sender.key.0[..], &command.0]));
            let root = take_root(&state, &config, Some(command), &policies, &reporter)?;
            Ok(Self::assemble(config, state, root, listener, Visitors::Only(sender), policies, &reporter))
        })
        .await
    }

    /// Each component is given only those before it. It also finishes what a crash has left half published.
    fn assemble(
        config: Config,
        state: Arc<State>,
        root: Arc<Root>,
        listener: Listener,
        visitors: Visitors,
        policies: CurrentPolicies,
        reporter: &Reporter,
    ) -> Self {
        let id = root.id();
        let (tasks, stop) = (TaskTracker::new(), CancellationToken::new());
        let memory = MemoryPlan::new(config.memory);
        let credit = Arc::new(CreditPool::new(memory.streams));
        let buffers = listener.buffers().clone();
        let locks = Arc::new(PartialLocks::default());
        let active = Arc::new(ActiveJobs::new(state.ledger.epoch()));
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
        let overdrafts = Overdrafts::new(memory.jobs);
        let admission =
            Admission::new(id, credit.total(), overdrafts, state.clone(), locks.clone(), inspector, publisher.clone());
        let admission = Arc::new(admission);

        let driver = JobDriver::new(
            state.keys.clone(),
            policies.clone(),
            admission.clone(),
            active.clone(),
            publisher.clone(),
            gauge.clone(),
        );
        let server = Server::new(
            state.clone(),
            listener.receive_buffer().clone(),
            ControlStreams::new(admission, driver, gauge, reporter.clone(), tasks.clone()),
            BatchStreams::new(
                active,
                buffers,
                &credit,
                listener.receive_buffer(),
                policies.clone(),
                state.live.clone(),
            ),
            credit,
            &memory,
        );

        let reporting = reporter.clone();
        let greeter = Greeter::new(state.clone(), visitors, move |event| reporting.greeting(event));
        let lines = Lines {
            state: state.clone(),
            root: root.path().into(),
            policies: policies.clone(),
            tickets: listener.tickets().clone(),
            exports: Default::default(),
            stop: stop.clone(),
        };
        let answerers = Answerers {
            server: server.into(),
            greeter: greeter.into(),
            answers: Arc::new(listener.answers()),
            tasks,
            stop,
        };

        let files = FileWriter::new(root.clone(), state.clone());
        let forwarder = Forwarder::new(
            root.clone(),
            state.clone(),
            policies.clone(),
            reporter.clone(),
            files.clone(),
            memory.forwards,
        );
        let follow_ups = FollowUpRunner::new(state.clone(), policies.clone(), reporter.clone(), files, forwarder);
        // The other partners need not wait for one whose volume is away.
        if let Err(failure) = publisher.recover_all() {
            reporter.warn(failure.0);
        }
        Self {
            expiry: Expiry::new(root.clone(), state.clone(), policies.clone(), publisher.clone(), reporter.clone()),
            sweeper: Sweeper::new(root, state.clone(), policies.clone(), locks, publisher, reporter.clone()).into(),
            reloader: Reloader::new(config, state.clone(), policies, reporter.clone()),
            follow_ups: Arc::new(follow_ups),
            lines: Arc::new(lines),
            ports: Vec::new(),
            calls: None,
            id,
            state,
            listener,
            answerers,
            follow_ups_added,
        }
    }

    /// The address that it listens on, for [`Config::listen`]. A receiver that calls out may have none, and then its port is 0.
    pub fn address(&self) -> SocketAddr {
        self.ports.first().map_or((Ipv6Addr::UNSPECIFIED, 0).into(), |&(address, _)| address)
    }

    /// Every address that it listens on, once for each transport that it has there.
    pub fn ports(&self) -> &[(SocketAddr, Transport)] {
        &self.ports
    }

    /// A handle that can change the config while the receiver runs.
    pub fn reloader(&self) -> Reloader {
        self.reloader.clone()
    }

    /// With the disk that it receives into. Not part of the stable interface.
    #[doc(hidden)]
    pub fn state(&self) -> &Arc<State> {
        &self.state
    }

    /// Gives it what sends the files that it exports. Not part of the stable interface.
    #[doc(hidden)]
    pub fn export_by(&self, exports: Arc<dyn Exports>) {
        _ = self.lines.exports.set(exports);
    }

    /// For a one-off receiver: takes the connections that come through it. Not part of the stable interface.
    #[doc(hidden)]
    pub fn add_pipe(&mut self, pipe: Pipe) {
        self.listener.add_pipe(pipe);
    }

    /// For a line that the caller keeps. Not part of the stable interface.
    #[doc(hidden)]
    pub fn answerer(&self, line: &Line, sender: KnownHost) -> Answerer {
        self.answerers.for_line(line, sender)
    }

    /// Serves partners until `stop` is ready, then finishes the steps in hand. Unfinished files are kept.
    ///
    /// It fails if its ledger is removed or replaced meanwhile. In a group, it also fails, with [`ErrorKind::Temporary`],
    /// if it was silent for so long that the others have taken over its work. Bind a new receiver then.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let Self {
            id, state, listener, answerers, lines, calls, follow_ups, follow_ups_added, expiry, sweeper, ..
        } = self;
        let Answerers { server, greeter, tasks, stop: stop_tasks, .. } = answerers;
        let _stop_if_dropped = stop_tasks.drop_guard_ref();
        let stopping = stop_tasks.clone();
        tasks.spawn(async move { steps::runner::run(follow_ups, id, &follow_ups_added, stopping).await });
        tasks.spawn(expiry.run(stop_tasks.clone()));
        if let Some((calls, callees)) = calls {
            callees.into_iter().for_each(|callee| _ = tasks.spawn(calls.clone().keep(callee)));
        }
        let serving = server.clone();
        let serve = move |greeted| serve(serving.clone(), lines.clone(), greeted).boxed();
        let result = tokio::select! {
            () = stop => Ok(()),
            () = accept_all(&listener, greeter, &tasks, serve) => Err(Error::new(ErrorKind::Temporary, "the socket has failed")),
            error = sweeper.clone().run() => Err(Error::new(ErrorKind::Config, error)),
            Some(()) = OptionFuture::from(state.node.as_ref().map(Node::fenced)) => {
                Err(Error::new(ErrorKind::Temporary, "this node was silent for too long, and the others have taken over its work"))
            }
            never = server.release_idle_buffers() => match never {},
            never = state.live.keep_written(Role::Receiver) => match never {},
        };
        listener.close("the receiver is stopping").await;
        stop_tasks.cancel();
        tasks.close();
        tasks.wait().await;
        blocking(move || {
            state.ledger.commit_deferred();
            sweeper.leave();
        })
        .await;
        result
    }
}

async fn serve(server: Arc<Server>, lines: Arc<Lines>, greeted: Greeted) {
    match greeted.opening {
        Opening::Hello => server.serve(greeted).await,
        Opening::Call(call) => lines.serve(greeted, call).await,
    }
}

/// A node has its own handle on the ledger, and a bucket is a disk of its own. It blocks.
fn own_state(
    state: Arc<State>,
    config: &Config,
    report: Arc<impl Fn(Event) + Send + Sync + 'static>,
) -> Result<Arc<State>, Error> {
    let is_bucket = is_in_bucket(&config.folder);
    if !is_bucket && !state.ledger.is_on_server() {
        return Ok(state);
    }
    let (warn, failed) = (move |message| report(Event::Warning { message }), |error| Failure::from(error).into_error());
    let mut own = state.reopen().map_err(failed)?;
    own.join_group(warn.clone()).map_err(failed)?;
    if is_bucket {
        own.disk = config.s3.open(&config.folder, &own, warn)?;
    }
    Ok(own.into())
}

/// It blocks.
fn take_root(
    state: &Arc<State>,
    config: &Config,
    command: Option<CommandId>,
    policies: &CurrentPolicies,
    reporter: &Reporter,
) -> Result<Arc<Root>, Error> {
    let (root, staging) =
        Root::take(state.clone(), &config.folder, command, config.threads).map_err(Failure::into_error)?;
    match check_policy(policies.get().general(), &staging, reporter) {
        // A volume that is too full to be tried is tried for each job.
        Err(error) if error.is_permanent() => return Err(Failure::from(error).into_error()),
        _ => drop(staging),
    }
    if let Some(warning) = state.warning() {
        reporter.warn(warning);
    }
    root.show_volumes();
    Ok(Arc::new(root))
}

fn listen(config: &Config, listener: &mut Listener, reporter: &Reporter) -> Result<Ports, Error> {
    // One that calls out can do without the port that nobody has asked for.
    let needs_no_port = !config.calls.is_empty() && config.listen.is_none() && config.also_listen.is_empty();
    match take_ports(listener, &config.addresses(), config.transport, |warning| reporter.warn(warning)) {
        Ok(ports) => Ok(ports),
        Err(PortError { message, .. }) if needs_no_port => {
            reporter.warn(format!("{message}. Only the partners that it calls can send here"));
            Ok(Vec::new())
        }
        Err(PortError { is_in_use, message }) => {
            Err(Error::new(if is_in_use { ErrorKind::Temporary } else { ErrorKind::Config }, message))
        }
    }
}
