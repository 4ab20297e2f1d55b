//! QUIC connections between hosts that have proved their keys. No quinn type leaves this module.

mod alarm;
mod cipher;
mod congestion;
mod connection;
mod dial;
mod error;
mod gather;
mod listen;
mod meter;
mod receive_buffer;
mod settings;
#[cfg(test)]
mod simulation;
mod socket;
mod streams;
mod throttle;
mod tls;

pub use connection::{Connection, Traffic};
pub use dial::{DialError, dial};
pub use error::Error;
pub use listen::{Handshake, Listener};
pub use meter::Usage;
pub use receive_buffer::ReceiveBuffer;
pub use settings::{Congestion, Tuning};
pub use streams::{BatchReceiver, BatchSender, ControlReceiver, ControlSender};
pub use throttle::Throttle;
