//! A job's partials: the path that a batch takes into them, their checkpoints, and their last touches.
//!
//! All of it runs off the network threads. Locks are taken in the order `records`, `writable`, `open_files`, `progress`.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use eoj_disk::{Access, Attributes, Buffers, Context, Error, File, Subject, if_supported};
use eoj_ledger::CacheKey;
use eoj_protocol::chunk::ChunkSet;
use eoj_protocol::delta::DeltaSlice;
use eoj_protocol::signed::Outcome;
use eoj_protocol::types::{Hash, Invalid};
use eoj_protocol::wire::{Batch, Encoding, EntryKind, Offer, Refusal, RefusalCode, Slice};
use parking_lot::{Mutex, MutexGuard, RwLock, RwLockReadGuard};
use tokio::sync::Notify;

use super::chunks::ChunkState;
use super::links::{stage_hard_link, stage_link};
use super::old_files::OldFiles;
use super::open_files::OpenFiles;
use super::plan::{JobPlan, SyncPlan};
use super::progress::Progress;
use super::ready_job::ReadyJob;
use super::uploads::{JobUploads, OpenUploads};
use crate::error::Failure;
use crate::staging::ResumeRecord;

pub struct Partials {
    plan: Arc<JobPlan>,
    buffers: Buffers,
    /// The records of the large files, by entry. Holding this lock makes one checkpoint wait for another.
    records: Mutex<Vec<(usize, ResumeRecord)>>,
    /// Held for reading during every write. `false` once the job takes no more.
    writable: RwLock<bool>,
    open_files: OpenFiles,
    open_uploads: OpenUploads,
    progress: Mutex<Progress>,
    changed: Notify,
}

/// Whether there are more files than can stay open.
pub fn has_many_files(offer: &Offer) -> bool {
    offer.entries.iter().filter(|entry| entry.has_data()).nth(OpenFiles::CAPACITY).is_some()
}

/// The disk is given work in runs of this length. Shorter ones cost more in requests than they save in waiting.
const WRITE_BACK_STEP: u64 = 4 << 20;

impl Partials {
    pub(super) fn new(plan: JobPlan, progress: Progress, buffers: Buffers) -> Self {
        Self {
            plan: Arc::new(plan),
            buffers,
            records: Mutex::default(),
            writable: RwLock::new(true),
            open_files: OpenFiles::default(),
            open_uploads: OpenUploads::default(),
            progress: Mutex::new(progress),
            changed: Notify::new(),
        }
    }

    pub fn plan(&self) -> &JobPlan {
        &self.plan
    }

    pub fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock()
    }

    /// Ready when batches have given the state machine something to look at.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Set if the store is a bucket, which has these in place of files.
    pub(super) fn uploads(&self) -> Option<JobUploads<'_>> {
        let store = self.plan.staging.folder.uploads()?;
        Some(JobUploads { plan: &self.plan, store, open: &self.open_uploads, progress: &self.progress })
    }

    pub(super) fn buffers(&self) -> &Buffers {
        &self.buffers
    }

    /// Must be held during a write. `None` once the job takes no more.
    pub(super) fn write_access(&self) -> Option<RwLockReadGuard<'_, bool>> {
        Some(self.writable.read()).filter(|writable| **writable)
    }

    pub(super) fn keep_record(&self, entry: usize, record: ResumeRecord) {
        self.records.lock().push((entry, record));
    }

    /// Checks and writes a batch. The outcome shows in [`Progress`].
    pub fn store(&self, batch: &Batch) {
        let writable = self.writable.read();
        let store = || {
            if let Some(length) = batch.index.stream_length {
                self.progress.lock().end_stream(length)?;
            }
            let mut old_files = None;
            batch.slices().try_for_each(|(slice, sent)| self.store_slice(slice, sent, &mut old_files))
        };
        let result = if *writable { store() } else { Ok(()) };
        if self.progress.lock().end_batch(result) {
            self.changed.notify_one();
        }
    }

    /// `old_files` are opened for a batch's first delta.
    fn store_slice<'a>(
        &'a self,
        slice: &Slice,
        sent: &[u8],
        old_files: &mut Option<OldFiles<'a>>,
    ) -> Result<(), Failure> {
        let outside = || Invalid(format!("slice {} of chunk {} lies outside the job", slice.index, slice.chunk));
        let chunk = self.progress.lock().locate(slice.chunk)?.ok_or_else(outside)?;
        let extent = chunk.extent.slice(slice.index).ok_or_else(outside)?;
        if self.plan.is_stream() {
            self.plan.policy.check_size(&self.plan.offer.entries[0].path, extent.end()).map_err(Failure)?;
            self.plan.reservation.grow_ahead_to(extent.end())?;
        }
        let mut scratch = (slice.encoding != Encoding::Raw).then(|| self.buffers.take());
        let scratch = scratch.as_deref_mut().unwrap_or_default();
        let bytes = if slice.encoding == Encoding::Delta {
            let old_files = old_files.get_or_insert_with(|| OldFiles::new(&self.plan));
            self.rebuild(chunk.entry, sent, &mut scratch[..extent.size()], old_files)?
        } else {
            slice.encoding.decode(sent, extent.size(), scratch)?
        };
        if extent.hash(bytes) != slice.hash {
            // An old file that has changed is no fault of the link's. The chunk is asked for again with all that lacks.
            return if slice.encoding == Encoding::Delta {
                Ok(())
            } else {
                self.progress.lock().note_corrupt(chunk.number)
            };
        }
        if !self.progress.lock().begin_slice(chunk, slice.index) {
            return Ok(());
        }
        if let Some(uploads) = self.uploads() {
            return uploads.store_slice(chunk, slice.index, slice.hash, extent.offset(), bytes);
        }
        let is_plain = self.plan.targets[chunk.entry].exact.is_none();
        let finishes = extent.is_whole_file() && is_plain && has_many_files(&self.plan.offer);
        let file = self.write(chunk.entry, extent.offset(), bytes)?;
        if finishes {
            // Small files are many, so finish this one while it is open.
            self.finish_file(chunk.entry, &*file, extent.end())?;
        } else if extent.end() % WRITE_BACK_STEP == 0 {
            // Reaching back takes in slices that came late, and frees the pages that are on disk by now.
            let from = extent.end().saturating_sub(4 * WRITE_BACK_STEP);
            file.start_write_back(from, (extent.end() - from) as usize);
        }

        let mut progress = self.progress.lock();
        progress.finished[chunk.entry] = finishes;
        progress.end_slice(chunk, slice.index, slice.hash)
    }

    /// Whatever cannot be read from the old file shows in the slice's hash.
    fn rebuild<'a>(
        &self,
        entry: usize,
        sent: &[u8],
        slice: &'a mut [u8],
        old_files: &mut OldFiles,
    ) -> Result<&'a [u8], Failure> {
        if !self.plan.targets[entry].takes_delta() {
            return Err(Invalid::new("a delta came for a file that has no signature").into());
        }
        let old = old_files.get(entry)?;
        DeltaSlice::rebuild(sent, slice, &mut self.buffers.take(), |offset, run| {
            // The buffer may hold another partner's bytes.
            if old.as_ref().is_none_or(|old| old.read(offset, run).is_err()) {
                run.fill(0);
            }
        })?;
        Ok(slice)
    }

    pub fn write(&self, entry: usize, offset: u64, bytes: &[u8]) -> Result<Arc<dyn File>, Error> {
        let sparse = matches!(self.plan.offer.entries[entry].kind, EntryKind::File { size, stored } if stored < size);
        let file = self.open(entry)?;
        self.plan.targets[entry]
            .partial
            .write(&*file, offset, bytes, sparse)
            .context("write", || self.plan.path_of(entry))?;
        Ok(file)
    }

    pub fn open(&self, entry: usize) -> Result<Arc<dyn File>, Error> {
        let (target, staging) = (&self.plan.targets[entry], &self.plan.staging);
        let create = |name: &[u8]| {
            if target.site.passes_on_more {
                staging.create_as_in(name, &target.named.parent())
            } else {
                staging.folder.open_file(name, Access::Create)
            }
        };
        let open = || target.partial.open(&*staging.folder, create).context("stage", || self.plan.path_of(entry));
        if self.plan.sync == SyncPlan::WholeVolume {
            return open();
        }
        self.open_files.get(entry, open, |entry, file| self.sync(entry, file))
    }

    /// Gives a partial its final form and, if its [`SyncPlan`] says so, flushes it.
    fn finish_file(&self, entry: usize, file: &dyn File, length: u64) -> Result<(), Error> {
        let target = &self.plan.targets[entry];
        let examine = || {
            // A write that a share still holds back would move the time that is about to be set.
            if !self.plan.staging.info.is_posix {
                file.drain()?;
            }
            match file.stat()? {
                stat if stat.size < target.partial.written_to() => {
                    Err(io::Error::other("its volume has lost part of it"))
                }
                stat => Ok(stat),
            }
        };
        let stat = examine().inspect_err(|_| self.progress.lock().sync_failed = true);
        let stat = stat.context("write", || self.plan.path_of(entry))?;
        let finish = || {
            // A hole at the end leaves the file short. Setting a length that it has would cost a journal entry.
            if stat.size != length {
                file.set_length(length)?;
            }
            if let Some(exact) = &target.exact {
                return exact.give_to(Subject::File(file));
            }
            // An earlier attempt may have made it before its folder was setgid.
            if let Some(group) = target.site.group.filter(|&group| group != stat.group) {
                if_supported(file.set_attributes(Attributes { group: Some(group), ..Attributes::default() }))?;
            }
            file.set_attributes(self.plan.attributes(entry))
        };
        finish().context("finish", || self.plan.path_of(entry))?;
        if self.plan.sync == SyncPlan::EachFile {
            self.sync(entry, file)?;
            self.open_files.close(entry);
        }
        Ok(())
    }

    /// Returns the chunks that are durable now and were not before.
    pub fn checkpoint(&self) -> Result<ChunkSet, Error> {
        let (mut durable, mut records) = (ChunkSet::default(), self.records.lock());
        if let Some(uploads) = self.uploads() {
            // A stream's sender is waiting for it.
            return uploads.checkpoint(self.plan.is_stream() || !*self.writable.read());
        }
        for (entry, record) in records.iter_mut() {
            let (entry, unflushed) = (*entry, ChunkState::Have { synced: false });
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
            self.extend_to(entry, &*file, end)?;
            self.sync(entry, &*file)?;
            record
                .append(&*self.plan.staging.folder, &fresh)
                .context("record the progress of", || self.plan.path_of(entry))?;

            let mut progress = self.progress.lock();
            for number in fresh.into_iter().map(|(within, _)| first + within) {
                if progress.chunks.state(number) == unflushed {
                    progress.chunks.set(number, ChunkState::Have { synced: true });
                    durable.insert(number);
                }
            }
        }
        Ok(durable)
    }

    /// Takes stale chunks out of the records, after which they may be overwritten.
    pub fn forget_stale(&self) -> Result<(), Error> {
        let mut records = self.records.lock();
        if let Some(uploads) = self.uploads() {
            let _no_writes = self.writable.write();
            return uploads.forget_stale();
        }
        for (entry, record) in records.iter_mut() {
            let progress = self.progress.lock();
            if progress.chunks_of(*entry).any(|number| progress.chunks.state(number) == ChunkState::Stale) {
                let kept = self.recordable(&progress, *entry, ChunkState::Have { synced: true });
                drop(progress);
                record
                    .replace(&*self.plan.staging.folder, &kept)
                    .context("record the progress of", || self.plan.path_of(*entry))?;
            }
        }
        let progress = &mut *self.progress.lock();
        for chunk in progress.layout.chunks(0..progress.chunks.count()) {
            if progress.chunks.state(chunk.number) == ChunkState::Stale {
                let in_old = self.plan.targets[chunk.entry].may_be_in_old_file(chunk, self.plan.offer.chunk_size);
                progress.chunks.set(chunk.number, if in_old { ChunkState::InOldFile } else { ChunkState::Missing });
            }
        }
        Ok(())
    }

    /// Every flush of a partial goes through here, because a second one can succeed after the first has lost the data.
    fn sync(&self, entry: usize, file: &dyn File) -> Result<(), Error> {
        file.sync()
            .inspect_err(|_| self.progress.lock().sync_failed = true)
            .context("flush", || self.plan.path_of(entry))
    }

    /// An entry's chunks in that state, numbered within the entry.
    fn recordable(&self, progress: &Progress, entry: usize, state: ChunkState) -> Vec<(u32, Hash)> {
        let mut numbers = progress.chunks_of(entry);
        if self.plan.is_stream() && !progress.layout.is_open_ended() {
            // The next attempt starts without the stream's length, and could not place its last chunk.
            numbers.end = numbers.end.saturating_sub(1);
        }
        let hashes = progress.chunks.hashes(numbers.clone());
        let all = (0..).zip(hashes.iter().copied()).zip(numbers);
        all.filter(|(_, number)| progress.chunks.state(*number) == state).map(|(item, _)| item).collect()
    }

    /// A recorded chunk must lie within the file, even if it is a hole at the end.
    fn extend_to(&self, entry: usize, file: &dyn File, length: u64) -> Result<(), Error> {
        let is_short = || file.stat().map(|stat| stat.size < length).context("examine", || self.plan.path_of(entry));
        if is_short()? {
            // A write further on, between the look and the change, would be cut off.
            let _no_writes = self.writable.write();
            if is_short()? {
                file.set_length(length).context("write", || self.plan.path_of(entry))?;
            }
        }
        Ok(())
    }

    /// Gives each partial its final form and, if its [`SyncPlan`] says so, flushes it.
    pub fn finish(&self) -> Result<ReadyJob, Failure> {
        // Waits for a checkpoint that is under way, whose failure would be ours.
        let mut records = self.records.lock();
        *self.writable.write() = false;
        let (mut outcomes, finished, layout) = {
            let progress = self.progress.lock();
            let is_verified =
                progress.chunks.is_complete() && progress.chunks.listed() == progress.layout.chunk_count();
            if !is_verified || progress.sync_failed || progress.failure().is_some() {
                let unknown =
                    || Failure(Refusal::retryable(RefusalCode::STORAGE, "the job's data could not be flushed"));
                return Err(progress.failure().cloned().unwrap_or_else(unknown));
            }
            (progress.outcomes.clone(), progress.finished.clone(), progress.layout.clone())
        };

        if let Some(uploads) = self.uploads() {
            uploads.finish(&outcomes)?;
            return Ok(ReadyJob::new(self.plan.clone(), outcomes, Vec::new(), HashMap::new()));
        }

        let staging = &*self.plan.staging.folder;
        for (index, (entry, target)) in self.plan.offer.entries.iter().zip(&self.plan.targets).enumerate() {
            let (partial, path) = (&target.partial, || self.plan.path_of(index));
            // Before it can be removed, which some volumes refuse for an open file.
            if outcomes[index].is_some() {
                self.open_files.close(index);
            }
            let made = match &entry.kind {
                _ if finished[index] && outcomes[index].is_none() => Ok(()),
                // What a withdrawn entry left may serve its next version.
                _ if outcomes[index] == Some(Outcome::Unchanged) && partial.exists() => {
                    partial.name.remove(staging).context("tidy", path)
                }
                _ if outcomes[index].is_some() => Ok(()),
                EntryKind::Folder | EntryKind::Deletion { .. } => Ok(()),
                EntryKind::Link(link) => stage_link(&self.plan, index, link),
                EntryKind::HardLink { .. } => stage_hard_link(&self.plan, index),
                EntryKind::File { .. } | EntryKind::Stream => {
                    self.finish_file(index, &*self.open(index)?, layout.size_of(index))
                }
            };
            match made {
                // An owner or attribute that the volume will not take is the fault of one entry.
                Err(error) if error.is_permanent() && target.exact.is_some() && !self.progress.lock().sync_failed => {
                    self.open_files.close(index);
                    partial.name.remove(staging).context("tidy", path)?;
                    outcomes[index] = Some(Outcome::Refused(Failure::from(error).0));
                }
                made => made?,
            }
        }
        records.clear();
        Ok(ReadyJob::new(self.plan.clone(), outcomes, self.open_files.take_all(), self.hashes_to_cache()))
    }

    fn hashes_to_cache(&self) -> HashMap<usize, Vec<Hash>> {
        let progress = self.progress.lock();
        let large =
            (0..self.plan.targets.len()).filter(|&entry| progress.layout.size_of(entry) >= CacheKey::SMALLEST_FILE);
        large.map(|entry| (entry, progress.chunks.hashes(progress.chunks_of(entry)).into())).collect()
    }

    /// Takes no more data. With `keep`, what is held is recorded for the next attempt; otherwise it is removed.
    pub fn set_aside(&self, keep: bool) -> Result<(), Failure> {
        *self.writable.write() = false;
        if keep {
            return Ok(self.checkpoint().map(drop)?);
        }
        if self.uploads().is_some() {
            // One that is still being begun could not be aborted.
            _ = self.checkpoint();
        }
        self.records.lock().clear();
        for (index, target) in self.plan.targets.iter().enumerate() {
            self.open_files.close(index);
            target
                .partial
                .name
                .remove(&*self.plan.staging.folder)
                .context("remove the partial of", || self.plan.path_of(index))?;
        }
        Ok(())
    }
}
