//! What either agent does about a job after its end: notices, hooks, and removing old files.

pub mod expiry;
pub mod hook;
pub mod notice;
pub mod runner;
