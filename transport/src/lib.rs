//! Links between hosts that have proved their keys, over QUIC, TCP or ssh's pipe. There is no transfer logic here, and no quinn type
//! gets out.
//!
//! **Internal to eoj.** Any release may change this interface; embed `eoj-sender` or `eoj-receiver`.

mod congestion;
mod connect;
mod connection;
mod dial;
mod error;
mod host_keys;
mod last_in_line;
mod listen;
mod proxy;
mod quic;
mod receive_buffer;
pub mod servers;
mod streams;
mod tcp;
mod throttle;
mod tickets;
mod tls;
mod traffic;
mod tuning;

pub use connect::{Connect, Direct, dial_as, through_pipe};
pub use connection::Connection;
pub use dial::{DialError, Transports, dial, race};
pub use error::{ConnectError, Error};
pub use host_keys::HostKeys;
pub use listen::{Handshake, Listener};
pub use proxy::{PASSWORD_VARIABLE as PROXY_PASSWORD, Proxy};
pub use receive_buffer::ReceiveBuffer;
pub use streams::{BatchReceiver, BatchSender, ControlReceiver, ControlSender};
pub use tcp::Pipe;
pub use throttle::Throttle;
pub use tickets::{Issued, Tickets};
pub use traffic::{AckGuard, Traffic, Usage};
pub use tuning::{Answer, BATCHES_IN_STREAM_WINDOW, Congestion, SHORT_PATH, Tuning};
