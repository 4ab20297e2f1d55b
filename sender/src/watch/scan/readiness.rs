//! When a set of files has settled, and whose turn it is. Time is passed in.

use std::time::Duration;

use super::gather::Candidate;
use super::inventory::Fresh;
use crate::source::readiness::SETTLE_WHEN_OPAQUE;
use crate::watch::rules::Rules;

/// A signal's writer has said that the work is done, so this is only for the signal's own content.
const SIGNAL_SETTLE: Duration = Duration::from_secs(1);

pub fn settle_when_opaque(rules: &Rules) -> Duration {
    rules.settings.settle.unwrap_or(SETTLE_WHEN_OPAQUE)
}

/// When the last of its files will have settled. `None` until each has been seen twice.
pub fn due(rules: &Rules, candidate: &Candidate) -> Option<Duration> {
    let signal = candidate.files.last().and_then(Option::as_ref).filter(|_| candidate.set.signal.is_some());
    let settled = |file: &Fresh| {
        // A signal says nothing for what was written after it.
        let wait = if signal.is_some_and(|signal| file.version.changed <= signal.version.changed) {
            rules.settle().min(SIGNAL_SETTLE)
        } else if file.is_opaque {
            settle_when_opaque(rules)
        } else {
            rules.settle()
        };
        Some(file.confirmed?.max(file.since.saturating_add(wait)))
    };
    candidate.files.iter().flatten().map(settled).collect::<Option<Vec<_>>>()?.into_iter().max()
}

/// Goes through sets in their order. One that has settled waits for those before it that are still settling, but
/// for no more than another settle time, or a file that never stops changing would hold up the route.
///
/// One that the last scan found keeps its place until the next, however slow scans are. It gives way only to sets
/// that were due before that scan began, or a stream of new files would hold up the route.
pub struct ReadyOrder {
    now: Duration,
    longest_wait: Duration,
    scanned: Duration,
    is_behind_unconfirmed: bool,
    is_behind_unsettled: bool,
    is_closed: bool,
    is_busy: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Readiness {
    Now,
    Later,
}

impl ReadyOrder {
    pub fn new(now: Duration, longest_wait: Duration, scanned: Duration) -> Self {
        Self {
            now,
            longest_wait,
            scanned,
            is_behind_unconfirmed: false,
            is_behind_unsettled: false,
            is_closed: false,
            is_busy: false,
        }
    }

    pub fn judge(&mut self, due: Option<Duration>) -> Readiness {
        self.is_behind_unconfirmed |= due.is_none();
        match due.filter(|&due| due <= self.now) {
            None => self.hold_back(),
            Some(due) if self.is_closed || self.must_wait(due) => {
                self.is_closed = true;
                self.is_busy = true;
            }
            Some(_) => return Readiness::Now,
        }
        Readiness::Later
    }

    /// For a set that lacks something, and so takes no turn.
    pub fn has_settled(&mut self, due: Option<Duration>) -> bool {
        let has_settled = due.is_some_and(|due| due <= self.now);
        self.is_busy |= !has_settled;
        has_settled
    }

    /// Whether time alone will bring a change.
    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    fn must_wait(&self, due: Duration) -> bool {
        (self.is_behind_unsettled && self.now - due < self.longest_wait)
            || (self.is_behind_unconfirmed && due >= self.scanned)
    }

    /// For a set that turns out not to have settled.
    pub fn hold_back(&mut self) {
        self.is_behind_unsettled = true;
        self.is_busy = true;
    }
}

#[cfg(test)]
mod tests {
    use super::Readiness::{Later, Now};
    use super::*;

    const UNCONFIRMED: u64 = u64::MAX;

    /// At second 10, with a settle time of 5, after a scan that began at second 2.
    fn turns<const N: usize>(due: [u64; N]) -> [Readiness; N] {
        let start = Duration::ZERO;
        let mut order =
            ReadyOrder::new(start + Duration::from_secs(10), Duration::from_secs(5), start + Duration::from_secs(2));
        due.map(|due| order.judge((due != UNCONFIRMED).then(|| start + Duration::from_secs(due))))
    }

    #[test]
    fn a_settled_file_waits_a_while_for_an_earlier_one() {
        assert_eq!(turns([9, 10, 11]), [Now, Now, Later]);
        assert_eq!(turns([9, 11, 9]), [Now, Later, Later]);
        assert_eq!(turns([11, 5, 9]), [Later, Now, Later]);
        assert_eq!(turns([11, 9, 5]), [Later, Later, Later]);
    }

    #[test]
    fn a_file_that_one_scan_has_seen_keeps_its_place_until_the_next() {
        assert_eq!(turns([3, UNCONFIRMED, 3]), [Now, Later, Later]);
        assert_eq!(turns([UNCONFIRMED, 1, 3]), [Later, Now, Later]);
    }
}
