//! Finds the chunks that are here before any data is sent: in what an earlier attempt left, or in the old file.

use eoj_disk::{Context, Stat};
use eoj_protocol::limits::MIB;
use eoj_protocol::wire::EntryKind;

use super::assembly::Assembly;
use super::chunks::State;
use crate::error::Failure;
use crate::staging::ResumeRecord;

/// A smaller file is hashed again after an interruption sooner than a record for it is kept.
const RECORDED_FROM: u64 = 16 * MIB;

impl Assembly {
    pub fn may_have_record(&self, entry: usize) -> bool {
        self.is_stream() || self.offer.entries[entry].size() >= RECORDED_FROM
    }

    /// Notes which of an entry's chunks may be here already, and returns the room that the rest need.
    pub fn take_stock(&mut self, index: usize) -> Result<u64, Failure> {
        let (size, stored) = match self.offer.entries[index].kind {
            EntryKind::File { size, stored } => (size, stored.min(size)),
            EntryKind::Stream => (u64::MAX, 0),
            EntryKind::Folder | EntryKind::Link(_) => return Ok(0),
        };
        let mut record =
            ResumeRecord::new(self.targets[index].partial.name, self.offer.chunk_size, size, self.shared.root.run);
        let left = self.adopt(index, size, &mut record)?;
        if self.may_have_record(index) {
            self.records.get_mut().push((index, record));
        }

        let old_size = self.targets[index].old_size();
        // A stream cannot be asked again for a chunk that was claimed wrongly.
        let in_partial = left.filter(|_| !self.is_stream()).map_or(0, |left| left.size);
        let progress = &mut *self.progress.lock();
        for chunk in progress.layout.chunks(progress.chunks_of(index)) {
            match progress.chunks.state(chunk.number) {
                State::Missing if chunk.extent.end() <= in_partial => {
                    progress.chunks.set(chunk.number, State::InPartial { synced: false })
                }
                State::Missing if chunk.extent.end() <= old_size.unwrap_or(0) => {
                    progress.chunks.set(chunk.number, State::InOldFile)
                }
                _ => {}
            }
        }
        // If the old file proves to be the same, nothing is written.
        Ok(if old_size == Some(size) { 0 } else { stored.saturating_sub(left.map_or(0, |left| left.stored)) })
    }

    /// Takes over the partial that an earlier attempt left, with what its record says.
    fn adopt(&self, index: usize, size: u64, record: &mut ResumeRecord) -> Result<Option<Stat>, Failure> {
        let (staging, path) = (&*self.staging.folder, || self.path_of(index));
        let left = self.targets[index].partial.adopt(staging).context("resume", path)?;
        if left.is_none() && !self.may_have_record(index) {
            return Ok(None);
        }
        let length = left.map_or(0, |left| left.size);
        if length > size {
            self.open(index)?.set_length(size).context("resume", path)?;
        }
        // A short partial may be a small file's, made beside a record that had lost its own.
        if length == 0 || (length.min(size) < RECORDED_FROM && !self.is_stream()) {
            return Ok(record.remove(staging).context("resume", path).map(|()| left)?);
        }

        let progress = &mut *self.progress.lock();
        let (numbers, whole_chunks) = (progress.layout.chunks_of(index), length / self.offer.chunk_size.bytes());
        if self.is_stream() {
            self.make_room(progress, whole_chunks.min(numbers.end.into()) as u32)?;
        }
        let mut is_sound = true;
        let loaded = record.load(staging, |within, hash, is_ours| {
            let chunk = progress.layout.chunk(numbers.start.saturating_add(within));
            match chunk.filter(|chunk| chunk.entry == index && chunk.extent.end() <= length) {
                Some(chunk) if is_ours => _ = progress.chunks.found(chunk.number, State::Held { synced: true }, hash),
                Some(chunk) => progress.chunks.set(chunk.number, State::InPartial { synced: true }),
                None => is_sound = false,
            }
        });
        loaded.context("resume", path)?;
        if !is_sound {
            // Someone has cut the partial short, so the record describes another file.
            record.remove(staging).context("resume", path)?;
            progress.chunks_of(index).for_each(|number| progress.chunks.set(number, State::Missing));
        }
        Ok(left)
    }
}
