//! What the sender and the receiver both need: a host's state, its ports and lines, workers, live status and follow-up steps.
//!
//! **Internal to eoj.** Any release may change this interface; embed `eoj-sender` or `eoj-receiver`.

pub mod backup;
mod blocking;
mod coalescer;
pub mod console;
mod key_file;
mod ledger_server;
pub mod live;
mod load;
mod lock;
pub mod network;
mod node;
mod opening;
mod private_file;
mod receipt;
mod state;
pub mod steps;
mod workers;

pub use blocking::{blocking, spawn_blocking, with_grace};
pub use coalescer::Coalescer;
pub use ledger_server::LedgerServer;
pub use load::NetworkLoad;
pub use lock::Lock;
pub use node::Node;
pub use receipt::{Delivery, DeliveryKind, Receipt, describe_receipt};
pub use state::State;
pub use workers::Workers;

/// On one connection. A job takes about three round trips, so these bound the jobs a second on a long link.
pub const MOST_OPEN_JOBS: u32 = 512;

/// Fewer where this process may open few files, since each job keeps up to a dozen open.
pub fn most_open_jobs() -> u32 {
    (eoj_disk::system::open_file_limit() / 32).clamp(64, MOST_OPEN_JOBS.into()) as u32
}
