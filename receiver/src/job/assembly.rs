//! A job's partials, and the path that a batch takes into them. All of it runs off the network threads.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use eoj_disk::names::before_suffix;
use eoj_disk::{Access, Attributes, Capabilities, Context, Error, File, if_supported};
use eoj_protocol::chunk::{Chunk, ChunkSet, Layout};
use eoj_protocol::signed::Outcome;
use eoj_protocol::types::Invalid;
use eoj_protocol::wire::{Batch, Encoding, EntryKind, Offer, Refusal, RefusalCode, Slice};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::budget::Grant;
use super::chunks::Chunks;
use super::open_files::OpenFiles;
use super::target::Target;
use crate::error::Failure;
use crate::policy::{JobPolicy, Reservation};
use crate::shared::{Sender, Shared};
use crate::spelling::Spellings;
use crate::staging::{PartialLock, ResumeRecord, Staging};

/// Whoever works on a job holds one of these. The job's claim and memory go with the last, so a
/// write that is still under way can never land in another job's partial.
pub struct Assembly {
    pub shared: Arc<Shared>,
    pub sender: Sender,
    pub offer: Offer,
    pub terms: JobPolicy,
    pub reservation: Reservation,
    pub staging: Staging,
    pub capabilities: Capabilities,
    /// One for each entry.
    pub targets: Vec<Target>,
    /// Whether there are more files than can stay open.
    pub has_many_files: bool,
    /// Whether one flush of the volume stands in for a flush of each file. Then none stays open.
    pub sync_whole_volume: bool,
    pub open_files: OpenFiles,
    /// The job has memory for no larger one.
    pub largest_message: usize,
    pub progress: Mutex<Progress>,
    /// The records of the large files, by entry. Holding this lock makes one checkpoint wait for another.
    pub records: Mutex<Vec<(usize, ResumeRecord)>>,
    /// Held for reading during every write. `false` once the job takes no more.
    pub writable: RwLock<bool>,
    /// Signalled when the job's task has something to look at.
    pub changed: Notify,
    pub _claim: PartialLock,
}

pub struct Progress {
    pub layout: Layout,
    pub chunks: Chunks,
    /// For each entry, its outcome if that is settled without publishing anything.
    pub outcomes: Vec<Option<Outcome>>,
    /// For each entry, whether its partial has its final length and attributes, and any flush of its own.
    pub finished: Vec<bool>,
    pub batches: u64,
    pub bytes: u64,
    pub corrupt: ChunkSet,
    pub corrupt_in_a_row: u32,
    pub failure: Option<Failure>,
    /// A flush failed, so what has been written since the last good one may never reach the disk.
    pub sync_failed: bool,
    pub grants: Vec<Grant>,
}

/// A stream's list of chunks grows by this many at a time.
pub const STREAM_STEP: u32 = 2048;
/// The disk is given work in runs of this length. Shorter ones cost more in requests than they save in waiting.
const WRITE_BACK_STEP: u64 = 4 << 20;

impl Assembly {
    /// Checks and writes a batch. The outcome shows in [`Progress`].
    pub fn store(&self, batch: &Batch) {
        let bytes: usize = batch.slices().map(|(_, sent)| sent.len()).sum();
        self.shared.state.live.count(&self.sender.name, |totals| totals.bytes += bytes as u64);
        let writable = self.writable.read();
        let store = || {
            if let Some(length) = batch.index.stream_length {
                self.end_stream(&mut self.progress.lock(), length)?;
            }
            batch.slices().try_for_each(|(slice, sent)| self.store_slice(slice, sent))
        };
        let result = if *writable { store() } else { Ok(()) };
        let mut progress = self.progress.lock();
        progress.batches += 1;
        if let Err(failure) = result {
            progress.failure.get_or_insert(failure);
        }
        // Before the manifest, a good batch is no news.
        if progress.chunks.listed() > 0 || progress.failure.is_some() || !progress.corrupt.is_empty() {
            self.changed.notify_one();
        }
    }

    fn store_slice(&self, slice: &Slice, sent: &[u8]) -> Result<(), Failure> {
        let outside = || Invalid(format!("slice {} of chunk {} lies outside the job", slice.index, slice.chunk));
        let chunk = self.locate(slice.chunk)?.ok_or_else(outside)?;
        let extent = chunk.extent.slice(slice.index).ok_or_else(outside)?;
        if self.is_stream() {
            self.terms.check_size(&self.offer.entries[0].path, extent.end()).map_err(Failure)?;
            self.reservation.grow_to(extent.end())?;
        }
        let mut scratch = (slice.encoding != Encoding::Raw).then(|| self.shared.buffers.take());
        let bytes = slice.encoding.decode(sent, extent.size(), scratch.as_deref_mut().unwrap_or_default())?;
        if extent.hash(bytes) != slice.hash {
            return self.progress.lock().note_corrupt(chunk.number);
        }

        if !self.progress.lock().begin_slice(chunk, slice.index) {
            return Ok(());
        }
        let finishes = extent.is_whole_file() && self.has_many_files;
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
        progress.bytes += extent.size() as u64;
        progress.finished[chunk.entry] = finishes;
        match progress.chunks.end_slice(chunk, slice.index, slice.hash) {
            Some(true) => progress.corrupt_in_a_row = 0,
            Some(false) => progress.note_corrupt(chunk.number)?,
            None => {}
        }
        Ok(())
    }

    fn locate(&self, number: u32) -> Result<Option<Chunk>, Failure> {
        let mut progress = self.progress.lock();
        let chunk = progress.layout.chunk(number);
        if chunk.is_some() {
            self.make_room(&mut progress, number + 1)?;
        }
        Ok(chunk)
    }

    /// Lets a stream's list reach `count` chunks. A file's always has room.
    pub fn make_room(&self, progress: &mut Progress, count: u32) -> Result<(), Failure> {
        if count <= progress.chunks.count() {
            return Ok(());
        }
        while count > progress.grants.len() as u32 * STREAM_STEP {
            let why = "the receiver has no memory for so long a stream just now; a larger --memory there would help";
            let grant = self.shared.long_streams.try_take(u64::from(STREAM_STEP) * Chunks::BYTES_EACH);
            progress.grants.push(grant.ok_or_else(|| Failure(Refusal::retryable(RefusalCode::INTERRUPTED, why)))?);
        }
        progress.chunks.resize(count);
        Ok(())
    }

    /// Fixes a stream's length, or checks that it is the one already fixed.
    pub fn end_stream(&self, progress: &mut Progress, length: u64) -> Result<(), Failure> {
        if !progress.layout.is_open_ended() {
            let agrees = self.is_stream() && progress.layout.size_of(0) == length;
            return if agrees { Ok(()) } else { Err(Invalid::new("a stream's length has changed").into()) };
        }
        let layout = Layout::new(self.offer.chunk_size, vec![length])?;
        // Whatever came of the last chunk or past it was hashed as a full chunk in the middle.
        let last = layout.chunk_count().saturating_sub(1);
        if (last..progress.chunks.count()).any(|number| progress.chunks.is_begun(number)) {
            return Err(Invalid::new("a stream has chunks past its length").into());
        }
        if progress.chunks.listed() > layout.chunk_count() {
            return Err(Invalid::new("a stream has hashes past its length").into());
        }
        self.make_room(progress, layout.chunk_count())?;
        progress.chunks.resize(layout.chunk_count());
        progress.layout = layout;
        Ok(())
    }

    pub fn is_stream(&self) -> bool {
        self.offer.entries.first().is_some_and(|entry| entry.kind == EntryKind::Stream)
    }

    pub fn write(&self, entry: usize, offset: u64, bytes: &[u8]) -> Result<Arc<dyn File>, Error> {
        let sparse = matches!(self.offer.entries[entry].kind, EntryKind::File { size, stored } if stored < size);
        let file = self.open(entry)?;
        self.targets[entry].partial.write(&*file, offset, bytes, sparse).context("write", || self.path_of(entry))?;
        Ok(file)
    }

    pub fn open(&self, entry: usize) -> Result<Arc<dyn File>, Error> {
        let (target, staging) = (&self.targets[entry], &self.staging);
        let create = |name: &[u8]| {
            if target.site.passes_on_more {
                staging.create_as_in(name, &target.named.parent())
            } else {
                staging.folder.open_file(name, Access::Create)
            }
        };
        let open = || target.partial.open(&*staging.folder, create).context("stage", || self.path_of(entry));
        if self.sync_whole_volume {
            return open();
        }
        self.open_files.get(entry, open, |entry, file| self.sync(entry, file))
    }

    /// Gives a partial its final form and, unless the whole volume will be flushed, flushes it.
    pub fn finish_file(&self, entry: usize, file: &dyn File, length: u64) -> Result<(), Error> {
        let target = &self.targets[entry];
        let examine = || {
            // A write that a share still holds back would move the time that is about to be set.
            if !self.staging.info.is_posix {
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
        let stat = stat.context("write", || self.path_of(entry))?;
        let finish = || {
            // A hole at the end leaves the file short. Setting a length that it has would cost a journal entry.
            if stat.size != length {
                file.set_length(length)?;
            }
            // An earlier attempt may have made it before its folder was setgid.
            if let Some(group) = target.site.group.filter(|&group| group != stat.group) {
                if_supported(file.set_attributes(Attributes { group: Some(group), ..Attributes::default() }))?;
            }
            file.set_attributes(self.attributes(entry))
        };
        finish().context("finish", || self.path_of(entry))?;
        if !self.sync_whole_volume {
            self.sync(entry, file)?;
            self.open_files.close(entry);
        }
        Ok(())
    }

    pub fn attributes(&self, index: usize) -> Attributes {
        let (entry, policy) = (&self.offer.entries[index], &self.terms.rule.policy);
        let offered = entry.mode & self.targets[index].site.mode_limit.unwrap_or(0o777);
        let mode = match entry.kind {
            EntryKind::Link(_) => None,
            // We must be able to open a folder to flush it.
            EntryKind::Folder => policy.folder_mode.or(Some(offered | 0o500)),
            EntryKind::File { .. } | EntryKind::Stream => policy.file_mode.or(Some(offered)),
        };
        self.capabilities.restrict(Attributes { mode, modified: Some(entry.modified), group: self.terms.rule.group })
    }

    /// The entries that are still to be published, in the sets that get one suffix if they are renamed.
    ///
    /// The files of a tree go by folder and stem. All that were named, or must arrive together, are one set.
    pub fn sets(&self) -> Vec<Vec<usize>> {
        #[derive(PartialEq, Eq, Hash)]
        enum Key<'a> {
            Named,
            Stem(&'a [u8]),
            Alone(usize),
        }
        let progress = self.progress.lock();
        let (mut sets, mut places) = (Vec::<Vec<usize>>::new(), HashMap::new());
        for (index, (entry, target)) in self.offer.entries.iter().zip(&self.targets).enumerate() {
            let (path, name) = (target.named.as_bytes(), target.named.name());
            let key = match entry.kind {
                EntryKind::Folder => continue,
                _ if progress.outcomes[index].is_some() => continue,
                _ if target.is_duplicate => Key::Alone(index),
                _ if !self.is_in_tree(index) => Key::Named,
                EntryKind::Link(_) => Key::Alone(index),
                _ => Key::Stem(&path[..path.len() - name.len() + before_suffix(name).len()]),
            };
            let place = *places.entry(key).or_insert(sets.len());
            sets.resize_with(sets.len().max(place + 1), Vec::new);
            sets[place].push(index);
        }
        sets
    }

    pub fn spellings(&self) -> Spellings {
        Spellings::new(&self.staging.tree, &self.terms.landing.rest)
    }

    pub fn is_in_tree(&self, entry: usize) -> bool {
        self.offer.entries[entry].is_in_tree && !self.offer.all_or_none
    }

    /// The final path, which means more to a reader than the partial's name.
    pub fn path_of(&self, entry: usize) -> PathBuf {
        self.staging.tree.full_path(&self.targets[entry].path())
    }
}

impl Progress {
    fn begin_slice(&mut self, chunk: Chunk, index: u8) -> bool {
        // A stream's end may have been fixed while this slice was being hashed.
        self.layout.chunk(chunk.number) == Some(chunk) && self.chunks.begin_slice(chunk, index)
    }

    fn note_corrupt(&mut self, chunk: u32) -> Result<(), Failure> {
        const MOST_IN_A_ROW: u32 = 1024;
        self.corrupt.insert(chunk);
        self.corrupt_in_a_row += 1;
        if self.corrupt_in_a_row > MOST_IN_A_ROW {
            return Err(Failure(Refusal::permanent(RefusalCode::INCOMPLETE, "chunks keep failing their hash")));
        }
        Ok(())
    }

    /// Settles an entry, which then needs no data.
    pub fn decide(&mut self, entry: usize, outcome: Outcome) {
        self.outcomes[entry] = Some(outcome);
        self.chunks_of(entry).for_each(|number| self.chunks.set(number, super::chunks::State::Unwanted));
    }

    /// For a stream, the chunks so far.
    pub fn chunks_of(&self, entry: usize) -> std::ops::Range<u32> {
        let all = self.layout.chunks_of(entry);
        all.start..all.end.min(self.chunks.count())
    }
}
