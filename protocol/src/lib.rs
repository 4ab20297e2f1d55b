//! What the two ends of an eoj transfer say to each other.
//!
//! **Internal to eoj.** Any release may change this interface; embed `eoj-sender` or `eoj-receiver`.
//!
//! Only [`transport`] does I/O. The rest is plain data and arithmetic, described in `docs/protocol.md`.

pub mod chunk;
pub mod congestion;
pub mod invite;
pub mod limits;
pub mod signed;
pub mod transport;
pub mod types;
pub mod wire;
