//! Watched folders.
//!
//! Each route has a scanner, which finds ready files and queues them in the ledger, and a runner, which
//! sends what is queued. They share only the queue, so a crash of both loses nothing, and the runner
//! meets any surprise by starting again from there.

mod agent;
mod callers;
mod changes;
mod claim;
mod claimed;
mod config;
mod expiry;
mod hooks;
mod memory;
mod probe;
mod queue;
mod queued_job;
mod routes;
mod rules;
mod run;
mod scan;
mod seen;
mod siblings;
mod unwatched;
mod volumes;

pub use agent::{Reloader, Watcher};
pub use callers::Callers;
pub use claimed::unclaim;
pub use config::{After, Order, WatchedFolder};
pub use memory::RouteMemory;
pub use routes::Routes;
pub use unwatched::{Moved, OtherRoute, UnwatchedQueue};
