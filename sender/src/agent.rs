use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use eoj_agent::{State, Workers, blocking};
use eoj_protocol::chunk::ChunkSize;

use crate::destination::Destination;
use crate::dispatcher::Dispatchers;
use crate::job::SendLog;
use crate::report::{Callback, Reporter};
use crate::send::{self, SendOptions, SendRun};
use crate::session::{Dialer, InFlightLimits, Network, RetryPolicy};
use crate::speed_test::{self, SpeedTest};
use crate::watch::Routes;
use crate::{Config, Error, Event, Request, Summary, WatchedFolder, Watcher};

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

impl Sender {
    /// `report` is called from several threads, and holds up transfers for as long as it runs.
    pub async fn new(config: Config, report: impl Fn(Event) + Send + Sync + 'static) -> Result<Self, Error> {
        let folder = config.state.clone();
        Self::with_state(blocking(move || State::open(&folder)).await.map_err(Error::storage)?, config, report)
    }

    /// For eoj's own command and tests, which bring their state. Not part of the stable interface.
    #[doc(hidden)]
    pub fn with_state(
        state: State,
        config: Config,
        report: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let (_, chunk_size) = config.checked()?;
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
        let state = Arc::new(state);
        let dispatchers = Dispatchers::new(state.clone(), network.clone(), config.compress, config.memory_for_lists());
        Ok(Self {
            workers: Workers::new(config.threads).map_err(Error::no_threads)?,
            dispatchers: Arc::new(dispatchers),
            callback: Arc::new(report),
            config: Arc::new(config),
            chunk_size,
            state,
            network,
        })
    }

    /// Sends, and waits for the receipts. It is `Ok` only if everything has one, or was skipped as asked.
    ///
    /// If `stop` is ready first, the send ends there. The same request later takes up where it left off.
    pub async fn send(&self, request: Request, stop: impl Future<Output = ()>) -> Result<Summary, Error> {
        let (options, log, reporter) = self.prepare(&request).await?;
        let run = SendRun::new(self.state.clone(), options, log.clone(), reporter.clone());
        let retry = RetryPolicy::new(&self.config);
        let dispatcher = self.dispatchers.open(log, reporter, self.workers.clone(), retry, run.finisher());
        run.run(request, dispatcher, &self.config, stop).await
    }

    /// Starts to watch folders, each with a durable queue of its own. It waits out any outage, whatever
    /// [`Config::retry_for`] says.
    pub async fn watch(&self, folders: Vec<WatchedFolder>) -> Result<Watcher, Error> {
        let Self { config, chunk_size, state, callback, network, dispatchers, .. } = self.clone();
        let routes = Routes::new(state, callback, dispatchers, config.threads, chunk_size);
        Watcher::start(routes, config, network.tuning.throttle, folders).await
    }

    /// A dry run: reports an [`Event::Listed`] for all that `send` would offer, and contacts nobody.
    pub async fn list(&self, request: Request) -> Result<Summary, Error> {
        let (options, _, reporter) = self.prepare(&request).await?;
        send::list(self.state.clone(), options, reporter, request.sources).await
    }

    /// For `eoj speedtest`: sends data that is never stored, for `time` or for as long as the link needs.
    /// Not part of the stable interface.
    #[doc(hidden)]
    pub async fn speed_test(&self, partner: &str, time: Option<Duration>) -> Result<SpeedTest, Error> {
        let (_, log, reporter) = self.prepare(&Request::new(Vec::<PathBuf>::new(), partner)).await?;
        let dialer = Dialer::new(self.state.clone(), self.network.clone(), log.destination().clone(), reporter);
        speed_test::run(&dialer, &self.config, time).await
    }

    async fn prepare(&self, request: &Request) -> Result<(SendOptions, Arc<SendLog>, Arc<Reporter>), Error> {
        let partner = request.partner.parse().map_err(Error::config)?;
        let options = SendOptions::new(request, self.chunk_size, self.config.memory_for_names())?;
        let state = self.state.clone();
        let destination = blocking(move || Destination::find(&state, &partner)).await?;
        let owner = options.owner(request, destination.key);
        let reporter = Reporter::new(self.state.clone(), self.callback.clone(), destination.name.clone(), owner);
        Ok((options, Arc::new(SendLog::new(self.state.clone(), owner, destination)), Arc::new(reporter)))
    }
}
