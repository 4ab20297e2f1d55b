//! Links over QUIC.

mod alarm;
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

pub use connection::Connection;
pub use dial::connect;
pub use listen::{Listener, ListenerConfig, accept};
pub use receive_buffer::ReceiveBuffer;
pub use streams::{BatchReceiver, BatchSender, StreamReader, StreamWriter};
