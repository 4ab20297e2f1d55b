//! The messages, and their bytes. `docs/protocol.md` is the specification.
//!
//! The fields and enum variants that serde sees here are version 1's, and are frozen. See [`Extensible`] for how
//! to add to them.

mod batch;
mod codec;
mod extension;
mod frame;
mod greeting;
mod job;
mod offer;
mod refusal;
pub mod text_encoding;
mod version;

pub use batch::{Batch, BatchIndex, Encoding, Slice};
pub use codec::{at_most, decode, encode};
pub use extension::{Extensible, Extension, PeerTooOld, Tag};
pub(crate) use extension::{pack_flags, unpack_flags};
pub use frame::{Frame, FrameHeader, Message};
pub use greeting::{Capabilities, CloseCode, Hello, Join, Welcome};
pub use job::{
    Accept, AttemptId, Backpressure, BackpressureCause, Cancel, ChunkHashes, Durable, EndOfJob, Missing, MissingReason,
    Sent, SpeedTest, WaitReason, Waiting,
};
pub use offer::{Entry, EntryKind, Offer, OnConflict, Sequence, SourceId};
pub use refusal::{Refusal, RefusalCode};
pub use version::Version;
