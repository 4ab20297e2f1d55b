//! The bytes of a slice that is sent as a delta: its copy runs, and then all that lies between them.

use serde::{Deserialize, Serialize};

use crate::chunk::Extent;
use crate::codec::{at_most, decode_start, encode};
use crate::encoding::Encoding;
use crate::types::Invalid;

/// Bytes of the new file that the old one has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct CopyRun {
    /// In a [`DeltaSlice`], from the slice's start.
    pub offset: u64,
    pub old_offset: u64,
    pub length: u64,
}

/// The runs of one slice, in order.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeltaSlice(#[serde(deserialize_with = "at_most::<_, _, { DeltaSlice::MOST_RUNS }>")] Vec<CopyRun>);

impl CopyRun {
    pub fn end(self) -> u64 {
        self.offset.saturating_add(self.length)
    }

    pub fn old_end(self) -> u64 {
        self.old_offset.saturating_add(self.length)
    }
}

impl DeltaSlice {
    const MOST_RUNS: usize = 4096;
    const MOST_BYTES_IN_RUN: usize = 19;

    /// `runs` are those of the file, in order. `None` if they would save nothing here.
    pub fn new(slice: Extent, runs: &[CopyRun]) -> Option<Self> {
        let from_first = &runs[runs.partition_point(|run| run.end() <= slice.offset())..];
        let clip = |run: &CopyRun| {
            let (start, end) = (run.offset.max(slice.offset()), run.end().min(slice.end()));
            let old_offset = run.old_offset.saturating_add(start - run.offset);
            CopyRun { offset: start - slice.offset(), old_offset, length: end - start }
        };
        let within = from_first.iter().take_while(|run| run.offset < slice.end());
        Some(Self(within.take(Self::MOST_RUNS).map(clip).collect()))
            .filter(|delta| delta.most_bytes(slice.size()) < slice.size())
    }

    /// What it takes in a batch, for a slice of that size.
    pub fn most_bytes(&self, size: usize) -> usize {
        4 + self.0.len() * Self::MOST_BYTES_IN_RUN + size - self.copied()
    }

    /// Moves the bytes that no run covers to the start of `slice`, and returns how many they are.
    pub fn gather_literals(&self, slice: &mut [u8]) -> usize {
        let (mut gathered, mut position) = (0, 0);
        let gaps = self.0.iter().map(|run| (run.offset as usize, run.end() as usize));
        for (stop, next) in gaps.chain([(slice.len(), slice.len())]) {
            slice.copy_within(position..stop, gathered);
            gathered += stop - position;
            position = next;
        }
        gathered
    }

    /// What goes before the literals, which have that encoding.
    pub fn header(&self, literals: Encoding) -> Vec<u8> {
        encode(&(self, literals))
    }

    /// Fills `slice` from the bytes that were `sent` for it. `read_old` fills a buffer from an offset in the old file.
    pub fn rebuild(
        sent: &[u8],
        slice: &mut [u8],
        scratch: &mut [u8],
        mut read_old: impl FnMut(u64, &mut [u8]),
    ) -> Result<(), Invalid> {
        let ((delta, encoding), packed) = decode_start::<(Self, Encoding)>(sent)?;
        let is_in_order = delta.0.windows(2).all(|pair| pair[0].end() <= pair[1].offset);
        if !is_in_order || delta.0.last().is_some_and(|last| last.end() > slice.len() as u64) {
            return Err(Invalid::new("the copy runs of a slice overlap, or run past its end"));
        }
        let (mut literals, mut position) = (encoding.decode(packed, slice.len() - delta.copied(), scratch)?, 0);
        for run in &delta.0 {
            let (start, end) = (run.offset as usize, run.end() as usize);
            let (before, rest) = literals.split_at(start - position);
            slice[position..start].copy_from_slice(before);
            read_old(run.old_offset, &mut slice[start..end]);
            literals = rest;
            position = end;
        }
        slice[position..].copy_from_slice(literals);
        Ok(())
    }

    fn copied(&self) -> usize {
        self.0.iter().map(|run| run.length as usize).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rebuild(runs: &[(u64, u64, u64)], literals: &[u8]) -> Result<Vec<u8>, Invalid> {
        let runs = runs.iter().map(|&(offset, old_offset, length)| CopyRun { offset, old_offset, length });
        let sent = [&DeltaSlice(runs.collect()).header(Encoding::Raw), literals].concat();
        let mut slice = vec![0; 8];
        DeltaSlice::rebuild(&sent, &mut slice, &mut [], |offset, run| run.fill(b'0' + offset as u8)).map(|()| slice)
    }

    #[test]
    fn runs_and_literals_make_up_a_slice_exactly_or_are_refused() {
        assert_eq!(rebuild(&[(1, 7, 2), (5, 3, 2)], b"abcd").unwrap(), b"a77bc33d");
        assert_eq!(rebuild(&[(0, 1, 8)], b"").unwrap(), b"11111111");
        assert!(rebuild(&[(1, 7, 2)], b"short").is_err());
        assert!(rebuild(&[(0, 0, 5), (4, 0, 3)], b"").is_err());
        assert!(rebuild(&[(4, 0, 5)], b"abc").is_err());
        assert!(rebuild(&[(u64::MAX, 0, u64::MAX), (u64::MAX, 0, 1)], b"").is_err());
    }
}
