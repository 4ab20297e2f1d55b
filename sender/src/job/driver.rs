//! Carries out what a [`SendJob`] decides, and tells it what happens.

use std::sync::Arc;
use std::time::{Duration, Instant};

use eoj_agent::blocking;
use eoj_agent::live::{BEHIND_EARLIER_JOB, StatusEntry};
use eoj_disk::system;
use eoj_protocol::wire::Message;
use eoj_transport::{ControlReceiver, ControlSender};
use futures_util::future::{BoxFuture, FutureExt, OptionFuture};
use tokio::sync::oneshot;
use tokio::time::sleep_until;

use super::check::{Checker, Problems};
use super::log::{SendLog, Unsealed};
use super::machine::{Action, Input, SendJob, Setup};
use super::outcome::{EndedJob, JobOutcome};
use super::pump::{Pump, PumpEvent};
use super::read::ReadPool;
use super::sealer::Sealer;
use super::state::Job;
use crate::report::Reporter;
use crate::session::{AttemptError, Session};

const BETWEEN_STATUS_UPDATES: Duration = Duration::from_millis(100);
/// Bytes a second that two cores get through, in signing an old file and searching a new one.
const SEARCH_RATE: f64 = 800e6;

pub struct JobDriver {
    log: Arc<SendLog>,
    checker: Checker,
    sealer: Sealer,
    pool: Arc<ReadPool>,
    reporter: Arc<Reporter>,
}

/// Where a job stands among its dispatcher's.
pub struct Standing {
    pub position: u64,
    /// Tells when all jobs before it have ended.
    pub becomes_head: oneshot::Receiver<()>,
}

struct Attempt<'a> {
    driver: &'a JobDriver,
    machine: SendJob<'a>,
    session: &'a Session,
    sender: ControlSender,
    receiver: ControlReceiver,
    position: u64,
    /// `None` once it has, or never will.
    becomes_head: Option<oneshot::Receiver<()>>,
    pump: Option<Pump<'a>>,
    checking: Option<BoxFuture<'static, Problems>>,
    status: &'a StatusEntry,
    next_status_update: Instant,
}

impl JobDriver {
    pub fn new(log: Arc<SendLog>, pool: ReadPool, reporter: Arc<Reporter>) -> Self {
        Self { checker: Checker::new(), sealer: Sealer::new(log.clone()), log, pool: Arc::new(pool), reporter }
    }

    /// After an error, the job is to be offered again.
    pub async fn attempt(
        &self,
        job: &mut Job,
        status: &StatusEntry,
        session: &Session,
        (sender, receiver): (ControlSender, ControlReceiver),
        Standing { position, mut becomes_head }: Standing,
    ) -> Result<EndedJob, AttemptError> {
        let is_head = becomes_head.try_recv().is_ok();
        let setup = Setup {
            sender: session.own_key(),
            receiver: self.log.destination().key,
            is_head,
            settling_time: job.plan().settling_time(system::now()),
            workers: self.pool.workers().count(),
            is_link_fast: session.rate() > SEARCH_RATE,
        };
        let now = Instant::now();
        let attempt = Attempt {
            driver: self,
            machine: SendJob::new(job, setup, now),
            session,
            sender,
            receiver,
            position,
            becomes_head: (!is_head).then_some(becomes_head),
            pump: None,
            checking: None,
            status,
            next_status_update: now,
        };
        let outcome = attempt.run().await?;
        let (log, hashes) = (self.log.clone(), job.hashes_to_cache());
        if matches!(outcome, JobOutcome::Receipt(_)) && !hashes.is_empty() {
            blocking(move || log.hash_cache().put(&hashes)).await;
        }
        Ok(EndedJob { plan: job.plan().clone(), problems: job.problems().into(), outcome })
    }
}

impl Attempt<'_> {
    async fn run(mut self) -> Result<JobOutcome, AttemptError> {
        match self.run_to_end().await {
            Err(AttemptError::Transport(eoj_transport::Error::StreamEnded)) => {
                self.machine.handle(Input::ReceiverStoppedReading, Instant::now());
                self.run_to_end().await
            }
            ended => ended,
        }
    }

    async fn run_to_end(&mut self) -> Result<JobOutcome, AttemptError> {
        loop {
            while let Some(action) = self.machine.poll_action() {
                if let Some(outcome) = self.carry_out(action).await? {
                    return Ok(outcome);
                }
            }
            if let Some(pump) = &mut self.pump {
                pump.set_has_batch(self.machine.has_batch());
            }
            let job = self.machine.job();
            if let Some(spool) = &job.plan().spool {
                spool.release(|number| job.is_done_with(number));
            }
            self.update_status();
            if let Some(input) = self.next_input().await? {
                self.machine.handle(input, Instant::now());
            }
        }
    }

    async fn carry_out(&mut self, action: Action) -> Result<Option<JobOutcome>, AttemptError> {
        let job = self.machine.job();
        match action {
            Action::Send(message) => {
                self.sender.send(&message).await?;
                if matches!(message, Message::Offer(_)) {
                    self.status.wait_for("it has been offered, and the receiver has not taken it yet");
                }
            }
            Action::Start(id) => {
                self.pump = Some(Pump::new(self.session, self.driver.pool.clone(), &self.machine, id, self.position));
            }
            Action::Hash(slices) => {
                if let Some(pump) = &mut self.pump {
                    pump.hash(slices);
                }
            }
            Action::Search(search) => {
                if let Some(pump) = &mut self.pump {
                    pump.search(search);
                }
            }
            Action::CheckSources(expected) => {
                self.checking = Some(self.driver.checker.clone().check(job.plan().clone(), expected).boxed());
            }
            // Nothing may interrupt this, or the ledger could have a seal that the job does not know of.
            Action::Seal { manifest, ledger } => {
                let manifest = self.driver.sealer.seal(Unsealed { plan: job.plan().clone(), manifest, ledger }).await?;
                self.machine.handle(Input::Sealed(manifest), Instant::now());
            }
            Action::Backpressure(cause) => self.session.gauges().set_backpressure(cause),
            Action::Report(event) => self.driver.reporter.job(job.id(), event),
            Action::End(outcome) => return outcome.map(Some),
        }
        Ok(None)
    }

    /// `None` if something has happened that the machine need not hear of.
    async fn next_input(&mut self) -> Result<Option<Input>, eoj_transport::Error> {
        let machine = &mut self.machine;
        let is_spool_filling = machine.job().plan().spool.as_ref().is_some_and(|spool| spool.is_filling());
        let timeout = machine.poll_timeout(is_spool_filling).map(|at| sleep_until(at.into()));
        let pump_event = self.pump.as_mut().filter(|_| machine.is_transferring()).map(Pump::next_event);
        let event = tokio::select! {
            biased;
            ledger = self.session.welcomed(), if machine.awaits_welcome() => return Ok(Some(Input::Welcomed(ledger?))),
            message = self.receiver.receive(), if machine.is_listening() => return Ok(Some(Input::Message(message?))),
            Some(told) = OptionFuture::from(self.becomes_head.as_mut()) => {
                self.becomes_head = None;
                return Ok(told.ok().map(|()| Input::BecameHead));
            }
            Some(()) = OptionFuture::from(timeout) => return Ok(Some(Input::Timeout { is_spool_filling })),
            Some(problems) = OptionFuture::from(self.checking.as_mut()) => {
                self.checking = None;
                return Ok(Some(Input::SourcesChecked(problems)));
            }
            Some(event) = OptionFuture::from(pump_event) => event?,
        };
        match (event, &mut self.pump) {
            (PumpEvent::Input(input), _) => return Ok(Some(input)),
            (PumpEvent::Room(connection, permit), Some(pump)) => pump.send(machine, connection, permit),
            _ => {}
        }
        Ok(None)
    }

    fn update_status(&mut self) {
        let Some(pump) = &self.pump else { return };
        let now = Instant::now();
        if pump.is_behind_earlier_job() {
            self.status.advance(self.machine.progress(), Some(BEHIND_EARLIER_JOB));
        } else if self.machine.is_idle() || now >= self.next_status_update {
            self.status.advance(self.machine.progress(), self.machine.waits_for());
            self.next_status_update = now + BETWEEN_STATUS_UPDATES;
        }
    }
}
