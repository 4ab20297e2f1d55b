//! Links over TCP. One connection can carry everything: control streams and batches, as frames inside TLS 1.3.
//!
//! `mux` decides what is sent and checks what comes, with no I/O. `driver` moves its frames through `records` or,
//! with no TLS, through ssh's `pipe`.

mod batches;
mod connection;
mod control;
mod driver;
mod flow;
mod frame;
mod handshake;
mod mux;
mod pipe;
mod rate_cap;
mod records;
mod shared;
#[cfg(test)]
mod tests;

pub use connection::{BatchReceiver, BatchSender, Connection, Setup, StreamReader, StreamWriter};
pub use handshake::{accept, bind, connect};
pub use pipe::{Opened, Pipe};
