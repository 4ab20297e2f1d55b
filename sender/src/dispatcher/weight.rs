//! How much a job, or all open jobs together, ask of the two hosts.

use std::ops::{AddAssign, SubAssign};
use std::time::Duration;

use eoj_protocol::limits::MIB;

use crate::job::Job;

const MOST_BYTES: u64 = 4096 * MIB;
/// A receiver publishes half as many at once, while it writes the other half. More would only be written sooner, at the
/// cost of the publishing, which one thread would then be left to finish alone.
const ENTRIES_AT_RECEIVER: usize = 8000;
/// A job needs four round trips, in which a fast receiver takes 50 entries each millisecond.
const ENTRIES_FOR_EACH_MILLISECOND: usize = 200;

#[derive(Clone, Copy, Default)]
pub struct Weight {
    bytes: u64,
    entries: usize,
}

impl Weight {
    pub fn of(job: &Job) -> Self {
        Self { bytes: job.plan().bytes(), entries: job.plan().offer.entries.len() }
    }

    /// Whether so much keeps the link and the receiver busy while a job is flushed or answered.
    pub fn is_enough(self, min_rtt: Duration) -> bool {
        let on_the_way = ENTRIES_FOR_EACH_MILLISECOND * min_rtt.as_millis() as usize;
        self.bytes >= MOST_BYTES || self.entries >= ENTRIES_AT_RECEIVER + on_the_way
    }
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.entries += other.entries;
    }
}

impl SubAssign for Weight {
    fn sub_assign(&mut self, other: Self) {
        self.bytes -= other.bytes;
        self.entries -= other.entries;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_path_takes_more_entries_but_no_more_bytes() {
        let (near, far) = (Duration::ZERO, Duration::from_millis(100));
        let entries = |entries| Weight { entries, ..Weight::default() };
        assert!(!entries(7999).is_enough(near) && entries(8000).is_enough(near));
        assert!(!entries(27_999).is_enough(far) && entries(28_000).is_enough(far));
        assert!(Weight { bytes: 4096 * MIB, ..Weight::default() }.is_enough(far));
    }
}
