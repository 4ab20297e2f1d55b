//! The real binary, over real QUIC and TCP on loopback. `storage` runs the libraries on a simulated disk.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]
#![cfg_attr(windows, allow(dead_code, unused_imports, reason = "what only the tests for Unix use"))]

mod alerts;
mod assembling;
mod bad_input;
mod broken_receiver;
mod broken_sender;
mod calling;
mod chunk_files;
mod chunks;
mod config;
mod conflicts;
mod delta;
mod demo;
mod embedding;
mod examples;
mod files;
mod follow_ups;
mod get;
mod habits;
mod harness;
#[cfg(unix)]
mod hash_cache;
mod history;
mod http;
mod keys;
mod limits;
mod operating;
#[cfg(unix)]
mod output;
mod pairing;
mod policy;
mod progress;
mod renaming;
mod report;
mod reruns;
mod resume;
mod several;
mod soak;
mod sources;
mod speed;
mod speed_test;
#[cfg(unix)]
mod ssh;
mod state;
mod storage;
mod streams;
mod sync;
#[cfg(unix)]
mod timetable;
mod transports;
mod watch;
#[cfg(windows)]
mod windows;
