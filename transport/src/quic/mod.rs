//! Links over QUIC.

mod alarm;
mod closed;
mod connection;
mod controller;
mod dial;
mod gather;
mod listen;
mod meter;
mod plain;
mod runtime;
mod settings;
#[cfg(test)]
mod simulation;
mod socket;
mod streams;
mod ticket;

pub use connection::Connection;
pub use dial::connect;
pub use listen::{Incoming, Listener, ListenerConfig};
pub use streams::{BatchReceiver, BatchSender, StreamReader, StreamWriter};
