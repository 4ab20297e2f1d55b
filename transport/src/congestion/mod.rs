//! eoj's congestion controller: how many bytes may be in flight. `docs/congestion.md` describes it.
//!
//! ```text
//! window = max(floor, min(bandwidth x (base round trip + queue target) + bonus, ceiling, concession))
//! ```
//!
//! `path` measures the bandwidth and the round trip, and `target` says how long a queue to keep.
//! `ceiling` stays under a window that has overflowed, which `loss` tells from the link's own loss.
//! `floor` keeps a share beside other traffic, and `concession` leaves it one.
//! `controller` joins them, and has the mode.
//!
//! Nothing here reads a clock, so it runs unchanged in `quic::simulation`.

mod ceiling;
mod concession;
mod controller;
mod cubic;
mod floor;
mod loss;
mod pacer;
mod parameters;
mod path;
mod priority;
mod reserve;
mod sample;
mod startup;
mod target;
#[cfg(test)]
mod tests;
mod units;

pub use controller::Controller;
pub use parameters::{ACK_DELAY, LOSS_DELAY};
pub use priority::Priority;
pub use sample::Ack;
pub use units::{Bandwidth, Bytes};
