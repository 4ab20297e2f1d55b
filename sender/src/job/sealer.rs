//! Seals jobs. Those that come while a commit is under way share the next one, and its thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use eoj_agent::spawn_blocking;
use eoj_protocol::signed::{Manifest, Signed};
use eoj_protocol::types::LedgerId;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::log::{SendLog, Unsealed};
use super::plan::Plan;
use crate::session::AttemptError;
use crate::{Error, ErrorKind};

pub struct Sealer {
    log: Arc<SendLog>,
    /// `None` while no thread is sealing.
    waiting: Mutex<Option<Vec<(Unsealed, Answer)>>>,
}

type Answer = oneshot::Sender<Result<Signed<Manifest>, Error>>;

impl Sealer {
    pub fn new(log: Arc<SendLog>) -> Self {
        Self { log, waiting: Mutex::default() }
    }

    /// See [`SendLog::seal`].
    pub async fn seal(
        self: &Arc<Self>,
        plan: Arc<Plan>,
        manifest: Manifest,
        ledger: Option<LedgerId>,
    ) -> Result<Signed<Manifest>, AttemptError> {
        let (answer, answered) = oneshot::channel();
        self.add(Unsealed { plan, manifest, ledger }, answer);
        let cut_short = |_| Err(Error::new(ErrorKind::Interrupted, "sealing was cut short"));
        answered.await.unwrap_or_else(cut_short).map_err(AttemptError::Fatal)
    }

    fn add(self: &Arc<Self>, job: Unsealed, answer: Answer) {
        let mut waiting = self.waiting.lock();
        if waiting.is_none() {
            let sealer = self.clone();
            spawn_blocking(move || sealer.run());
        }
        waiting.get_or_insert_default().push((job, answer));
    }

    fn run(&self) {
        while let Some(waiting) = self.take_waiting() {
            let (jobs, answers): (Vec<_>, Vec<_>) = waiting.into_iter().unzip();
            // Later jobs must still get their answers.
            let Ok(sealed) = catch_unwind(AssertUnwindSafe(|| self.log.seal(&jobs))) else { continue };
            let sealed = sealed.map_err(Error::storage);
            for (index, answer) in answers.into_iter().enumerate() {
                _ = answer.send(match &sealed {
                    Ok(manifests) => Ok(manifests[index].clone()),
                    Err(error) => Err(Error::new(error.kind(), error)),
                });
            }
        }
    }

    fn take_waiting(&self) -> Option<Vec<(Unsealed, Answer)>> {
        let mut waiting = self.waiting.lock();
        let jobs = waiting.take().filter(|jobs| !jobs.is_empty())?;
        *waiting = Some(Vec::new());
        Some(jobs)
    }
}
