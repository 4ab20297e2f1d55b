//! One send, from start to end.

use std::collections::HashSet;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use eoj_agent::{Lock, State, blocking};
use eoj_ledger::Role;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::changes::Changes;
use super::comparer::Comparer;
use super::earlier::Earlier;
use super::finish::SendFinisher;
use super::jobs::{JobMaker, job_of_stream};
use super::options::SendOptions;
use super::rerun::DoneEarlier;
use super::sources::Sources;
use crate::bottleneck::{BottleneckTracker, Gauges};
use crate::dispatcher::{Dispatcher, Finisher};
use crate::job::{Job, SendLog};
use crate::report::Reporter;
use crate::source::{Examiner, Item, Mailbox, Walk};
use crate::{Config, Error, ErrorKind, Event, Mode, Stream, Summary};

#[derive(Clone)]
pub struct SendRun {
    state: Arc<State>,
    options: Arc<SendOptions>,
    log: Arc<SendLog>,
    reporter: Arc<Reporter>,
    examiner: Examiner,
    finisher: Arc<SendFinisher>,
    /// For a sync.
    comparer: Option<Arc<Comparer>>,
}

impl SendRun {
    pub fn new(
        state: Arc<State>,
        options: SendOptions,
        sources: &Sources,
        log: Arc<SendLog>,
        reporter: Arc<Reporter>,
        comparer: Option<Comparer>,
    ) -> Self {
        let examiner = Examiner::new(state.clone(), options.folder.clone(), options.remove_sources);
        let finisher = SendFinisher::new(
            log.clone(),
            reporter.clone(),
            examiner.clone(),
            options.remove_sources,
            sources.mailbox().is_some(),
        );
        Self {
            state,
            options: Arc::new(options),
            log,
            reporter,
            examiner,
            finisher: Arc::new(finisher),
            comparer: comparer.map(Arc::new),
        }
    }

    pub fn finisher(&self) -> Arc<dyn Finisher> {
        self.finisher.clone()
    }

    pub async fn run(
        self,
        sources: Sources,
        stream: Option<Stream>,
        mut dispatcher: Dispatcher,
        config: &Config,
        stop: impl Future<Output = ()>,
    ) -> Result<Summary, Error> {
        let (began, gauges, mode) = (Instant::now(), dispatcher.gauges(), self.options.mode);
        let mut tracker = BottleneckTracker::new(config.bandwidth_limit);
        // It outlasts the steps in hand, even of a send that is stopped.
        let mut lock = None;
        let result = tokio::select! {
            result = self.deliver(sources.into(), stream, &mut lock, &mut dispatcher, config) => result,
            () = stop => Err(Error::new(ErrorKind::Interrupted, "interrupted; the same command goes on from here")),
            never = report_progress(&self.reporter, &gauges, &mut tracker) => match never {},
            never = show_if_long(&self.state) => match never {},
        };
        let compared = match &self.comparer {
            Some(comparer) => comparer.finish().await,
            None => Ok(()),
        };
        let result = result.and(compared);
        dispatcher.close().await;
        if let Err(error) = &result {
            dispatcher.give_up(error);
        }
        blocking(move || self.state.ledger.commit_deferred()).await;
        conclude(
            result,
            mode,
            Summary { elapsed: began.elapsed(), bottleneck: tracker.verdict(), ..self.reporter.summary() },
        )
    }

    async fn deliver(
        &self,
        sources: Arc<Sources>,
        stream: Option<Stream>,
        held: &mut Option<Arc<Lock>>,
        dispatcher: &mut Dispatcher,
        config: &Config,
    ) -> Result<(), Error> {
        if let Some(stream) = stream {
            return dispatcher
                .run_all(vec![job_of_stream(&self.state.disk, &self.options, stream, config.memory_for_spool())?])
                .await;
        }
        let stop = CancellationToken::new();
        let (_stop_at_end, run) = (stop.clone().drop_guard(), self.clone());
        if self.options.mode == Mode::SyncDryRun {
            return blocking(move || {
                run.items(&sources, &HashSet::new(), &stop)?.for_each(|item| run.reporter.count_unsent(&item.entry));
                Ok(())
            })
            .await;
        }
        // An earlier run's jobs may have been published. Ask first, or their files would go twice.
        let (lock, earlier) = self.find_earlier(&sources).await?;
        let lock = held.insert(Arc::new(lock)).clone();
        self.finisher.expect_earlier(earlier.stakes);
        dispatcher.run_all(earlier.jobs).await?;
        drop(earlier.locks);

        let (jobs, feed) = mpsc::channel(2);
        let maker = JobMaker::new(self.state.clone(), self.options.clone(), config);
        let (walked, walk_lock) = (sources.clone(), sources.mailbox().map(|_| lock.clone()));
        let walking = blocking(move || {
            // A mailbox's walk claims files, so the next get must wait for it too.
            let _lock = walk_lock;
            run.walk(&walked, maker, &jobs, &stop)
        });
        let (mut maker, ()) = tokio::try_join!(walking, dispatcher.run(feed))?;
        loop {
            let finisher = self.finisher.clone();
            let changed = maker.groups(blocking(move || finisher.take_changed()).await);
            let jobs = changed.map(|group| maker.job(group)).collect::<Result<Vec<_>, _>>()?;
            if jobs.is_empty() {
                break;
            }
            dispatcher.run_all(jobs).await?;
        }
        blocking(move || {
            let _lock = lock;
            sources.mailbox().map_or(Ok(()), Mailbox::release).map_err(Error::storage)
        })
        .await
    }

    /// It blocks, and ends early if `jobs` is closed.
    fn walk(
        &self,
        sources: &Sources,
        mut maker: JobMaker,
        jobs: &mpsc::Sender<Job>,
        stop: &CancellationToken,
    ) -> Result<JobMaker, Error> {
        let (folder, done) = (&self.options.folder, self.finisher.take_done_earlier());
        let removed = done.iter().map(|source| source.path.clone()).collect();
        let items = self.items(sources, &removed, stop)?;
        let done: HashSet<_> = done.into_iter().map(|DoneEarlier { target, version, .. }| (target, version)).collect();
        let is_new = |item: &Item| {
            // A sync has just been told that the receiver lacks it, whatever an earlier run delivered.
            self.comparer.is_some()
                || done.is_empty()
                || !done.contains(&(folder.join(&item.entry.path).unwrap_or_default(), item.source.version))
        };
        for group in maker.groups(items.filter(is_new)) {
            sources.mailbox().map_or(Ok(()), Mailbox::sync).map_err(Error::storage)?;
            for group in maker.groups(self.finisher.take_changed()).chain([group]) {
                if jobs.blocking_send(maker.job(group)?).is_err() {
                    return Ok(maker);
                }
            }
        }
        Ok(maker)
    }

    /// All that is to be sent. A source in `removed` may be gone. It blocks.
    fn items<'a>(
        &'a self,
        sources: &'a Sources,
        removed: &HashSet<PathBuf>,
        stop: &'a CancellationToken,
    ) -> Result<Box<dyn Iterator<Item = Item> + 'a>, Error> {
        let rules = self.options.walk_rules(&self.reporter, sources);
        let walk = Walk::new(sources.roots(&self.state.disk, removed, rules)?, rules, &self.examiner);
        Ok(match &self.comparer {
            Some(comparer) => Box::new(Changes::new(walk, &self.options.folder, comparer, &self.reporter, stop)),
            None => Box::new(walk),
        })
    }

    /// With this send's own lock. It does not hold that while it waits, since the other send may need it.
    async fn find_earlier(&self, sources: &Arc<Sources>) -> Result<(Lock, Earlier), Error> {
        const TELL_AFTER: u32 = 20;
        let mut looks = 0;
        loop {
            let (Self { state, log, options, .. }, sources) = (self.clone(), sources.clone());
            let look = move || match state.try_lock(log.owner()).map_err(Error::storage)? {
                Some(lock) => {
                    Ok(Earlier::find(&state, &log, &options, sources.named())?.map(|earlier| (lock, earlier)))
                }
                // An earlier get may not have noticed yet that its caller has gone.
                None if looks > 0 || sources.exported().is_some() => Ok(None),
                None => Err(Error::new(ErrorKind::Temporary, "the same send is running already; wait for it to end")),
            };
            if let Some(found) = blocking(look).await? {
                return Ok(found);
            }
            looks += 1;
            if looks == TELL_AFTER {
                self.reporter.warn("waiting for another send of the same files to end");
            }
            sleep(Duration::from_millis(100)).await;
        }
    }
}

/// A dry run.
pub async fn list(
    state: Arc<State>,
    options: SendOptions,
    reporter: Arc<Reporter>,
    sources: Sources,
) -> Result<Summary, Error> {
    let began = Instant::now();
    // Ends the walk if this future is dropped.
    let (wanted, _caller) = mpsc::channel::<()>(1);
    blocking(move || {
        let examiner = Examiner::new(state.clone(), options.folder.clone(), options.remove_sources);
        let rules = options.walk_rules(&reporter, &sources);
        let result = sources.roots(&state.disk, &HashSet::new(), rules).map(|roots| {
            let items = Walk::new(roots, rules, &examiner);
            for Item { entry, source } in items.take_while(|_| !wanted.is_closed()) {
                reporter.count_unsent(&entry);
                let path = options.folder.as_path().join(entry.path.as_path());
                let size = entry.has_data().then(|| entry.size());
                reporter.emit(Event::Listed { source: source.path().into(), path, size });
            }
        });
        conclude(result, Mode::Send, Summary { elapsed: began.elapsed(), ..reporter.summary() })
    })
    .await
}

async fn report_progress(reporter: &Reporter, gauges: &Gauges, tracker: &mut BottleneckTracker) -> Infallible {
    loop {
        sleep(BottleneckTracker::INTERVAL).await;
        tracker.look(gauges);
        reporter.emit(Event::Progress { bytes: reporter.bytes_done() });
    }
}

/// Lets `eoj status` see a send, unless it is over before anyone could ask.
async fn show_if_long(state: &Arc<State>) -> Infallible {
    sleep(Duration::from_millis(500)).await;
    let commit_deferred = async {
        loop {
            let state = state.clone();
            blocking(move || state.ledger.commit_deferred()).await;
            sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        never = commit_deferred => never,
        never = state.live.keep_written(Role::Sender) => never,
    }
}

fn conclude(result: Result<(), Error>, mode: Mode, summary: Summary) -> Result<Summary, Error> {
    let not_delivered = |why: &str| Error::new(ErrorKind::NotDelivered, why);
    let found = summary.files + summary.folders + summary.links + summary.skipped;
    let error = match result {
        Err(error) => error,
        Ok(()) if summary.failed == 1 => not_delivered("1 source failed"),
        Ok(()) if summary.failed > 1 => not_delivered(&format!("{} sources failed", summary.failed)),
        Ok(()) if found == 0 && mode == Mode::Send => not_delivered("found nothing to send"),
        Ok(()) => return Ok(summary),
    };
    Err(error.after(summary))
}
