use std::sync::Arc;
use std::time::Duration;

use eoj_agent::network::{KnownHost, Trust};
use eoj_agent::{State, Workers, blocking};
use eoj_protocol::chunk::ChunkSize;
use eoj_protocol::types::{Hash, PartnerName};
use eoj_protocol::wire::SendSettings;
use eoj_transport::Connect;

use crate::destination::{Destination, FarHost, identity_of};
use crate::dispatcher::Dispatchers;
use crate::job::SendLog;
use crate::report::{Callback, Reporter};
use crate::send::{self, SendOptions, SendRun, Sources};
use crate::session::{Dialer, InFlightLimits, Network, RetryPolicy};
use crate::speed_test::{self, SpeedTest};
use crate::sync::Comparer;
use crate::watch::{Callers, RouteMemory, Routes};
use crate::{Config, Error, Event, Mode, Request, Stream, Summary, Transport, WatchedFolder, Watcher};

/// The sender agent. Transfers that run at once share its memory, threads and rate limit.
#[derive(Clone)]
pub struct Sender {
    config: Arc<Config>,
    chunk_size: Option<ChunkSize>,
    state: Arc<State>,
    callback: Callback,
    network: Network,
    dispatchers: Arc<Dispatchers>,
    workers: Workers,
}

/// All that one send is made of.
pub(crate) struct SendSpec {
    pub options: SendOptions,
    pub sources: Sources,
    pub stream: Option<Stream>,
    /// The same for every run of it.
    pub owner: Hash,
    pub destination: Destination,
    pub connect: Arc<dyn Connect>,
}

impl Sender {
    /// `report` is called from several threads, and holds up transfers for as long as it runs.
    pub async fn new(config: Config, report: impl Fn(Event) + Send + Sync + 'static) -> Result<Self, Error> {
        let folder = config.state.clone();
        Self::with_state(blocking(move || State::open(&folder)).await.map_err(Error::storage)?, config, report)
    }

    /// For eoj's own command and tests, which bring their state. Not part of the stable interface.
    #[doc(hidden)]
    pub fn with_state(
        state: impl Into<Arc<State>>,
        config: Config,
        report: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let (state, (_, chunk_size)) = (state.into(), config.checked()?);
        if let Some((asked, used)) = config.chunk_size.zip(chunk_size.map(ChunkSize::bytes))
            && asked != used
        {
            report(Event::Warning {
                message: format!("chunk sizes are powers of two: using {used} bytes, not {asked}"),
            });
        }
        if let Some(message) = state.warning() {
            report(Event::Warning { message });
        }
        let (tuning, transport) = config.tuning()?;
        let limits = InFlightLimits::new(config.streams, config.memory_for_batches());
        let network = Network { tuning, transport, limits };
        let workers = Workers::new(config.threads).map_err(Error::no_threads)?;
        let dispatchers = Dispatchers::new(
            state.clone(),
            network.clone(),
            config.compress,
            workers.count(),
            config.memory_for_jobs(),
        );
        Ok(Self {
            workers,
            dispatchers: Arc::new(dispatchers),
            callback: Arc::new(report),
            config: Arc::new(config),
            chunk_size,
            state,
            network,
        })
    }

    /// Has it keep to one rate limit with `other`, and share nothing else. Not part of the stable interface.
    #[doc(hidden)]
    pub fn with_limit_of(mut self, other: &Self) -> Self {
        self.network.tuning.throttle = other.network.tuning.throttle.clone();
        let dispatchers = self.dispatchers.with(self.network.clone(), self.config.compress);
        Self { dispatchers: dispatchers.into(), ..self }
    }

    /// Sends, and waits for the receipts. It is `Ok` only if everything has one, or was skipped as asked.
    ///
    /// If `stop` is ready first, the send ends there. The same request later takes up where it left off.
    pub async fn send(&self, request: Request, stop: impl Future<Output = ()>) -> Result<Summary, Error> {
        let (destination, connect) = self.find(&request.partner).await?;
        let options = self.options(&request)?;
        let owner = options.owner(&request, destination.key);
        self.run(
            SendSpec {
                options,
                sources: Sources::Paths(request.sources),
                stream: request.stream,
                owner,
                destination,
                connect,
            },
            stop,
        )
        .await
    }

    /// The same, to the far end of a login by ssh. Not part of the stable interface.
    #[doc(hidden)]
    pub async fn send_to(
        &self,
        far: FarHost,
        request: Request,
        stop: impl Future<Output = ()>,
    ) -> Result<Summary, Error> {
        let (destination, options) = (Destination::one_off(&far.host, far.target), self.options(&request)?);
        let owner = Hash::of_parts("eoj send by ssh", [&options.owner(&request, destination.key).0[..], &far.target.0]);
        let (sources, connect) = (Sources::Paths(request.sources), far.connect);
        self.run(SendSpec { options, sources, stream: request.stream, owner, destination, connect }, stop).await
    }

    /// Checks a request, and gives what is the same for every run of it, wherever it goes. Not part of the stable interface.
    #[doc(hidden)]
    pub fn identify(&self, request: &Request) -> Result<Hash, Error> {
        let owner = self.options(request)?.owner(request, self.state.key().public());
        let stream = request.stream.as_ref().map(|stream| stream.name.as_os_str().as_encoded_bytes());
        Ok(Hash::of_parts("eoj command", [&owner.0[..]].into_iter().chain(stream)))
    }

    /// For `eoj get`, `eoj ls` and `eoj pair`, which dial for themselves. Not part of the stable interface.
    #[doc(hidden)]
    pub fn partner(state: &State, name: &str) -> Result<(KnownHost, Arc<dyn Connect>), Error> {
        let destination = Destination::find(state, &name.parse().map_err(Error::config)?)?;
        let (identity, connect) = (identity_of(state, &destination.name)?, destination.direct(state)?);
        Ok((KnownHost { name: destination.name, key: destination.key, identity, trust: Trust::Named }, connect))
    }

    /// Starts to watch folders, each with a durable queue of its own. It waits out any outage, whatever
    /// [`Config::retry_for`] says.
    pub async fn watch(&self, folders: Vec<WatchedFolder>) -> Result<Watcher, Error> {
        let Self { config, chunk_size, state, callback, network, dispatchers, .. } = self.clone();
        if config.transport == Some(Transport::Ssh) {
            return Err(Error::config("the transport ssh is for `send`, `get` and `ls`"));
        }
        let callers = Callers::listen(&state, &config, &network.tuning.throttle, &callback).await?;
        let memory = RouteMemory::new(&config, network.limits.memory().clone());
        let routes = Routes::new(state, callback, dispatchers, callers, config.threads, chunk_size, memory);
        Watcher::start(routes, config, network.tuning.throttle, folders).await
    }

    /// A dry run: reports an [`Event::Listed`] for all that `send` would offer, and contacts nobody.
    pub async fn list(&self, request: Request) -> Result<Summary, Error> {
        let (partner, options) =
            (request.partner.parse::<PartnerName>().map_err(Error::config)?, self.options(&request)?);
        if !partner.is_of_login() {
            self.find(&request.partner).await?;
        }
        self.dry_run(options, Sources::Paths(request.sources), partner).await
    }

    /// For `eoj speedtest`: sends data that is never stored, for `time` or for as long as the link needs.
    /// Not part of the stable interface.
    #[doc(hidden)]
    pub async fn speed_test(&self, partner: &str, time: Option<Duration>) -> Result<SpeedTest, Error> {
        let (destination, connect) = self.find(partner).await?;
        let reporter = self.reporter(destination.name, Hash::default());
        speed_test::run(&Dialer::new(self.state.clone(), self.network.clone(), connect, reporter), &self.config, time)
            .await
    }

    /// For a get: this sender's memory and threads, with the caller's settings and another ear for its events.
    pub(crate) fn for_caller(&self, settings: &SendSettings, callback: Callback) -> Result<Self, Error> {
        let config = self.config.with_settings(settings);
        let (tuning, transport) = config.tuning()?;
        let network = Network { tuning, transport, limits: self.network.limits.with_streams(config.streams) };
        let dispatchers = self.dispatchers.with(network.clone(), config.compress);
        Ok(Self { config: config.into(), callback, network, dispatchers: dispatchers.into(), ..self.clone() })
    }

    pub(crate) fn state(&self) -> &Arc<State> {
        &self.state
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    pub(crate) fn callback(&self) -> &Callback {
        &self.callback
    }

    pub(crate) async fn run(&self, spec: SendSpec, stop: impl Future<Output = ()>) -> Result<Summary, Error> {
        let SendSpec { options, sources, stream, owner, destination, connect } = spec;
        let reporter = self.reporter(destination.name.clone(), owner);
        let log = Arc::new(SendLog::new(self.state.clone(), owner, destination));
        let comparer = (options.mode != Mode::Send).then(|| {
            let dialer = Dialer::new(self.state.clone(), self.network.clone(), connect.clone(), reporter.clone());
            Comparer::new(dialer, RetryPolicy::new(&self.config), reporter.clone())
        });
        let run = SendRun::new(self.state.clone(), options, &sources, log.clone(), reporter.clone(), comparer);
        let retry = RetryPolicy::new(&self.config);
        let dispatcher = self.dispatchers.open(connect, log, reporter, self.workers.clone(), retry, run.finisher());
        run.run(sources, stream, dispatcher, &self.config, stop).await
    }

    pub(crate) async fn dry_run(
        &self,
        options: SendOptions,
        sources: Sources,
        partner: PartnerName,
    ) -> Result<Summary, Error> {
        send::list(self.state.clone(), options, self.reporter(partner, Hash::default()), sources).await
    }

    fn options(&self, request: &Request) -> Result<SendOptions, Error> {
        SendOptions::new(request, self.chunk_size, self.config.memory_for_names())
    }

    fn reporter(&self, partner: PartnerName, owner: Hash) -> Arc<Reporter> {
        Arc::new(Reporter::new(self.state.clone(), self.callback.clone(), partner, owner))
    }

    async fn find(&self, partner: &str) -> Result<(Destination, Arc<dyn Connect>), Error> {
        if self.config.transport == Some(Transport::Ssh) {
            return Err(Error::config("the transport ssh is for a far host that is written USER@HOST"));
        }
        let (state, partner) = (self.state.clone(), partner.parse().map_err(Error::config)?);
        let destination = blocking(move || Destination::find(&state, &partner)).await?;
        let connect = destination.direct(&self.state)?;
        Ok((destination, connect))
    }
}
