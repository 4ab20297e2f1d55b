//! What the two ends of an eoj transfer say to each other.
//!
//! **Internal to eoj.** Any release may change this interface; embed `eoj-sender` or `eoj-receiver`.
//!
//! It is plain data and arithmetic, with no I/O and no clock, and is described in `docs/protocol.md`.

mod archive;
pub mod chunk;
mod codec;
pub mod delta;
mod encoding;
mod invalid;
pub mod invite;
pub mod limits;
mod offer;
mod refusal;
pub mod signed;
pub mod types;
pub mod wire;
