//! How a receiver shares out its memory.

mod budget;
mod credit;
mod overdraft;

pub use budget::{Budget, Permit};
pub use credit::{CreditPool, CreditShare, Renewal, StreamCredit};
use eoj_bridge::forward::Plan;
pub use overdraft::{Overdraft, Overdrafts};

/// The bytes for each use. The bounds that they are spent by are generous, which leaves room for the program itself.
pub struct MemoryPlan {
    /// Batches on their way to disk, and offers that may wait unread in the transport.
    pub streams: u64,
    /// The lists of jobs in hand.
    pub jobs: u64,
    /// Offers that have been read, and wait for `jobs`.
    pub offers: u64,
    /// The lists of streams that run to terabytes. Apart from `jobs`, since a stream that is under way cannot queue.
    pub long_streams: u64,
    pub forwards: u64,
}

impl MemoryPlan {
    pub fn new(total: u64) -> Self {
        let (jobs, offers, long_streams) = (total / 64 * 11, total / 64, total / 7);
        let forwards = (total / 4).max(Plan::LEAST_BUDGET);
        Self { streams: total - jobs - offers - long_streams - forwards, jobs, offers, long_streams, forwards }
    }
}
