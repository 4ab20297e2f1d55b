//! Takes jobs to their ends, in order, over as many connections as that takes.

mod memory;
mod weight;

use std::collections::BTreeMap;
use std::sync::Arc;

use eoj_agent::live::StatusEntry;
use eoj_agent::{State, Workers, most_open_jobs};
use eoj_disk::Buffers;
use eoj_transport::Connect;
use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinError, JoinSet};

use self::memory::{JobCharge, JobMemory};
use self::weight::Weight;
use crate::bottleneck::Gauges;
use crate::budget::{BudgetShare, FairBudget};
use crate::job::{Compressor, EndedJob, Job, JobDriver, ReadPool, SendLog, Standing, ZstdContexts};
use crate::job_event::JobEvent;
use crate::report::Reporter;
use crate::session::{AttemptError, Dialer, Network, RetryPolicy, Session};
use crate::{Compress, Error};

/// Acts on each job's end. No later job becomes the head until it has.
pub trait Finisher: Send + Sync {
    fn finish(self: Arc<Self>, job: EndedJob) -> BoxFuture<'static, Result<Next, AttemptError>>;
}

pub enum Next {
    GoOn,
    Stop,
}

/// Makes dispatchers, which share a sender's memory and its rate limit.
#[derive(Clone)]
pub struct Dispatchers {
    state: Arc<State>,
    network: Network,
    buffers: Buffers,
    compress: Compress,
    zstd: Arc<ZstdContexts>,
    jobs: Arc<FairBudget>,
}

pub struct Dispatcher {
    dialer: Dialer,
    driver: Arc<JobDriver>,
    finisher: Arc<dyn Finisher>,
    reporter: Arc<Reporter>,
    retry: RetryPolicy,
    memory: JobMemory,
    session: Option<Arc<Session>>,
    /// Jobs that are not on a connection now, by their position in the order.
    waiting: BTreeMap<u64, ShownJob>,
    /// Those that are.
    open: BTreeMap<u64, OpenJob>,
    weight_open: Weight,
    most_open: usize,
    attempts: JoinSet<Attempted>,
    next_position: u64,
    /// A job was refused for now. Until this position, none is offered ahead.
    one_by_one_until: u64,
    /// The position of the first job that is not finished.
    head: u64,
    is_stopped: bool,
}

struct ShownJob {
    job: Job,
    status: StatusEntry,
}

struct OpenJob {
    weight: Weight,
    _memory: JobCharge,
    /// `None` once it has been told.
    make_head: Option<oneshot::Sender<()>>,
}

struct Attempted {
    position: u64,
    shown: ShownJob,
    result: Result<Next, AttemptError>,
}

impl Dispatchers {
    pub fn new(state: Arc<State>, network: Network, compress: Compress, threads: usize, memory_for_jobs: u64) -> Self {
        let (zstd, jobs) = (Arc::new(ZstdContexts::new(threads)), FairBudget::new(memory_for_jobs));
        Self { state, network, buffers: Buffers::default(), compress, zstd, jobs }
    }

    /// For a get, whose caller has chosen these. They share this one's memory.
    pub fn with(&self, network: Network, compress: Compress) -> Self {
        Self { network, compress, ..self.clone() }
    }

    pub fn share_of_memory_for_jobs(&self) -> Arc<BudgetShare> {
        self.jobs.share()
    }

    pub fn open(
        &self,
        connect: Arc<dyn Connect>,
        log: Arc<SendLog>,
        reporter: Arc<Reporter>,
        workers: Workers,
        retry: RetryPolicy,
        finisher: Arc<dyn Finisher>,
    ) -> Dispatcher {
        let dialer = Dialer::new(self.state.clone(), self.network.clone(), connect, reporter.clone());
        let compressor = Compressor::new(self.compress, self.zstd.clone());
        let pool = ReadPool::new(workers, self.buffers.clone(), compressor, dialer.gauges().clone());
        Dispatcher {
            dialer,
            driver: Arc::new(JobDriver::new(log, pool, reporter.clone())),
            finisher,
            reporter,
            retry,
            memory: JobMemory::new(self.jobs.share(), self.network.limits.memory().clone(), self.buffers.clone()),
            session: None,
            waiting: BTreeMap::new(),
            open: BTreeMap::new(),
            weight_open: Weight::default(),
            most_open: most_open_jobs() as usize,
            attempts: JoinSet::new(),
            next_position: 0,
            one_by_one_until: 0,
            head: 0,
            is_stopped: false,
        }
    }
}

impl Dispatcher {
    pub fn gauges(&self) -> Arc<Gauges> {
        self.dialer.gauges().clone()
    }

    pub async fn run_all(&mut self, jobs: Vec<Job>) -> Result<(), Error> {
        for job in jobs {
            self.push(job);
        }
        let (_, no_more) = mpsc::channel(1);
        self.run(no_more).await
    }

    /// Returns once `jobs` has ended and each is finished, or once the finisher says to stop.
    pub async fn run(&mut self, mut jobs: mpsc::Receiver<Job>) -> Result<(), Error> {
        let mut has_more = true;
        while !self.is_stopped {
            if let Err(error) = self.offer_waiting().await {
                self.recover(error).await?;
                continue;
            }
            if self.is_stopped {
                break;
            }
            tokio::select! {
                job = jobs.recv(), if has_more && self.waiting.is_empty() => match job {
                    Some(job) => self.push(job),
                    None => has_more = false,
                },
                Some(attempted) = self.attempts.join_next() => {
                    if let Err(error) = self.take_back(attempted) {
                        self.recover(error).await?;
                    }
                }
                else => break,
            }
        }
        Ok(())
    }

    /// Ends the connection, and waits for the steps in hand, such as removing a source.
    pub async fn close(&mut self) {
        if let Some(session) = self.session.take() {
            session.close("the sender has stopped").await;
        }
        while let Some(attempted) = self.attempts.join_next().await {
            _ = self.take_back(attempted);
        }
    }

    /// Call it after [`close`](Self::close).
    pub fn give_up(&self, why: &Error) {
        for shown in self.waiting.values() {
            self.reporter.job(shown.job.id(), JobEvent::Interrupted(why.to_string()));
        }
    }

    fn push(&mut self, job: Job) {
        let status = self.reporter.show(self.reporter.listing(job.id(), job.plan().files()));
        self.waiting.insert(self.next_position, ShownJob { job, status });
        self.next_position += 1;
    }

    async fn offer_waiting(&mut self) -> Result<(), AttemptError> {
        while !self.is_stopped && self.waiting.values().next().is_some_and(|shown| self.has_room_for(&shown.job)) {
            let session = match &self.session {
                Some(session) => session.clone(),
                None => self.session.insert(self.dialer.open(self.retry.connect_timeout()).await?.into()).clone(),
            };
            self.retry.connected();
            // Opened here, because the receiver admits jobs in the order of their streams.
            let streams = tokio::select! {
                biased;
                streams = session.connection().open_control() => streams?,
                // The receiver may have no room until a job ends, and that may wait to hear that it is the head.
                Some(attempted) = self.attempts.join_next() => {
                    self.take_back(attempted)?;
                    continue;
                }
            };
            let Some((position, mut shown)) = self.waiting.pop_first() else { break };
            let (make_head, becomes_head) = oneshot::channel();
            let standing = Standing { position, becomes_head };
            let weight = Weight::of(&shown.job);
            self.weight_open += weight;
            let _memory = self.memory.charge(shown.job.memory());
            self.open.insert(position, OpenJob { weight, _memory, make_head: Some(make_head) });
            self.tell_head();
            let (driver, finisher) = (self.driver.clone(), self.finisher.clone());
            self.attempts.spawn(async move {
                let result = match driver.attempt(&mut shown.job, &shown.status, &session, streams, standing).await {
                    Ok(ended) => finisher.finish(ended).await,
                    Err(error) => Err(error),
                };
                Attempted { position, shown, result }
            });
        }
        Ok(())
    }

    fn tell_head(&mut self) {
        if let Some(make_head) = self.open.get_mut(&self.head).and_then(|job| job.make_head.take()) {
            _ = make_head.send(());
        }
    }

    /// Jobs are offered ahead, so that the link does not idle. However much is open, the next job may join the head.
    fn has_room_for(&self, job: &Job) -> bool {
        let Some(session) = self.session.as_ref().filter(|_| !self.open.is_empty()) else { return true };
        let is_wanted = self.open.len() < 2 || !self.weight_open.is_enough(session.connection().traffic().min_rtt);
        let fits = self.memory.has_room_for(job.memory()) && self.open.len() < self.most_open;
        is_wanted && fits && self.head >= self.one_by_one_until
    }

    fn take_back(&mut self, attempted: Result<Attempted, JoinError>) -> Result<(), AttemptError> {
        let Attempted { position, shown, result } =
            attempted.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        if let Some(OpenJob { weight, .. }) = self.open.remove(&position) {
            self.weight_open -= weight;
        }
        match result {
            Ok(Next::GoOn) if !self.is_stopped => {
                self.reporter.job(shown.job.id(), JobEvent::Gained);
                let unfinished = self.open.keys().take(1).chain(self.waiting.keys().take(1));
                self.head = unfinished.min().copied().unwrap_or(self.next_position);
                self.tell_head();
                Ok(())
            }
            Ok(_) => {
                self.is_stopped = true;
                Ok(())
            }
            Err(error) => {
                self.waiting.insert(position, shown);
                if !matches!(error, AttemptError::Refused(_)) {
                    return Err(error);
                }
                // Say the disk has room for the head but not for this one. The head must still go.
                let is_head = position == self.head;
                self.one_by_one_until = self.one_by_one_until.max(position + u64::from(is_head));
                Err(if is_head { error } else { AttemptError::OfferedTooSoon })
            }
        }
    }

    /// Drops the connection, so that every job is offered again in order, and waits or gives up.
    async fn recover(&mut self, mut error: AttemptError) -> Result<(), Error> {
        if let Some(session) = self.session.take() {
            error = session.close_for(error).await;
        }
        while let Some(attempted) = self.attempts.join_next().await {
            if let Err(other) = self.take_back(attempted)
                && other.says_more_than(&error)
            {
                error = other;
            }
        }
        if self.is_stopped {
            return Ok(());
        }
        let (reporter, waiting) = (&self.reporter, &self.waiting);
        let announce = |reason: &str, is_news| {
            for shown in waiting.values() {
                shown.status.wait_for(reason);
            }
            if is_news && let Some(first) = waiting.values().next() {
                reporter.job(first.job.id(), JobEvent::Retrying(reason.into()));
            }
        };
        self.retry.wait(&self.dialer, error, reporter.gains(), announce).await
    }
}
