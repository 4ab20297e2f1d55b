//! All that is particular to Linux. Another system would have a folder like this, with the same public items.

pub mod command;
mod errors;
mod files;
mod lease;
pub mod pipes;
pub mod signals;
pub mod socket;
pub mod system;
mod xattrs;

pub use errors::{BAD_NAME, blame_name, is_about_name, is_bad_encoding};
pub use files::RealDisk;
/// The simulated disk fails with the system's own errors.
pub use rustix::io::Errno;
