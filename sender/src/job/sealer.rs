//! Seals jobs. Those that come while a commit is under way share the next one.

use std::sync::Arc;

use eoj_agent::Coalescer;
use eoj_protocol::signed::{Manifest, Signed};

use super::log::{SendLog, Unsealed};
use crate::session::AttemptError;
use crate::{Error, ErrorKind};

pub struct Sealer(Arc<Coalescer<Unsealed, Result<Signed<Manifest>, Error>>>);

impl Sealer {
    pub fn new(log: Arc<SendLog>) -> Self {
        Self(Coalescer::new(move |jobs: Vec<Unsealed>| {
            let count = jobs.len();
            match log.seal(jobs).map_err(Error::storage) {
                Ok(manifests) => manifests.into_iter().map(Ok).collect(),
                Err(error) => (0..count).map(|_| Err(Error::new(error.kind(), &error))).collect(),
            }
        }))
    }

    /// See [`SendLog::seal`].
    pub async fn seal(&self, job: Unsealed) -> Result<Signed<Manifest>, AttemptError> {
        let cut_short = || Err(Error::new(ErrorKind::Interrupted, "sealing was cut short"));
        self.0.run(job).await.unwrap_or_else(cut_short).map_err(AttemptError::Fatal)
    }
}
