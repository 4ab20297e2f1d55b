//! Links between hosts that have proved their keys, over QUIC or TCP. There is no transfer logic here, and no quinn type
//! gets out.
//!
//! **Internal to eoj.** Any release may change this interface; embed `eoj-sender` or `eoj-receiver`.

mod congestion;
mod connection;
mod dial;
mod error;
mod listen;
mod proxy;
mod quic;
mod streams;
mod tcp;
mod throttle;
mod tls;
mod traffic;
mod tuning;

pub use connection::Connection;
pub use dial::{DialError, Transports, dial};
pub use error::Error;
pub use listen::{Handshake, Listener};
pub use proxy::Proxy;
pub use quic::ReceiveBuffer;
pub use streams::{BatchReceiver, BatchSender, ControlReceiver, ControlSender};
pub use throttle::Throttle;
pub use traffic::{AckGuard, Traffic, Usage};
pub use tuning::{BATCHES_IN_STREAM_WINDOW, Congestion, SHORT_PATH, Tuning};
