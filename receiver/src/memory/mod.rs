//! How a receiver shares out its memory.

mod budget;
mod credit;

pub use budget::{Budget, Permit};
pub use credit::{BatchCredit, ConnectionCredit, CreditShare};

/// The bytes for each use. The bounds that they are spent by are generous, which leaves room for the program itself.
pub struct MemoryPlan {
    /// Batches on their way to disk.
    pub batches: u64,
    /// The lists of jobs in hand.
    pub jobs: u64,
    /// Offers that wait for their turn.
    pub offers: u64,
    /// The lists of streams that run to terabytes. Apart from `jobs`, since a stream that is under way cannot queue.
    pub long_streams: u64,
    pub forwards: u64,
}

impl MemoryPlan {
    pub fn new(total: u64) -> Self {
        Self { batches: total / 2, jobs: total / 4, offers: total / 16, long_streams: total / 7, forwards: total / 4 }
    }
}
