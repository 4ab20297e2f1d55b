use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use eoj_agent::live::FolderEntry;
use eoj_agent::{State, Workers, blocking};
use eoj_protocol::chunk::ChunkSize;
use eoj_protocol::types::{Hash, JobId};
use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::build::JobBuilder;
use super::feed::Feeder;
use super::finish::{QueueFinisher, finish_in_order};
use crate::destination::Destination;
use crate::dispatcher::Dispatchers;
use crate::job::SendLog;
use crate::report::Reporter;
use crate::session::RetryPolicy;
use crate::watch::callers::Callers;
use crate::watch::hooks::Hooks;
use crate::watch::queue::RouteQueue;
use crate::watch::rules::CurrentRules;
use crate::watch::siblings::Siblings;
use crate::{Error, Event};

const POLL: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// What it takes to start a run. Fill it in, and call [`run`](Self::run).
pub struct Runner {
    pub state: Arc<State>,
    pub route: Hash,
    pub rules: Arc<CurrentRules>,
    pub queue: Arc<RouteQueue>,
    pub hooks: Arc<Hooks>,
    pub siblings: Arc<Siblings>,
    pub dispatchers: Arc<Dispatchers>,
    pub callers: Arc<Callers>,
    pub workers: Workers,
    pub chunk_size: Option<ChunkSize>,
    pub reporter: Arc<Reporter>,
    pub status: FolderEntry,
}

impl Runner {
    pub async fn run(self, stop: CancellationToken) {
        let (mut reported_held, mut last_reason, mut pause) = (HashSet::new(), None, POLL);
        while !stop.is_cancelled() {
            let Err(error) = self.run_once(&mut reported_held, stop.child_token()).await else {
                last_reason = None;
                pause = POLL;
                continue;
            };
            self.status.update(|folder| folder.trouble = Some(error.to_string()));
            let reason = format!("{}: {error}", self.rules.get().name);
            if last_reason.as_ref() != Some(&reason) {
                self.reporter.emit(Event::Retrying { reason: reason.clone() });
            }
            last_reason = Some(reason);
            stop.run_until_cancelled(sleep(pause)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Whichever part ends first cancels `halt`, which ends the others.
    async fn run_once(&self, reported_held: &mut HashSet<JobId>, halt: CancellationToken) -> Result<(), Error> {
        let (state, queue, route) = (self.state.clone(), self.queue.clone(), self.route);
        let start = move || queue.lock().carry_out_requests().and_then(|()| Destination::of_route(&state, route));
        let log = Arc::new(SendLog::new(self.state.clone(), self.route, blocking(start).await?));
        self.reporter.set_partner(log.destination().name.clone());
        let connect = self.callers.connect_to(log.destination())?;
        let (rules, queue, reporter) = (&self.rules, &self.queue, &self.reporter);

        let finisher = QueueFinisher::new(
            log.clone(),
            rules.clone(),
            queue.clone(),
            self.hooks.clone(),
            self.siblings.clone(),
            reporter.clone(),
        );
        let (finish_queue, finishing) = finish_in_order(finisher, self.status.clone());
        let (jobs, feed) = mpsc::channel(2);
        let builder = JobBuilder::new(self.state.clone(), self.chunk_size);
        let feeder = Feeder::new(
            log.clone(),
            builder,
            rules.clone(),
            queue.clone(),
            self.dispatchers.share_of_memory_for_jobs(),
        );
        let feeding = feeder.run(reported_held, jobs, finish_queue.clone(), &halt);
        let retry = RetryPolicy::endless();
        let mut dispatcher =
            self.dispatchers.open(connect, log.clone(), reporter.clone(), self.workers.clone(), retry, finish_queue);
        let sending = async {
            let sent = halt.run_until_cancelled(dispatcher.run(feed)).await;
            halt.cancel();
            dispatcher.close().await;
            // With it goes the last handle on the finish queue, which is what ends the finishing.
            drop(dispatcher);
            sent.unwrap_or(Ok(()))
        };
        let (sent, fed, finished, watched) = tokio::join!(
            sending,
            feeding.inspect(|_| halt.cancel()),
            finishing.inspect(|_| halt.cancel()),
            self.wait_for_restart(&log, &halt).inspect(|_| halt.cancel()),
        );
        reported_held.extend(finished?);
        sent.and(fed).and(watched)
    }

    /// Returns when the operator has a request, or the partner's key or address has changed.
    async fn wait_for_restart(&self, log: &SendLog, halt: &CancellationToken) -> Result<(), Error> {
        while halt.run_until_cancelled(sleep(POLL)).await.is_some() {
            let (state, queue, destination) = (self.state.clone(), self.queue.clone(), log.destination().clone());
            let route = self.route;
            let must_restart = move || {
                state.ledger.commit_deferred();
                Ok(Destination::of_route(&state, route)? != destination || !queue.requested()?.is_empty())
            };
            if blocking(must_restart).await? {
                break;
            }
        }
        Ok(())
    }
}
