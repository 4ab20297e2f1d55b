//! Sends a route's queue. One *run* lasts until a job fails to end in a receipt, or the operator steps in.

mod feed;
mod finish;
mod requests;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use eoj_agent::blocking;
use eoj_protocol::types::JobId;
use futures_util::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Watched;
use super::queued_job::{QueuedJob, Row};
use crate::job::{Ending, Settled};
use crate::queue::{Queue, Settler};
use crate::route::{Route, find_partner};
use crate::session::AttemptError;
use crate::{Error, ErrorKind, Event, Request};

const POLL: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// What the finisher hears.
enum News {
    /// The job is about to be offered. The permit bounds how many wait to be finished.
    Fed(Row, OwnedSemaphorePermit),
    Ended(JobId, Ending),
}

pub async fn run(watched: Arc<Watched>) {
    let (mut reported_held, mut last_error, mut pause) = (HashSet::new(), None, POLL);
    while !watched.stop.is_cancelled() {
        let Err(error) = run_once(&watched, &mut reported_held).await else {
            (last_error, pause) = (None, POLL);
            continue;
        };
        watched.show(|folder| folder.trouble = Some(error.to_string()));
        let reason = format!("{}: {error}", watched.rules().name);
        if last_error.replace(reason.clone()).as_ref() != Some(&reason) {
            watched.report(Event::Retrying { reason });
        }
        watched.stop.run_until_cancelled(sleep(pause)).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

async fn run_once(watched: &Arc<Watched>, reported_held: &mut HashSet<JobId>) -> Result<(), Error> {
    let starting = watched.clone();
    let route = blocking(move || requests::carry_out(&starting).and_then(|()| route_of(&starting))).await?;
    let halt = watched.stop.child_token();
    let ((work, jobs), (news, hearing)) = (mpsc::channel(2), mpsc::unbounded_channel());
    let mut queue = Queue::endless(route.clone(), settler(route.clone(), news.clone()));
    let sending = async {
        let sent = halt.run_until_cancelled(queue.drain(jobs)).await;
        halt.cancel();
        queue.close().await;
        // With it goes the last way for news to come, which is what ends the finisher.
        drop(queue);
        sent.unwrap_or(Ok(())).or_else(|error| if error.kind() == ErrorKind::Interrupted { Ok(()) } else { Err(error) })
    };
    let feeder = feed::Feeder { watched, route: &route, work, news, halt: &halt, reported_held };
    let (sent, fed, finished, watching) = tokio::join!(
        sending,
        feeder.run().inspect(|_| halt.cancel()),
        finish::run(watched, &route, hearing).inspect(|_| halt.cancel()),
        restart_requested(watched, &route, &halt).inspect(|_| halt.cancel()),
    );
    reported_held.extend(finished?);
    sent.and(fed).and(watching)
}

fn route_of(watched: &Watched) -> Result<Arc<Route>, Error> {
    let settings = &watched.rules().settings;
    let request = Request { folder: settings.folder.clone(), ..Request::new([&settings.path], &settings.partner) };
    Ok(Arc::new(Route {
        identity: watched.id,
        workers: watched.workers.clone(),
        ..Route::new(watched.shared.clone(), &request)?
    }))
}

/// Only a receipt for all of a job lets the next job become the head. Any other end must be in the ledger first.
fn settler(route: Arc<Route>, news: mpsc::UnboundedSender<News>) -> Settler {
    Arc::new(move |job, end| {
        let settled = job.ending(&route, end).map_err(AttemptError::from).and_then(|ending| {
            let is_delivered = matches!(&ending, Ending::Receipt(delivered) if delivered.is_whole());
            _ = news.send(News::Ended(job.id(), ending));
            if is_delivered { Ok(Settled::default()) } else { Err(AttemptError::SetAside) }
        });
        std::future::ready(settled).boxed()
    })
}

/// Returns when there is a request, or the partner's key or address has changed.
async fn restart_requested(watched: &Arc<Watched>, route: &Arc<Route>, halt: &CancellationToken) -> Result<(), Error> {
    while halt.run_until_cancelled(sleep(POLL)).await.is_some() {
        let (watched, route) = (watched.clone(), route.clone());
        let look = move || {
            watched.ledger().commit_deferred();
            let is_same = find_partner(&watched.shared, &route.partner)? == (route.key, route.address.clone());
            Ok(!is_same || !watched.read(|tables| tables.routes().requested::<QueuedJob>(watched.id))?.is_empty())
        };
        if blocking(look).await? {
            break;
        }
    }
    Ok(())
}
