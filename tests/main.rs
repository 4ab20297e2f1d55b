//! The real binary, over real QUIC on loopback.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod bad_input;
mod chunks;
mod conflicts;
mod demo;
mod files;
mod harness;
mod pairing;
mod resume;
mod sources;
mod speed;
mod streams;
