//! The connections to a partner, which of them carry the data, and what to do when they fail.

mod chooser;
mod connections;
mod connector;
mod dialer;
mod discard;
mod error;
mod limiter;
mod peer;
mod retry;
mod supervisor;

pub use connector::Network;
pub use dialer::{Dialer, Session};
pub use discard::DiscardBatch;
pub use error::AttemptError;
pub use limiter::{InFlightLimits, InFlightPermit, Pressure};
pub use retry::RetryPolicy;
