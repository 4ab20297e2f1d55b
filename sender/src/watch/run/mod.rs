//! Sends a route's queue. One *run* lasts until a job fails to end in a receipt, or the operator steps in.

mod build;
mod feed;
mod finish;
mod runner;

pub use runner::Runner;
