use blake3::hazmat::{HasherExt, Mode, merge_subtrees_non_root, merge_subtrees_root};

use crate::limits::MAX_BATCH_DATA;
use crate::types::Hash;

/// A chunk or a slice: a run of a file's bytes that is a subtree of its hash tree.
///
/// Only a [`Layout`](super::Layout) makes one, so it is aligned and never empty. BLAKE3's subtree
/// functions panic on anything else.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Extent {
    offset: u64,
    size: usize,
    is_whole_file: bool,
}

impl Extent {
    pub(super) fn new(offset: u64, size: usize, is_whole_file: bool) -> Self {
        Self { offset, size, is_whole_file }
    }

    pub fn offset(self) -> u64 {
        self.offset
    }

    pub fn size(self) -> usize {
        self.size
    }

    pub fn end(self) -> u64 {
        self.offset + self.size as u64
    }

    pub fn is_whole_file(self) -> bool {
        self.is_whole_file
    }

    pub fn slice_count(self) -> u8 {
        self.size.div_ceil(MAX_BATCH_DATA) as u8
    }

    pub fn slice(self, index: u8) -> Option<Self> {
        let start = usize::from(index) * MAX_BATCH_DATA;
        let size = self.size.saturating_sub(start).min(MAX_BATCH_DATA);
        (size > 0).then(|| Self::new(self.offset + start as u64, size, self.is_whole_file && size == self.size))
    }

    pub fn slices(self) -> impl Iterator<Item = Self> {
        (0..self.slice_count()).filter_map(move |index| self.slice(index))
    }

    /// `data` must be this piece's size.
    pub fn hash(self, data: &[u8]) -> Hash {
        assert_eq!(data.len(), self.size, "a piece is hashed whole");
        if self.is_whole_file {
            return Hash::of(data);
        }
        Hash(blake3::Hasher::new().set_input_offset(self.offset).update(data).finalize_non_root())
    }

    /// This piece's hash, from those of all its slices.
    pub fn merge(self, slices: &[Hash]) -> Hash {
        merge(slices, self.is_whole_file)
    }
}

/// The hash that `b3sum` prints, from those of all the file's chunks.
pub fn file_hash(chunks: &[Hash]) -> Hash {
    merge(chunks, true)
}

fn merge(parts: &[Hash], is_root: bool) -> Hash {
    match parts {
        [] => Hash::of(&[]),
        [only] => *only,
        _ => {
            let (left, right) = parts.split_at(parts.len().next_power_of_two() / 2);
            let (left, right) = (merge(left, false).0, merge(right, false).0);
            Hash(if is_root {
                merge_subtrees_root(&left, &right, Mode::Hash).into()
            } else {
                merge_subtrees_non_root(&left, &right, Mode::Hash)
            })
        }
    }
}
