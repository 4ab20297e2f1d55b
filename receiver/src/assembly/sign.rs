//! Makes the signatures of old files, for the parts of them that were not found in their place in the new ones.

use std::ops::Range;

use eoj_protocol::chunk::Chunk;
use eoj_protocol::delta::{PieceSize, Signature};

use super::chunks::ChunkState;
use super::old_files::OldFiles;
use super::partials::Partials;
use super::plan::JobPlan;
use super::progress::Progress;

/// One worker's part of an old file.
pub struct Segment {
    entry: usize,
    bytes: Range<u64>,
    piece_size: PieceSize,
}

impl Segment {
    /// Call it once the old files have been compared with the manifest.
    pub fn all_of(partials: &Partials) -> Vec<Self> {
        let (plan, progress) = (partials.plan(), partials.progress());
        let ranges_of = |entry| unmatched(plan, &progress, entry).into_iter().map(move |range| (entry, range));
        let ranges: Vec<_> = (0..plan.targets.len()).flat_map(ranges_of).collect();
        let bytes_to_sign = ranges.iter().map(|(_, range)| range.end - range.start).sum();

        let mut segments = Vec::new();
        for (entry, range) in ranges {
            let piece_size = PieceSize::for_file(plan.offer.entries[entry].size(), bytes_to_sign);
            for start in range.clone().step_by(piece_size.segment() as usize) {
                segments.push(Self { entry, bytes: start..range.end.min(start + piece_size.segment()), piece_size });
            }
        }
        segments
    }

    /// What cannot be read has no signature, and is simply sent.
    pub fn sign(self, plan: &JobPlan) -> Vec<Signature> {
        let Ok(Some(file)) = OldFiles::new(plan).get(self.entry) else { return Vec::new() };
        let size = plan.targets[self.entry].basis_size().unwrap_or(0);
        let pieces = self.piece_size.cut(self.bytes, size, |offset, buffer| file.read(offset, buffer));
        Signature::all_of(self.entry as u32, self.piece_size, &pieces.unwrap_or_default()).collect()
    }
}

/// Nothing, if the entry lacks no chunk that it could have from there.
fn unmatched(plan: &JobPlan, progress: &Progress, entry: usize) -> Vec<Range<u64>> {
    let (target, chunks) = (&plan.targets[entry], || progress.layout.chunks(progress.chunks_of(entry)));
    let is_wanted = |chunk: Chunk| {
        progress.chunks.state(chunk.number) == ChunkState::Missing
            && target.may_be_in_old_file(chunk, plan.offer.chunk_size)
    };
    if !target.takes_delta() || !chunks().any(is_wanted) {
        return Vec::new();
    }
    // A short file that replaces a huge one is not worth reading all of that for.
    let end = target.basis_size().unwrap_or(0).min(plan.offer.entries[entry].size().saturating_mul(64));
    let (mut ranges, mut start) = (Vec::new(), 0);
    for chunk in chunks().filter(|chunk| progress.chunks.state(chunk.number) == ChunkState::Old) {
        ranges.push(start..chunk.extent.offset().min(end));
        start = chunk.extent.end();
    }
    ranges.push(start..end);
    ranges.retain(|range| !range.is_empty());
    ranges
}
