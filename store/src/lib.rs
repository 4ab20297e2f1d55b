//! What an eoj host keeps, and all that is particular to its operating system.
//!
//! **Internal to eoj.** Any release may change this interface; embed `eoj-sender` or `eoj-receiver`.

mod aligned;
mod buffers;
pub mod console;
mod error;
mod filter;
pub mod fs;
pub mod lease;
pub mod ledger;
pub mod live;
mod load;
pub mod names;
pub mod path_bytes;
pub mod proof;
mod receipt;
pub mod source;
mod state;
pub mod status;
pub mod steps;
pub mod system;
pub mod text;
mod workers;

pub use aligned::PageAligned;
pub use buffers::{Buffer, Buffers};
pub use error::{Context, Error, explain};
pub use filter::Filter;
pub use load::NetworkLoad;
pub use receipt::{Delivery, DeliveryKind, Receipt, describe_receipt};
pub use state::{Lock, State};
pub use workers::{Workers, unblock};
