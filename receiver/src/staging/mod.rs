//! Where files are assembled, out of sight, until they are published.
//!
//! Each ledger has a folder of its own under `.eoj-staging`, so that several can share a volume. One that release 1
//! used there goes on staging in `.eoj-staging` itself.
//!
//! A partial belongs to whichever job holds the [claim](Claims) on its name. A crash may lose or
//! tear any part of it, so nothing in it is trusted by a later run without being hashed again.

mod claims;
mod folder;
mod partial;
mod pins;
mod record;
mod root;
mod sweep;

pub use claims::{Claim, Claims, Owner};
pub use folder::{Marker, Staging};
pub use partial::{Partial, PartialName};
pub use pins::Pin;
pub use record::{Record, RunId};
pub use root::Root;
pub use sweep::{sweep, warn_of_other_ledgers};
