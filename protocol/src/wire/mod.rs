//! The messages, and their bytes. `docs/protocol.md` is the specification.
//!
//! The order of fields and of enum variants is the wire format. Add fields only at the end of a
//! message, and never reorder.

mod batch;
mod codec;
mod frame;
mod greeting;
mod job;
mod offer;
mod refusal;
pub mod word;

pub use batch::{Batch, BatchIndex, Encoding, Slice};
pub use codec::{at_most, decode, encode};
pub use frame::{Frame, FrameHeader, Message};
pub use greeting::{Capabilities, CloseCode, Hello, Join, Welcome};
pub use job::{
    Accept, Cancel, ChunkHashes, Durable, EndOfJob, Missing, MissingReason, Sent, Strain, StrainCause, Ticket,
    WaitReason, Waiting,
};
pub use offer::{Entry, EntryKind, Offer, OnConflict, Place, SourceId};
pub use refusal::{Refusal, RefusalCode};
