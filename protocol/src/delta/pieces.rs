//! Pieces end where their content says, so an insertion changes only the one that it falls in.

use std::ops::{Range, RangeInclusive};

use fastcdc::v2020::{FastCDC, Normalization};
use serde::{Deserialize, Serialize};

use super::{CopyRun, MOST_PIECES};
use crate::codec::{Extensible, at_most};
use crate::limits::{KIB, MIB};
use crate::types::Invalid;

/// The length that pieces have on average, as a power of two.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u8", into = "u8")]
pub struct PieceSize(u8);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Piece {
    pub offset: u64,
    fingerprint: Fingerprint,
}

/// Two pieces that share one by chance cost only a second sending of their chunk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Fingerprint {
    length: u32,
    hash: [u8; 6],
}

/// Pieces that follow one another in the old file of an entry.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    pub entry: u32,
    pub piece_size: PieceSize,
    offset: u64,
    #[serde(deserialize_with = "at_most::<_, _, { Signature::MOST_PIECES }>")]
    pieces: Vec<Fingerprint>,
}

/// The pieces of one old file, to search in.
pub struct PieceIndex {
    piece_size: PieceSize,
    /// In the order of their fingerprints, and then of their offsets.
    pieces: Vec<Piece>,
}

impl PieceSize {
    const EXPONENTS: RangeInclusive<u8> = 9..=19;

    /// The square root of the size balances the signature against what each edit costs. Pieces are longer if the
    /// job's `bytes_to_sign` would come to too many.
    pub fn for_file(size: u64, bytes_to_sign: u64) -> Self {
        let balanced = size.max(1).ilog2() / 2;
        let fitting = bytes_to_sign.div_ceil(MOST_PIECES as u64).next_power_of_two().ilog2();
        Self((balanced.max(fitting) as u8).clamp(*Self::EXPONENTS.start(), *Self::EXPONENTS.end()))
    }

    pub fn bytes(self) -> u64 {
        1 << self.0
    }

    /// How much of a file one worker takes at a time.
    pub fn segment(self) -> u64 {
        (4 * MIB).max(256 * self.bytes())
    }

    /// The pieces that overlap `range`, in a file of that `size`. `read` fills a buffer from an offset.
    ///
    /// Cutting starts some pieces earlier, and by `range` has fallen in step with any other start.
    pub fn cut<E>(
        self,
        range: Range<u64>,
        size: u64,
        mut read: impl FnMut(u64, &mut [u8]) -> Result<(), E>,
    ) -> Result<Vec<Piece>, E> {
        let average = self.bytes() as usize;
        let longest = 4 * average;
        let (end, last_read) = (range.end.min(size), size.min(range.end + longest as u64));
        let mut offset = range.start.saturating_sub(12 * self.bytes());
        let capacity = (256 * KIB).max(2 * longest as u64).min(last_read.saturating_sub(offset));
        let (mut buffer, mut filled, mut pieces) = (vec![0; capacity as usize], 0, Vec::new());

        while offset < end {
            let wanted = capacity.min(last_read - offset) as usize;
            read(offset + filled as u64, &mut buffer[filled..wanted])?;
            let is_last = offset + wanted as u64 == last_read;
            let cutter = FastCDC::with_level(&buffer[..wanted], average / 4, average, longest, Normalization::Level1);
            let mut start = 0;
            while offset < end && (is_last || wanted - start >= longest) {
                let (_, stop) = cutter.cut(start, wanted - start);
                let piece = Piece { offset, fingerprint: Fingerprint::of(&buffer[start..stop]) };
                if piece.end() > range.start {
                    pieces.push(piece);
                }
                offset = piece.end();
                start = stop;
            }
            buffer.copy_within(start..wanted, 0);
            filled = wanted - start;
        }
        Ok(pieces)
    }
}

impl TryFrom<u8> for PieceSize {
    type Error = Invalid;

    fn try_from(exponent: u8) -> Result<Self, Invalid> {
        if Self::EXPONENTS.contains(&exponent) {
            Ok(Self(exponent))
        } else {
            Err(Invalid::new("a size of pieces is out of range"))
        }
    }
}

impl From<PieceSize> for u8 {
    fn from(size: PieceSize) -> Self {
        size.0
    }
}

impl Piece {
    fn end(self) -> u64 {
        self.offset.saturating_add(self.fingerprint.length.into())
    }
}

impl Fingerprint {
    fn of(bytes: &[u8]) -> Self {
        let [hash @ .., _, _] = xxhash_rust::xxh3::xxh3_64(bytes).to_le_bytes();
        Self { length: bytes.len() as u32, hash }
    }
}

impl Signature {
    const MOST_PIECES: usize = 8192;

    /// As many as it takes for `pieces`, which follow one another.
    pub fn all_of(entry: u32, piece_size: PieceSize, pieces: &[Piece]) -> impl Iterator<Item = Self> {
        pieces.chunks(Self::MOST_PIECES).map(move |page| Self {
            entry,
            piece_size,
            offset: page[0].offset,
            pieces: page.iter().map(|piece| piece.fingerprint).collect(),
        })
    }

    pub fn pieces(&self) -> impl ExactSizeIterator<Item = Piece> {
        let mut offset = self.offset;
        self.pieces.iter().map(move |&fingerprint| {
            let piece = Piece { offset, fingerprint };
            offset = piece.end();
            piece
        })
    }
}

impl Extensible for Signature {}

impl PieceIndex {
    pub fn new(piece_size: PieceSize, mut pieces: Vec<Piece>) -> Self {
        pieces.sort_unstable_by_key(|piece| (piece.fingerprint, piece.offset));
        Self { piece_size, pieces }
    }

    pub fn piece_size(&self) -> PieceSize {
        self.piece_size
    }

    /// The parts of a new file that the old one has, from the new one's `pieces`. Each is as long as it can be.
    pub fn find(&self, pieces: &[Piece]) -> Vec<CopyRun> {
        let mut runs: Vec<CopyRun> = Vec::new();
        for piece in pieces {
            let length = u64::from(piece.fingerprint.length);
            match runs.last_mut() {
                Some(run) if run.end() == piece.offset && self.has(piece.fingerprint, run.old_end()) => {
                    run.length += length
                }
                _ => runs.extend(self.first(piece.fingerprint).map(|old_offset| CopyRun {
                    offset: piece.offset,
                    old_offset,
                    length,
                })),
            }
        }
        runs
    }

    fn has(&self, fingerprint: Fingerprint, offset: u64) -> bool {
        self.pieces.binary_search_by_key(&(fingerprint, offset), |piece| (piece.fingerprint, piece.offset)).is_ok()
    }

    fn first(&self, fingerprint: Fingerprint) -> Option<u64> {
        let first = self.pieces.get(self.pieces.partition_point(|piece| piece.fingerprint < fingerprint))?;
        (first.fingerprint == fingerprint).then_some(first.offset)
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;

    fn noise(size: usize) -> Vec<u8> {
        let mut bytes = vec![0; size];
        blake3::Hasher::new().finalize_xof().fill(&mut bytes);
        bytes
    }

    fn cut(exponent: u8, file: &[u8], range: Range<u64>) -> Vec<Piece> {
        let Ok(pieces) = PieceSize(exponent).cut(range, file.len() as u64, |offset, buffer| {
            buffer.copy_from_slice(&file[offset as usize..][..buffer.len()]);
            Ok::<_, Infallible>(())
        });
        pieces
    }

    #[test]
    fn pieces_cover_their_range_and_do_not_depend_on_where_it_starts() {
        let file = noise(3 << 20);
        for exponent in PieceSize::EXPONENTS {
            let whole = cut(exponent, &file, 0..4 << 20);
            assert!(whole.windows(2).all(|pair| pair[0].end() == pair[1].offset));
            assert_eq!((whole[0].offset, whole[whole.len() - 1].end()), (0, 3 << 20));
            let overlaps = |piece: &Piece| piece.end() > 1 << 20 && piece.offset < 2 << 20;
            assert_eq!(cut(exponent, &file, 1 << 20..2 << 20), whole.into_iter().filter(overlaps).collect::<Vec<_>>());
        }
        assert_eq!(cut(9, &file, 5 << 20..6 << 20), []);
    }

    /// With other cuts or hashes, two releases would find nothing in common.
    #[test]
    fn the_cuts_and_hashes_never_change() {
        let pieces = cut(10, &noise(8192), 0..8192);
        assert_eq!(
            pieces.iter().map(|piece| piece.offset).collect::<Vec<_>>(),
            [0, 1302, 2516, 3771, 4818, 6780, 7845]
        );
        assert_eq!(Fingerprint::of(b"").hash, [0xc2, 0x94, 0xd3, 0x38, 0x05, 0x80]);
    }

    #[test]
    fn an_insertion_leaves_one_run_before_it_and_one_after() {
        let old = noise(1 << 20);
        let new = [&old[..400_000], b"inserted", &old[400_000..]].concat();
        let runs = PieceIndex::new(PieceSize(10), cut(10, &old, 0..2 << 20)).find(&cut(10, &new, 0..2 << 20));
        let [before, after] = runs[..] else { panic!("{runs:?}") };
        assert_eq!((before.offset, after.offset - after.old_offset, after.old_end()), (0, 8, 1 << 20));
        assert!(after.offset - before.end() < 8192);
    }
}
