//! Where files are assembled, out of sight, until they are published.
//!
//! A partial belongs to whichever job holds the [claim](Claims) on its name. A crash may lose or
//! tear any part of it, so nothing in it is trusted by a later run without being hashed again.

mod claims;
mod partial;
mod pins;
mod record;
mod root;
mod sweep;

pub use claims::{Claim, Claims, Owner};
pub use partial::{Partial, PartialName};
pub use pins::Pin;
pub use record::{Record, RunId};
pub use root::{Marker, Root, Staging};
pub use sweep::sweep;
