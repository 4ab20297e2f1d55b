//! How a slice is sent as its differences from an old file at the receiver.
//!
//! Chunks that are the same in the same place never get this far. For the rest, the receiver cuts the old file into
//! *pieces* and sends their [`Signature`]s, and the sender looks for those pieces in its source. None of it is
//! trusted: a rebuilt slice must have its hash, like any other.

mod pieces;
mod samples;
mod slice;

pub use pieces::{Piece, PieceIndex, PieceSize, Signature};
pub use samples::Samples;
pub use slice::{CopyRun, DeltaSlice};

use crate::limits::KIB;

/// A smaller file crosses whole in about the time that its signature would.
pub const SMALLEST_FILE: u64 = 16 * KIB;
/// In all the signatures of one attempt.
pub const MOST_PIECES: usize = 1 << 18;

/// What either end keeps for the signatures of files of these sizes.
pub fn memory_for(sizes: impl Iterator<Item = u64>) -> u64 {
    let pieces = sizes.filter(|&size| size >= SMALLEST_FILE).map(|size| size / PieceSize::for_file(size, 0).bytes());
    pieces.sum::<u64>().min(MOST_PIECES as u64) * size_of::<Piece>() as u64
}
