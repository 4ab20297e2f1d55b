//! Makes work last: note what is held, flush the data, and only then record it.

use eoj_disk::{Context, Error, File};
use eoj_protocol::chunk::ChunkSet;
use eoj_protocol::types::Hash;

use super::assembly::{Assembly, Progress};
use super::chunks::State;

impl Assembly {
    /// Returns the chunks that are durable now and were not before.
    pub fn checkpoint(&self) -> Result<ChunkSet, Error> {
        let mut durable = ChunkSet::default();
        for (entry, record) in self.records.lock().iter_mut() {
            let (entry, unflushed) = (*entry, State::Held { synced: false });
            let (first, fresh, end) = {
                let progress = self.progress.lock();
                let fresh =
                    if progress.sync_failed { Vec::new() } else { self.recordable(&progress, entry, unflushed) };
                let first = progress.chunks_of(entry).start;
                let last = fresh.last().and_then(|&(within, _)| progress.layout.chunk(first + within));
                let Some(last) = last else { continue };
                (first, fresh, last.extent.end())
            };
            let file = self.open(entry)?;
            self.reach(entry, &*file, end)?;
            self.sync(entry, &*file)?;
            record.append(&*self.staging.folder, &fresh).context("record the progress of", || self.path_of(entry))?;

            let mut progress = self.progress.lock();
            for number in fresh.into_iter().map(|(within, _)| first + within) {
                if progress.chunks.state(number) == unflushed {
                    progress.chunks.set(number, State::Held { synced: true });
                    durable.insert(number);
                }
            }
        }
        Ok(durable)
    }

    /// Takes stale chunks out of the records, after which they may be overwritten.
    pub fn forget_stale(&self) -> Result<(), Error> {
        let mut records = self.records.lock();
        for (entry, record) in records.iter_mut() {
            let progress = self.progress.lock();
            if progress.chunks_of(*entry).any(|number| progress.chunks.state(number) == State::Stale) {
                let kept = self.recordable(&progress, *entry, State::Held { synced: true });
                drop(progress);
                record
                    .replace(&*self.staging.folder, &kept)
                    .context("record the progress of", || self.path_of(*entry))?;
            }
        }
        let progress = &mut *self.progress.lock();
        for chunk in progress.layout.chunks(0..progress.chunks.count()) {
            if progress.chunks.state(chunk.number) == State::Stale {
                let in_old = chunk.extent.end() <= self.targets[chunk.entry].old_size().unwrap_or(0);
                progress.chunks.set(chunk.number, if in_old { State::InOldFile } else { State::Missing });
            }
        }
        Ok(())
    }

    /// Every flush of a partial goes through here, because a second one can succeed after the first has lost the data.
    pub fn sync(&self, entry: usize, file: &dyn File) -> Result<(), Error> {
        file.sync().inspect_err(|_| self.progress.lock().sync_failed = true).context("flush", || self.path_of(entry))
    }

    /// An entry's chunks in that state, numbered within the entry.
    fn recordable(&self, progress: &Progress, entry: usize, state: State) -> Vec<(u32, Hash)> {
        let mut numbers = progress.chunks_of(entry);
        if self.is_stream() && !progress.layout.is_open_ended() {
            // The next attempt starts without the stream's length, and could not place its last chunk.
            numbers.end = numbers.end.saturating_sub(1);
        }
        let hashes = progress.chunks.hashes(numbers.clone());
        let all = (0..).zip(hashes.iter().copied()).zip(numbers);
        all.filter(|(_, number)| progress.chunks.state(*number) == state).map(|(item, _)| item).collect()
    }

    /// A recorded chunk must lie within the file, even if it is a hole at the end.
    fn reach(&self, entry: usize, file: &dyn File, length: u64) -> Result<(), Error> {
        let is_short = || file.stat().map(|stat| stat.size < length).context("examine", || self.path_of(entry));
        if is_short()? {
            // A write further on, between the look and the change, would be cut off.
            let _no_writes = self.writable.write();
            if is_short()? {
                file.set_length(length).context("write", || self.path_of(entry))?;
            }
        }
        Ok(())
    }
}
