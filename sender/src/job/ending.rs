//! How a job ended, for a queue that keeps its own books.

use std::path::PathBuf;

use eoj_ledger::Proof;
use eoj_protocol::signed::{Manifest, Outcome, Receipt, Signed};
use eoj_protocol::types::Invalid;
use eoj_protocol::wire::{OnConflict, Refusal, RefusalCode, Sequence};

use super::{Doubt, End, Job, Problem};
use crate::route::Route;
use crate::source::Source;

pub enum Ending {
    Receipt(Box<Delivered>),
    Refused(Refusal, Option<Sequence>),
    /// A name is taken, and the job said to leave that be.
    Skipped,
    Unreadable(PathBuf, String),
    /// It was cancelled, on request or because a source has changed.
    Changed,
    InDoubt(Doubt),
    /// The receiver has a receipt for it, and our ledger is from before it was sealed.
    Forgotten,
}

/// A receipt that has been checked.
pub struct Delivered {
    pub proof: Proof,
    pub manifest: Manifest,
    pub receipt: Receipt,
    /// The version of each entry that was sent.
    pub sources: Vec<Source>,
}

impl Job {
    /// For a job that is all or none.
    pub fn ending(&self, route: &Route, end: End) -> Result<Ending, Invalid> {
        let (offer, sources) = (&self.plan.offer, &self.plan.sources);
        let unreadable = |(problem, source): (&Option<Problem>, &Source)| match problem {
            Some(Problem::Unreadable(why)) => Some(Ending::Unreadable(source.path().into(), why.clone())),
            Some(Problem::Refused(refusal)) => Some(Ending::Refused(refusal.clone(), offer.sequence)),
            _ => None,
        };
        Ok(match end {
            End::Receipt(receipt)
                if self.manifest.is_none()
                    && receipt.verify(route.key).is_ok_and(|receipt| receipt.job == offer.job) =>
            {
                Ending::Forgotten
            }
            End::Receipt(receipt) => {
                Ending::Receipt(Delivered::check(route, self.manifest.clone(), receipt, sources)?.into())
            }
            End::Refused(refusal) if refusal.code == RefusalCode::CONFLICT && offer.on_conflict == OnConflict::Skip => {
                Ending::Skipped
            }
            End::Refused(refusal) => Ending::Refused(refusal, offer.sequence),
            End::Cancelled => self.problems.iter().zip(sources).find_map(unreadable).unwrap_or(Ending::Changed),
            End::InDoubt(doubt) => Ending::InDoubt(doubt),
        })
    }
}

impl Delivered {
    pub fn is_whole(&self) -> bool {
        self.receipt.outcomes.iter().all(Outcome::is_delivered)
    }

    pub(super) fn check(
        route: &Route,
        manifest: Option<Signed<Manifest>>,
        receipt: Signed<Receipt>,
        sources: &[Source],
    ) -> Result<Self, Invalid> {
        let proof = Proof {
            manifest: manifest.ok_or_else(|| Invalid::new("it sent a receipt before it had the manifest"))?,
            receipt,
        };
        let checked = proof.receipt.verify_for(&proof.manifest, route.shared.state.key.public());
        let (manifest, receipt) = checked.map_err(|why| Invalid(format!("its receipt is false: {why}")))?;
        Ok(Self { proof, manifest, receipt, sources: sources.into() })
    }
}
