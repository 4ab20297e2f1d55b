//! The messages of a job after its offer.

use serde::{Deserialize, Serialize};

use super::{Extensible, PeerTooOld, Refusal, Version, at_most};
use crate::chunk::ChunkSet;
use crate::limits::{MAX_HASHES_IN_PAGE, MAX_JOB_ENTRIES};
use crate::signed::{Manifest, Signed};
use crate::types::Hash;

/// Stands for a job in its batches. A receiver never gives one out twice while it runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AttemptId(pub u64);

impl AttemptId {
    /// Never given out, so its batches are dropped.
    pub const DISCARD: Self = Self(0);
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accept {
    pub attempt: AttemptId,
    /// Chunks that the receiver may have already. They are hashed but not sent, and any that turn
    /// out to differ are asked for after the manifest.
    pub have: ChunkSet,
    /// Entries that will not be published, by index. They are neither hashed nor sent.
    #[serde(deserialize_with = "at_most::<_, _, MAX_JOB_ENTRIES>")]
    pub refused: Vec<(u32, Refusal)>,
}

/// A page of the manifest's chunk hashes. Pages come in order, before [`EndOfJob`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChunkHashes {
    pub first: u32,
    #[serde(deserialize_with = "at_most::<_, _, MAX_HASHES_IN_PAGE>")]
    pub hashes: Vec<Hash>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EndOfJob {
    pub manifest: Signed<Manifest>,
    /// Batches sent under this attempt id. The message can overtake them, and they are not missing yet.
    pub batches: u64,
}

/// The sender has answered every [`Missing`] that it has read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sent {
    /// Batches sent under this attempt id, from the start.
    pub batches: u64,
}

/// Asks that the job never be published. The answer is `Cancelled` or, if it is too late, the receipt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cancel {
    /// Set when another job will bring the same paths, and can use what has come.
    pub keep_partials: bool,
}

/// Asks for chunks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Missing {
    pub chunks: ChunkSet,
    pub reason: MissingReason,
    /// The "412" of "412 of 415".
    pub have: u32,
    pub total: u32,
    /// Batches that the receiver has dealt with. If the sender has sent more, an answer may be on its way.
    pub batches: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum MissingReason {
    /// The manifest lists them, and the receiver has nothing with that hash.
    Absent,
    /// They came, and failed their hash.
    Corrupt,
}

/// More chunks that would survive a power cut, so that a stream's sender can let them go.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Durable {
    pub chunks: ChunkSet,
}

/// Either end's word that it is still at the job, though it has nothing else to say.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiting {
    pub reason: WaitReason,
}

/// An open set, like [`RefusalCode`](super::RefusalCode).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct WaitReason(pub u16);

impl WaitReason {
    /// Reading, hashing or flushing.
    pub const WORKING: Self = Self(1);
    /// For an earlier job of the queue.
    pub const TURN: Self = Self(2);
    /// For memory, or for another job that has one of the names.
    pub const ADMISSION: Self = Self(3);
    /// From a stream's sender whose memory is full: please checkpoint now.
    pub const DURABLE: Self = Self(4);
}

/// Begins a stream in place of an offer, and may be repeated. Each is answered at once with a [`Backpressure`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpeedTest;

impl Extensible for SpeedTest {
    fn to_version(&self, version: Version) -> Result<Vec<u8>, PeerTooOld> {
        if version == Version::V1 { Err(PeerTooOld { feature: "a speed test" }) } else { Ok(self.to_latest()) }
    }
}

/// What the receiver is short of, sent when that changes. It is advice for the sender's summary.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backpressure {
    pub cause: BackpressureCause,
}

/// An open set, like [`RefusalCode`](super::RefusalCode).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackpressureCause(pub u16);

impl BackpressureCause {
    pub const NONE: Self = Self(0);
    pub const DISK: Self = Self(1);
    pub const BANDWIDTH_LIMIT: Self = Self(2);
    pub const CPU: Self = Self(3);
    pub const SOCKET_BUFFER: Self = Self(4);
}
