//! Links over QUIC.

mod alarm;
mod cipher;
mod connection;
mod controller;
mod dial;
mod gather;
mod listen;
mod meter;
mod receive_buffer;
mod settings;
#[cfg(test)]
mod simulation;
mod socket;
mod streams;
mod tls;

pub use connection::{Connection, Traffic};
pub use dial::{DialError, dial};
pub use listen::{Handshake, Listener};
pub use meter::Usage;
pub use receive_buffer::ReceiveBuffer;
pub use settings::{Congestion, Tuning};
pub use streams::{BatchReceiver, BatchSender, ControlReceiver, ControlSender};
