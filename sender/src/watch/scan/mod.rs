//! Finds a route's ready files, and queues them. Scans find the work; file events only make it prompt.
//!
//! A folder may hold more files than fit in memory. So what has been queued or sent is looked up in the ledger, and
//! what is known of the rest is kept in maps that spill to disk.

mod downloads;
mod events;
mod gather;
mod inventory;
mod keys;
mod limits;
mod readiness;
mod scan_loop;
mod scanner;
mod sets;
mod signals;
mod waits;

pub use limits::ScanLimits;
pub use scan_loop::ScanLoop;
