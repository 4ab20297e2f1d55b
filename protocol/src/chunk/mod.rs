//! How a job's files are cut up and hashed.
//!
//! A *chunk* is what the manifest lists and the receiver asks for. It travels as one or more
//! *slices*, so that neither end needs memory for a whole large chunk. Both are subtrees of the
//! file's BLAKE3 tree: slice hashes merge into a chunk's, and chunk hashes into the file's.

mod layout;
mod set;
mod size;
mod tree;

pub use layout::{Chunk, Layout};
pub use set::ChunkSet;
pub use size::ChunkSize;
pub use tree::{Extent, file_hash};

pub fn is_all_zeros(bytes: &[u8]) -> bool {
    bytes.chunks(4096).all(|block| block == &[0; 4096][..block.len()])
}
