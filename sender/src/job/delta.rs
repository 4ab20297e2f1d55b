//! Which chunks are to be looked for in the receiver's old files, and what has been found. There is no I/O here.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use eoj_protocol::chunk::{ChunkSet, Layout};
use eoj_protocol::delta::{CopyRun, DeltaSlice, MOST_PIECES, Piece, PieceIndex, PieceSize, Signature};
use eoj_protocol::types::Invalid;

use super::schedule::SliceRef;

/// The search runs no further than this ahead of the batches.
const MOST_SLICES_AHEAD: usize = 256;

#[derive(Default)]
pub struct Delta {
    /// By entry, until the request for chunks that follows its signatures.
    arriving: HashMap<usize, (PieceSize, Vec<Piece>)>,
    pieces: usize,
    indexes: HashMap<usize, Arc<PieceIndex>>,
    to_search: ChunkSet,
    searching: usize,
    /// By chunk and slice.
    found: HashMap<(u32, u8), DeltaSlice>,
}

/// Some chunks of one entry that follow one another.
pub struct Search {
    pub entry: usize,
    pub chunks: Range<u32>,
    /// Where they lie in the file.
    pub bytes: Range<u64>,
    pub index: Arc<PieceIndex>,
}

impl Delta {
    pub fn add_signature(&mut self, signature: &Signature) -> Result<(), Invalid> {
        self.pieces += signature.pieces().len().max(1);
        if self.pieces > MOST_PIECES {
            return Err(Invalid(format!("its signatures have over {MOST_PIECES} pieces")));
        }
        let (_, pieces) = self.arriving.entry(signature.entry as usize).or_insert((signature.piece_size, Vec::new()));
        pieces.extend(signature.pieces());
        Ok(())
    }

    /// `false` if its entry has no signature, so that it must be sent as it is.
    pub fn queue(&mut self, layout: &Layout, number: u32) -> bool {
        let Some(chunk) = layout.chunk(number) else { return false };
        if let Some((piece_size, pieces)) = self.arriving.remove(&chunk.entry) {
            self.indexes.insert(chunk.entry, Arc::new(PieceIndex::new(piece_size, pieces)));
        }
        let has_signature = self.indexes.contains_key(&chunk.entry);
        if has_signature {
            self.to_search.insert(number);
        }
        has_signature
    }

    pub fn is_idle(&self) -> bool {
        self.to_search.is_empty() && self.searching == 0
    }

    /// The chunks whose search has not begun.
    pub fn waiting(&self) -> impl Iterator<Item = Range<u32>> {
        self.to_search.ranges()
    }

    pub fn next_search(&mut self, layout: &Layout, workers: usize) -> Option<Search> {
        if self.searching >= workers || self.found.len() >= MOST_SLICES_AHEAD {
            return None;
        }
        let waiting = self.to_search.ranges().next()?;
        let first = layout.chunk(waiting.start)?;
        let (index, start) = (self.indexes.get(&first.entry)?.clone(), first.extent.offset());
        let end = start + index.piece_size().segment();
        let last = layout
            .chunks(waiting)
            .take_while(|chunk| chunk.entry == first.entry && chunk.extent.offset() < end)
            .last()?;
        let chunks = first.number..last.number + 1;
        self.to_search.remove_range(chunks.clone());
        self.searching += 1;
        Some(Search { entry: first.entry, chunks, bytes: start..last.extent.end(), index })
    }

    pub fn on_searched(&mut self, layout: &Layout, chunks: Range<u32>, runs: &[CopyRun]) {
        self.searching -= 1;
        for chunk in layout.chunks(chunks) {
            for (index, slice) in (0..).zip(chunk.extent.slices()) {
                self.found.extend(DeltaSlice::new(slice, runs).map(|delta| ((chunk.number, index), delta)));
            }
        }
    }

    /// The most that a slice will take in its batch.
    pub fn bytes_for(&self, slice: &SliceRef) -> usize {
        let size = slice.extent.size();
        self.found.get(&(slice.chunk.number, slice.index)).map_or(size, |delta| delta.most_bytes(size))
    }

    /// It is given out once. If the receiver cannot rebuild the slice, that goes whole the next time.
    pub fn take(&mut self, slice: &SliceRef) -> Option<DeltaSlice> {
        self.found.remove(&(slice.chunk.number, slice.index))
    }
}
