//! The few things that are done with chunk files, in a folder of this host or on an FTP server.

#[cfg(feature = "network")]
mod ftp;
mod interface;
mod local;
mod location;

pub use interface::{FileLocation, Files, Found, Writers};
pub use local::fill;
pub use location::Location;
