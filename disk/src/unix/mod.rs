//! All that is particular to Linux. Another system would have a folder like this, with the same public items.

pub mod command;
mod errors;
mod files;
mod lease;
pub mod signals;
pub mod socket;
mod source_file;
mod source_folder;
pub mod system;

pub use errors::{BAD_NAME, blame_name, is_about_name, is_bad_encoding};
pub use files::{RealDisk, sync_folder};
pub use lease::{Use, open_at_all, open_for_writing};
/// The simulated disk fails with the system's own errors.
pub use rustix::io::Errno;
pub use source_file::{SourceFile, stat};
pub use source_folder::{KEY, LEDGER, SourceFolder};
