//! The real binary against vsftpd, Apache's mod_dav, SeaweedFS, Squid, Dante, Chromium and promtool. Run these with `tests/servers/run`.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod alerts;
mod browser;
mod chunk_files;
mod failures;
mod forwarding;
#[allow(dead_code, unused_imports, reason = "the other tests use the rest")]
#[path = "../harness/mod.rs"]
mod harness;
mod page;
mod proxies;
mod server;
