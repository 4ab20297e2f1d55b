//! Takes a route's jobs to their ends, in order, over as many connections as that takes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use eoj_agent::blocking;
use eoj_agent::live::JobResult;
use eoj_ledger::AuditKind;
use eoj_protocol::limits::{MAX_OPEN_JOBS, MIB};
use eoj_protocol::types::QueueId;
use eoj_protocol::wire::Sequence;
use futures_util::future::{BoxFuture, FutureExt};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use crate::job::{self, DoneEarlier, End, Job, Settled};
use crate::route::Route;
use crate::session::{AttemptError, RetryPolicy, Session};
use crate::source::{Group, Grouper};
use crate::{Error, Event};

/// Jobs are offered ahead, so that the link does not idle while one is flushed or answered.
const MOST_OPEN: usize = MAX_OPEN_JOBS as usize;
/// Past this, only the next job is offered ahead.
const MOST_BYTES_OPEN: u64 = 4096 * MIB;

/// Acts on a job's end.
pub type Settler = Arc<dyn Fn(&Job, End) -> BoxFuture<'static, Result<Settled, AttemptError>> + Send + Sync>;

pub enum Work {
    /// It gets the next place in a queue that lasts as long as this one.
    Group(Group),
    Job(Box<Job>),
}

pub struct Queue {
    route: Arc<Route>,
    settler: Settler,
    last: Sequence,
    session: Option<Arc<Session>>,
    patience: RetryPolicy,
    /// Jobs not on a connection now, by their turn.
    waiting: BTreeMap<u64, Job>,
    /// Jobs on the connection: their turn, their bytes of data, and their bytes of memory.
    open: BTreeSet<(u64, u64, u64)>,
    attempts: JoinSet<(u64, Job, Result<Settled, AttemptError>)>,
    turns: u64,
    /// A job was refused for now. Until this turn, none is offered ahead.
    one_by_one_until: u64,
    /// The turn of the first job that is not settled.
    head: watch::Sender<u64>,
    /// Files that changed while they were sent.
    again: VecDeque<Group>,
    done_earlier: Vec<DoneEarlier>,
}

impl Queue {
    /// For a send, which reports each entry and gives up in the end.
    pub fn new(route: Arc<Route>) -> Self {
        let (patience, settling) = (RetryPolicy::new(&route), route.clone());
        Self::with(route, patience, Arc::new(move |job, end| blocking(job.settlement(settling.clone(), end)).boxed()))
    }

    pub fn endless(route: Arc<Route>, settler: Settler) -> Self {
        Self::with(route, RetryPolicy::endless(), settler)
    }

    fn with(route: Arc<Route>, patience: RetryPolicy, settler: Settler) -> Self {
        Self {
            settler,
            last: Sequence { queue: QueueId::generate(), number: 0 },
            session: None,
            patience,
            waiting: BTreeMap::new(),
            open: BTreeSet::new(),
            attempts: JoinSet::new(),
            turns: 0,
            one_by_one_until: 0,
            head: watch::Sender::new(0),
            again: VecDeque::new(),
            done_earlier: Vec::new(),
            route,
        }
    }

    /// Settles jobs that no walk made, and returns the sources that an earlier run's have dealt with.
    pub async fn finish(&mut self, sealed: Vec<Job>) -> Result<Vec<DoneEarlier>, Error> {
        sealed.into_iter().for_each(|job| self.push(job));
        let (_, nothing_more) = mpsc::channel(1);
        self.drain(nothing_more).await?;
        Ok(std::mem::take(&mut self.done_earlier))
    }

    /// Returns once `feed` has ended and every job is settled.
    pub async fn drain(&mut self, mut feed: mpsc::Receiver<Work>) -> Result<(), Error> {
        let mut is_fed = true;
        loop {
            if let Err(failure) = self.offer_waiting().await {
                self.recover(failure).await?;
                continue;
            }
            if self.waiting.is_empty()
                && let Some(group) = self.again.pop_front()
            {
                self.push_group(group)?;
                continue;
            }
            tokio::select! {
                work = feed.recv(), if is_fed && self.waiting.is_empty() => match work {
                    Some(Work::Group(group)) => self.push_group(group)?,
                    Some(Work::Job(job)) => self.push(*job),
                    None => is_fed = false,
                },
                Some(ended) = self.attempts.join_next() => {
                    if let Some(failure) = self.take_back(ended) {
                        self.recover(failure).await?;
                    }
                }
                else => return Ok(()),
            }
        }
    }

    /// Ends the connection, and waits for the steps in hand, such as removing a source.
    pub async fn close(&mut self) {
        if let Some(session) = self.session.take() {
            session.close("the sender has stopped").await;
        }
        while let Some(ended) = self.attempts.join_next().await {
            self.take_back(ended);
        }
    }

    fn push_group(&mut self, group: Group) -> Result<(), Error> {
        self.last.number += 1;
        self.push(Job::new(&self.route, self.last, group).map_err(Error::config)?);
        Ok(())
    }

    /// Call it after [`close`](Self::close).
    pub fn give_up(&self, why: &Error) {
        for job in self.waiting.values() {
            self.route.note(job.id(), AuditKind::Interrupted, why);
            self.route.count(JobResult::Interrupted);
        }
    }

    fn push(&mut self, mut job: Job) {
        job.show(&self.route);
        self.waiting.insert(self.turns, job);
        self.turns += 1;
    }

    async fn offer_waiting(&mut self) -> Result<(), AttemptError> {
        while self.waiting.first_key_value().is_some_and(|(_, job)| self.has_room_for(job)) {
            let session = match &self.session {
                Some(session) => session.clone(),
                None => self.session.insert(Session::open(&self.route, self.patience.for_connecting()).await?).clone(),
            };
            self.patience.connected();
            // Opened here, because the receiver admits jobs in the order of their streams.
            let streams = tokio::select! {
                biased;
                streams = session.connection().open_control() => streams?,
                // The receiver may have no room until a job ends, and that may wait to hear that it is the head.
                Some(ended) = self.attempts.join_next() => match self.take_back(ended) {
                    Some(failure) => return Err(failure),
                    None => continue,
                },
            };
            let Some((turn, mut job)) = self.waiting.pop_first() else { break };
            self.open.insert((turn, job.bytes(), job.memory()));
            let head = job::Head { turn, current: self.head.subscribe() };
            let settler = self.settler.clone();
            self.attempts.spawn(async move {
                let result = match job::attempt(&mut job, &session, streams, head).await {
                    Ok(end) => settler(&job, end).await,
                    Err(failure) => Err(failure),
                };
                (turn, job, result)
            });
        }
        Ok(())
    }

    fn has_room_for(&self, job: &Job) -> bool {
        let (bytes, memory) = self.open.iter().fold((0, job.memory()), |sum, open| (sum.0 + open.1, sum.1 + open.2));
        let fits = memory <= self.route.shared.config.memory / 8 && (self.open.len() < 2 || bytes < MOST_BYTES_OPEN);
        self.open.is_empty() || (fits && self.open.len() < MOST_OPEN && *self.head.borrow() >= self.one_by_one_until)
    }

    fn take_back(
        &mut self,
        ended: Result<(u64, Job, Result<Settled, AttemptError>), tokio::task::JoinError>,
    ) -> Option<AttemptError> {
        let (turn, job, result) = ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        self.open.retain(|open| open.0 != turn);
        let Settled { again, done_earlier } = match result {
            Ok(settled) => settled,
            Err(failure) => {
                self.waiting.insert(turn, job);
                // Say the disk has room for the head but not for this one. The head must still go.
                let is_head = turn == *self.head.borrow();
                if matches!(failure, AttemptError::Refused(_)) {
                    self.one_by_one_until = self.one_by_one_until.max(turn + u64::from(is_head));
                    return Some(if is_head { failure } else { AttemptError::OfferedTooSoon });
                }
                return Some(failure);
            }
        };
        self.route.tally.note_gain();
        self.done_earlier.extend(done_earlier);
        let mut grouper = Grouper::new(&self.route);
        self.again.extend(again.into_iter().filter_map(|item| grouper.add(item)));
        self.again.extend(grouper.finish());
        let unsettled = self.open.first().map(|open| open.0).into_iter().chain(self.waiting.keys().next().copied());
        self.head.send_replace(unsettled.min().unwrap_or(self.turns));
        None
    }

    /// Drops the connection, so that every job is offered again in order, and waits or gives up.
    async fn recover(&mut self, mut failure: AttemptError) -> Result<(), Error> {
        if let Some(session) = self.session.take() {
            session.close_for(&failure).await;
        }
        while let Some(ended) = self.attempts.join_next().await {
            if let Some(worse) = self.take_back(ended).filter(|other| other.says_more_than(&failure)) {
                failure = worse;
            }
        }
        let (route, waiting) = (&self.route, &self.waiting);
        let announce = |reason: &str, is_news| {
            waiting.values().for_each(|job| job.wait_for(reason));
            if is_news {
                waiting.values().take(1).for_each(|job| route.note(job.id(), AuditKind::Retried, reason));
                route.report(Event::Retrying { reason: reason.into() });
            }
        };
        self.patience.wait(route, failure, announce).await
    }
}
