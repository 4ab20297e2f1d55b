//! Finds a thread on which each of a connection's jobs is prepared.

use std::sync::Arc;

use eoj_agent::{Coalescer, blocking};

use super::admission::{Admission, Prepared};
use crate::assembly::Admitted;
use crate::error::Failure;

/// A thread and a look at the destination cost a small job more than its files do, so those that come together share both.
#[derive(Clone)]
pub struct Preparer {
    admission: Arc<Admission>,
    small_jobs: Arc<Coalescer<Admitted, Result<Prepared, Failure>>>,
}

impl Preparer {
    pub fn new(admission: Arc<Admission>) -> Self {
        let shared = admission.clone();
        let prepare_all = move |jobs: Vec<_>| {
            let mut last_look = None;
            jobs.into_iter().map(|admitted| shared.prepare(admitted, &mut last_look)).collect()
        };
        Self { admission, small_jobs: Coalescer::new(prepare_all) }
    }

    pub async fn prepare(self, admitted: Admitted) -> Result<Prepared, Failure> {
        if !self.admission.is_quick_to_prepare(&admitted.offer) {
            return blocking(move || self.admission.prepare(admitted, &mut None)).await;
        }
        let cut_short = || Err(Failure::interrupted("the look at its destination was cut short"));
        self.small_jobs.run(admitted).await.unwrap_or_else(cut_short)
    }
}
