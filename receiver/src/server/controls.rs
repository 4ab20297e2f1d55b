//! Serves a connection's control streams: each is a job, a page of a sync's comparison or survey, or a speed test.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use eoj_agent::blocking;
use eoj_protocol::limits::SMALL_MESSAGE;
use eoj_protocol::types::{Invalid, RelativePath};
use eoj_protocol::wire::{Backpressure, Compare, Message, Survey};
use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_util::task::TaskTracker;

use crate::backpressure::BackpressureGauge;
use crate::event::Event;
use crate::job::machine::LONGEST_SILENCE;
use crate::job::{Admission, JobChannel, JobDriver, Preparer, Purpose, Stop};
use crate::memory::{Permit, Renewal, StreamCredit};
use crate::peer::Peer;
use crate::report::Reporter;

/// Slots for each offer that comes in a round trip. A stream counts for one round trip before its offer comes, and for
/// another after its job has ended. The third lets the rate climb.
const HEADROOM: u32 = 3 * eoj_transport::BATCHES_IN_STREAM_WINDOW;

pub struct ControlStreams {
    admission: Arc<Admission>,
    driver: Arc<JobDriver>,
    backpressure: Arc<BackpressureGauge>,
    reporter: Reporter,
    tasks: TaskTracker,
}

impl ControlStreams {
    pub fn new(
        admission: Arc<Admission>,
        driver: JobDriver,
        backpressure: Arc<BackpressureGauge>,
        reporter: Reporter,
        tasks: TaskTracker,
    ) -> Self {
        Self { admission, driver: driver.into(), backpressure, reporter, tasks }
    }

    /// Returns once the connection has ended. Its jobs run in tasks of their own.
    pub async fn serve(&self, peer: &Arc<Peer>, credit: &mut StreamCredit<'_>) {
        credit.start(u32::MAX);
        peer.set_offer_credit(credit.count());
        let preparer = Preparer::new(self.admission.clone());
        while let Ok((sender, receiver)) = peer.connection().accept_control().await {
            let (now, rtt) = (Instant::now(), peer.connection().traffic().rtt);
            credit.renew(Renewal { now, rtt, headroom: HEADROOM, other_slots: peer.batch_credit(), most: u32::MAX });
            peer.set_offer_credit(credit.count());
            let mut channel = JobChannel::new(peer.clone(), self.reporter.clone(), sender, receiver);
            let purpose = tokio::select! {
                purpose = self.admission.admit(&mut channel) => purpose,
                error = peer.connection().closed() => Err(error.into()),
            };
            match purpose {
                Ok(Purpose::Job { admitted, largest_message }) => {
                    let (driver, preparer) = (self.driver.clone(), preparer.clone());
                    self.tasks.spawn(async move {
                        let prepared = preparer.prepare(*admitted).await;
                        driver.run(channel, prepared, largest_message).await
                    });
                }
                Ok(Purpose::Compare(compare, memory)) => {
                    self.tasks.spawn(answer_compare(self.admission.clone(), channel, compare, memory));
                }
                Ok(Purpose::Survey(survey, memory)) => {
                    self.tasks.spawn(answer_survey(self.admission.clone(), channel, survey, memory));
                }
                // In this task, so that a connection has only one at a time.
                Ok(Purpose::SpeedTest) => {
                    let Err(stop) = self.answer_speed_test(&mut channel).await;
                    channel.stop(stop).await;
                }
                Err(stop) => channel.stop(stop).await,
            }
        }
    }

    /// Its first message has been read. Its batches take the usual way, and are dropped because they belong to no job.
    async fn answer_speed_test(&self, channel: &mut JobChannel) -> Result<Infallible, Stop> {
        let partner = channel.peer().partner().name.clone();
        self.reporter.emit(Event::SpeedTest { partner: partner.to_string() });
        loop {
            let cause = self.backpressure.cause(&partner, &RelativePath::default(), false);
            channel.send(Message::Backpressure(Backpressure { cause })).await?;
            let received =
                timeout(LONGEST_SILENCE, channel.receive(SMALL_MESSAGE)).await.map_err(|_| Stop::silence())?;
            match received? {
                Message::SpeedTest(_) => {}
                other => return Err(Invalid(format!("{} came in a speed test", other.name())).into()),
            }
        }
    }
}

async fn answer_compare(admission: Arc<Admission>, channel: JobChannel, compare: Compare, _memory: Permit) {
    let peer = channel.peer().clone();
    let is_wanted = move || peer.connection().closed().now_or_never().is_none();
    let partner = channel.peer().partner().clone();
    match noting_work(channel.peer(), blocking(move || admission.compare(&partner, &compare, &is_wanted))).await {
        Ok(verdicts) => channel.end(Message::Verdicts(verdicts)).await,
        Err(failure) => channel.stop(failure.into()).await,
    }
}

async fn answer_survey(admission: Arc<Admission>, mut channel: JobChannel, survey: Survey, _memory: Permit) {
    let (partner, (pages, mut full_pages)) = (channel.peer().partner().clone(), mpsc::channel(1));
    let surveying = blocking(move || admission.survey(&partner, &survey, &|page| pages.blocking_send(page).is_ok()));
    let peer = channel.peer().clone();
    let sending = async {
        while let Some(page) = full_pages.recv().await {
            channel.send(Message::Findings(page)).await.inspect_err(|_| full_pages.close())?;
        }
        Ok(())
    };
    match tokio::join!(noting_work(&peer, surveying), sending) {
        (_, Err(stop)) => channel.stop(stop).await,
        (Err(failure), _) => channel.stop(failure.into()).await,
        (Ok(last), _) => channel.end(Message::Findings(last)).await,
    }
}

/// Keeps the connection from being taken for idle meanwhile.
async fn noting_work<T>(peer: &Peer, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        peer.note_work();
        if let Ok(done) = timeout(Duration::from_millis(500), &mut work).await {
            return done;
        }
    }
}
