use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use eoj_agent::{Buffers, Lock, State, Workers, blocking};
use eoj_ledger::Role;
use eoj_protocol::chunk::ChunkSize;
use eoj_protocol::limits::MAX_BATCH;
use eoj_protocol::wire::EntryKind;
use eoj_transport::{Throttle, Tuning};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep};

use crate::bottleneck::BottleneckTracker;
use crate::job::{Earlier, Job};
use crate::queue::{Queue, Work};
use crate::route::Route;
use crate::source::{Grouper, Item, Roots, walk};
use crate::speed_test::{self, SpeedTest};
use crate::{Config, Error, ErrorKind, Event, Request, Summary, WatchedFolder};

/// The sender agent. Transfers that run at once share its memory, threads and rate limit.
#[derive(Clone)]
pub struct Sender(Arc<Shared>);

pub(crate) struct Shared {
    pub config: Config,
    pub state: State,
    pub chunk_size: Option<ChunkSize>,
    pub tuning: Tuning,
    pub workers: Workers,
    pub buffers: Buffers,
    /// A permit for each batch in memory. They get five eighths of it, and the jobs' lists one eighth.
    pub batches: Arc<Semaphore>,
    pub to_withhold: AtomicU32,
    report: Box<dyn Fn(Event) + Send + Sync>,
}

impl Shared {
    pub fn report(&self, event: Event) {
        (self.report)(event);
    }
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
        let (connections, chunk_size) = config.checked()?;
        if let Some((asked, used)) =
            config.chunk_size.zip(chunk_size.map(ChunkSize::bytes)).filter(|(asked, used)| asked != used)
        {
            report(Event::Warning {
                message: format!("chunk sizes are powers of two: using {used} bytes, not {asked}"),
            });
        }
        if let Some(message) = state.warning() {
            report(Event::Warning { message });
        }
        let throttle = Arc::new(Throttle::new(config.bandwidth_limit));
        let batches = (config.memory / 8 * 5 / MAX_BATCH as u64).min(1 << 16) as usize;
        Ok(Self(Arc::new(Shared {
            state,
            workers: Workers::new(config.threads).map_err(Error::no_threads)?,
            tuning: Tuning {
                congestion: config.congestion.for_transport(),
                connections,
                throttle,
                ..Tuning::default()
            },
            buffers: Buffers::default(),
            batches: Arc::new(Semaphore::new(batches)),
            to_withhold: config.withhold.into(),
            report: Box::new(report),
            chunk_size,
            config,
        })))
    }

    /// Sends, and waits for the receipts. It is `Ok` only if everything has one, or was skipped as asked.
    ///
    /// If `stop` is ready first, the send ends there. The same request later takes up where it left off.
    pub async fn send(&self, request: Request, stop: impl Future<Output = ()>) -> Result<Summary, Error> {
        let began = Instant::now();
        let (route, request) = self.route(request).await?;
        let mut queue = Queue::new(route.clone());
        let mut watcher = BottleneckTracker::new(self.0.config.bandwidth_limit);
        let result = tokio::select! {
            result = deliver(&route, request, &mut queue) => result,
            () = stop => Err(Error::new(ErrorKind::Interrupted, "interrupted; the same command goes on from here")),
            never = report_progress(&route, &mut watcher) => match never {},
            never = show_if_long(&self.0) => match never {},
        };
        queue.close().await;
        result.as_ref().err().into_iter().for_each(|error| queue.give_up(error));
        let shared = self.0.clone();
        blocking(move || shared.state.ledger.commit_deferred()).await;
        conclude(result, Summary { elapsed: began.elapsed(), bottleneck: watcher.verdict(), ..route.tally.summary() })
    }

    /// Starts to watch folders, each with a durable queue of its own. It waits out any outage, whatever
    /// [`Config::retry_for`] says.
    pub async fn watch(&self, folders: Vec<WatchedFolder>) -> Result<crate::Watcher, Error> {
        crate::Watcher::start(self.0.clone(), folders).await
    }

    /// A dry run: reports an [`Event::Listed`] for all that `send` would offer, and contacts nobody.
    pub async fn list(&self, request: Request) -> Result<Summary, Error> {
        let began = Instant::now();
        let (route, request) = self.route(request).await?;
        // Ends the walk if this future is dropped.
        let (wanted, _caller) = mpsc::channel::<()>(1);
        blocking(move || {
            let list = |Item { entry, source }| {
                let size = entry.has_data().then(|| entry.size());
                route.tally.count(|summary| match entry.kind {
                    EntryKind::Folder => summary.folders += 1,
                    EntryKind::Link(_) => summary.links += 1,
                    _ => (summary.files, summary.bytes) = (summary.files + 1, summary.bytes + entry.size()),
                });
                route.report(Event::Listed {
                    source: source.path().into(),
                    path: route.folder.as_path().join(entry.path.as_path()),
                    size,
                });
                !wanted.is_closed()
            };
            let result = Roots::new(&route, &request.sources, &HashSet::new()).map(|roots| walk(&route, roots, list));
            conclude(result, Summary { elapsed: began.elapsed(), ..route.tally.summary() })
        })
        .await
    }

    /// For `eoj speedtest`: sends data that is never stored, for `time` or for as long as the link needs.
    /// Not part of the stable interface.
    #[doc(hidden)]
    pub async fn speed_test(&self, partner: &str, time: Option<Duration>) -> Result<SpeedTest, Error> {
        let (route, _) = self.route(Request::new(Vec::<PathBuf>::new(), partner)).await?;
        speed_test::run(&route, time).await.map_err(|failure| failure.into_error(&route))
    }

    async fn route(&self, request: Request) -> Result<(Arc<Route>, Request), Error> {
        if request.stream.is_some() && (!request.sources.is_empty() || request.remove_sources) {
            return Err(Error::config("a stream is sent on its own, and leaves no source to remove"));
        }
        let shared = self.0.clone();
        blocking(move || Ok((Arc::new(Route::new(shared, &request)?), request))).await
    }
}

async fn deliver(route: &Arc<Route>, request: Request, queue: &mut Queue) -> Result<(), Error> {
    if let Some(stream) = request.stream {
        return queue.finish(vec![Job::of_stream(route, stream)?]).await.map(drop);
    }
    // An earlier run's jobs may have been published. Ask first, or their files would go twice.
    let sources = Arc::new(request.sources);
    let (_lock, Earlier { jobs, locks }) = find_earlier(route, &sources).await?;
    let done = queue.finish(jobs).await?;
    drop(locks);

    let (groups, feed) = mpsc::channel(2);
    let walking = route.clone();
    let walker = blocking(move || {
        let removed = done.iter().map(|source| source.path.clone()).collect();
        let roots = Roots::new(&walking, &sources, &removed)?;
        let done: HashSet<_> = done.into_iter().map(|source| (source.target, source.version)).collect();
        let mut grouper = Grouper::new(&walking);
        walk(&walking, roots, |item| {
            let target = || walking.folder.join(&item.entry.path).unwrap_or_default();
            let is_new = done.is_empty() || !done.contains(&(target(), item.source.version));
            let full = if is_new { grouper.add(item) } else { None };
            full.is_none_or(|group| groups.blocking_send(Work::Group(group)).is_ok())
        });
        grouper.finish().map(|group| groups.blocking_send(Work::Group(group)));
        Ok(())
    });
    tokio::try_join!(walker, queue.drain(feed)).map(drop)
}

/// With this send's own lock. It does not hold that while it waits, since the other send may need it.
async fn find_earlier(route: &Arc<Route>, sources: &Arc<Vec<PathBuf>>) -> Result<(Lock, Earlier), Error> {
    const TELL_AFTER: u32 = 20;
    let mut looks = 0;
    loop {
        let (looking, sources) = (route.clone(), sources.clone());
        let look = move || match looking.shared.state.try_lock(looking.identity).map_err(Error::storage)? {
            Some(lock) => Ok(Earlier::find(&looking, &sources)?.map(|earlier| (lock, earlier))),
            None if looks > 0 => Ok(None),
            None => Err(Error::new(ErrorKind::Temporary, "the same send is running already; wait for it to end")),
        };
        if let Some(found) = blocking(look).await? {
            return Ok(found);
        }
        looks += 1;
        if looks == TELL_AFTER {
            route.report(Event::Warning { message: "waiting for another send of the same files to end".into() });
        }
        sleep(Duration::from_millis(100)).await;
    }
}

async fn report_progress(route: &Route, watcher: &mut BottleneckTracker) -> std::convert::Infallible {
    loop {
        sleep(BottleneckTracker::INTERVAL).await;
        watcher.look(&route.gauges);
        route.report(Event::Progress { bytes: route.tally.bytes_done() });
    }
}

/// Lets `eoj status` see a send, unless it is over before anyone could ask.
async fn show_if_long(shared: &Arc<Shared>) -> std::convert::Infallible {
    sleep(Duration::from_millis(500)).await;
    let commit_deferred = async {
        loop {
            let shared = shared.clone();
            blocking(move || shared.state.ledger.commit_deferred()).await;
            sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        never = commit_deferred => never,
        never = shared.state.live.keep_written(Role::Sender) => never,
    }
}

fn conclude(result: Result<(), Error>, summary: Summary) -> Result<Summary, Error> {
    let not_delivered = |why: &str| Error::new(ErrorKind::NotDelivered, why);
    let error = match (result, summary.failed) {
        (Err(error), _) => error,
        (_, 1) => not_delivered("1 source failed"),
        (_, failed @ 2..) => not_delivered(&format!("{failed} sources failed")),
        _ if summary.files + summary.folders + summary.links + summary.skipped == 0 => {
            not_delivered("found nothing to send")
        }
        _ => return Ok(summary),
    };
    Err(error.after(summary))
}
