//! How values become bytes, and how they grow from one version to the next.

mod extension;
mod plain;
mod version;

pub use extension::{Extensible, Extension, PeerTooOld, Tag};
pub(crate) use extension::{pack_flags, unpack_flags};
pub use plain::{at_most, decode, encode};
pub(crate) use plain::{decode_start, decode_weighed};
pub use version::Version;
