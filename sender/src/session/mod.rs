//! The connections to a partner, and what to do when they fail.

mod connections;
mod dialer;
mod error;
mod limiter;
mod retry;

pub use connections::Session;
pub use dialer::{Dialer, Network};
pub use error::AttemptError;
pub use limiter::{InFlightLimits, InFlightPermit, Pressure};
pub use retry::RetryPolicy;
