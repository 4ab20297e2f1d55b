//! Links between hosts that have proved their keys. There is no transfer logic here, and no quinn type gets out.
//!
//! **Internal to eoj.** Any release may change this interface; embed `eoj-sender` or `eoj-receiver`.

mod congestion;
mod error;
mod quic;
mod throttle;

pub use error::Error;
pub use quic::{
    BatchReceiver, BatchSender, Congestion, Connection, ControlReceiver, ControlSender, DialError, Handshake, Listener,
    ReceiveBuffer, Traffic, Tuning, Usage, dial,
};
pub use throttle::Throttle;
