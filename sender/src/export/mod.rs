//! `eoj get` and `eoj ls`, at the host that has the files.
//!
//! A get is a send like any other, whose sources the caller has named and whose connections the caller dials.

mod exporter;
mod listing;
mod request;

pub use exporter::Exporter;
