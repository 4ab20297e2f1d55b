//! eoj's congestion controller: how many bytes may be in flight.
//!
//! Loss alone says little on the links that eoj is for, so the controller steers by *delay*. It
//! keeps a small standing queue at the bottleneck: enough that the link never idles, and too
//! little to overflow it. Three cases need more than that:
//!
//! - A queue too shallow to show delay shows loss instead. `loss` tells that loss from the
//!   link's own, and the window then stays under a ceiling that lifts slowly.
//! - TCP fills any queue, and would starve a flow that yields to delay. When yielding does not
//!   shrink the queue, the window follows `cubic` until the queue is ours again.
//! - Paths change. Now and then the window dips for one round trip, to see the path with no queue.
//!
//! Nothing here reads a clock, so it runs unchanged in the simulation under `tests/`.

mod controller;
mod cubic;
mod loss;
mod path;
mod sample;

pub use controller::Controller;
