//! File data on the wire. A batch is one unidirectional stream: a slice of a large file, or many small files.

use serde::{Deserialize, Serialize};

use super::{AttemptId, Extensible, PeerTooOld, Version, at_most};
use crate::encoding::Encoding;
use crate::limits::{MAX_BATCH, MAX_BATCH_DATA, MAX_BATCH_INDEX, MAX_BATCH_SLICES};
use crate::types::{Hash, Invalid};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchIndex {
    pub attempt: AttemptId,
    /// A stream's whole length. Every batch of its last chunk has it, since that chunk may be short.
    pub stream_length: Option<u64>,
    #[serde(deserialize_with = "at_most::<_, _, MAX_BATCH_SLICES>")]
    pub slices: Vec<Slice>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slice {
    pub chunk: u32,
    /// Which slice of that chunk.
    pub index: u8,
    /// Of the slice's own bytes, before any encoding.
    pub hash: Hash,
    pub encoding: Encoding,
    /// Bytes that it takes in the batch.
    pub length: u32,
}

impl Extensible for BatchIndex {}

impl BatchIndex {
    /// What goes on the stream ahead of the slices' bytes.
    pub fn to_header(&self, version: Version) -> Result<Vec<u8>, PeerTooOld> {
        let index = self.to_version(version)?;
        let data: u32 = self.slices.iter().map(|slice| slice.length).sum();
        Ok([&(index.len() as u32).to_le_bytes()[..], &data.to_le_bytes(), &index].concat())
    }
}

/// A batch whose index agrees with its length.
pub struct Batch<'a> {
    pub index: BatchIndex,
    data: &'a [u8],
}

impl<'a> Batch<'a> {
    /// The length of the whole batch that starts with these bytes. It is at most [`MAX_BATCH`].
    pub fn length(start: [u8; 8]) -> Result<usize, Invalid> {
        let (index, data) = Self::lengths(start);
        if index > MAX_BATCH_INDEX || data > MAX_BATCH_DATA {
            return Err(Invalid(format!("a batch over the limit of {MAX_BATCH} bytes")));
        }
        Ok(start.len() + index + data)
    }

    fn lengths([a, b, c, d, data @ ..]: [u8; 8]) -> (usize, usize) {
        (u32::from_le_bytes([a, b, c, d]) as usize, u32::from_le_bytes(data) as usize)
    }

    pub fn parse(bytes: &'a [u8], version: Version) -> Result<Self, Invalid> {
        let mismatch = || Invalid::new("a batch whose lengths do not add up");
        let (&start, rest) = bytes.split_first_chunk().ok_or_else(mismatch)?;
        if Self::length(start)? != bytes.len() {
            return Err(mismatch());
        }
        let (index, data) = rest.split_at(Self::lengths(start).0);
        let index =
            BatchIndex::from_version(index, version).map_err(|why| Invalid(format!("a malformed batch: {why}")))?;
        if index.slices.iter().map(|slice| u64::from(slice.length)).sum::<u64>() != data.len() as u64 {
            return Err(mismatch());
        }
        Ok(Self { index, data })
    }

    /// The data is the end of the bytes that were parsed. Apart from them, the index can go to another thread.
    pub fn into_parts(self) -> (BatchIndex, &'a [u8]) {
        (self.index, self.data)
    }

    pub fn from_parts(index: BatchIndex, data: &'a [u8]) -> Self {
        Self { index, data }
    }

    /// Each slice, with its bytes as they were sent.
    pub fn slices(&self) -> impl Iterator<Item = (&Slice, &'a [u8])> {
        let mut rest = self.data;
        self.index.slices.iter().map_while(move |slice| Some((slice, rest.split_off(..slice.length as usize)?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_decodes_to_exactly_its_size() {
        let mut scratch = vec![1; 4096];
        let packed = zstd::bulk::compress(&[7; 1000], 1).unwrap();
        assert_eq!(Encoding::Zstd.decode(&packed, 1000, &mut scratch).unwrap(), [7; 1000]);
        assert_eq!(Encoding::Zeros.decode(&[], 10, &mut scratch).unwrap(), [0; 10]);
        for (encoding, sent, size) in [
            (Encoding::Zstd, &packed[..], 999),
            (Encoding::Zstd, &packed, 1001),
            (Encoding::Zstd, b"junk", 4),
            (Encoding::Raw, b"abc", 4),
            (Encoding::Zeros, b"\0", 1),
        ] {
            assert!(encoding.decode(sent, size, &mut scratch).is_err(), "{encoding:?} {size}");
        }
    }
}
