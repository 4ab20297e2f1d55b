//! Reads and hashes slices, on the workers.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use eoj_agent::Workers;
use eoj_disk::source::{FolderCache, SourceFile};
use eoj_disk::{Buffer, Buffers};
use eoj_protocol::chunk::is_all_zeros;
use eoj_protocol::delta::{CopyRun, DeltaSlice};
use eoj_protocol::types::Hash;
use eoj_protocol::wire::{Encoding, Slice};
use parking_lot::Mutex;

use super::compress::Compressor;
use super::delta::Search;
use super::plan::{Plan, Problem};
use super::schedule::{BatchPlan, SliceRef};
use crate::bottleneck::{Gauges, Wait};
use crate::session::Pressure;
use crate::source::{Source, unreadable};

const STREAM_IS_LOST: &str =
    "the receiver has lost a part that it had, and a stream cannot be read again; run the command again";

/// What the readers of one send, or of one route, share.
pub struct ReadPool {
    workers: Workers,
    buffers: Buffers,
    compressor: Compressor,
    gauges: Arc<Gauges>,
}

/// For one attempt at a job.
pub struct Reader {
    pool: Arc<ReadPool>,
    plan: Arc<Plan>,
    /// The large file being read. The kernel reads ahead only on a file that stays open.
    open: Mutex<Option<(usize, Arc<SourceFile>)>>,
    folders: Mutex<FolderCache>,
}

/// What came of a batch's slices.
#[derive(Default)]
pub struct Read {
    pub slices: Vec<(SliceRef, Slice)>,
    /// Bytes of the buffer that were filled.
    pub length: usize,
    pub problems: Vec<(usize, Problem)>,
}

impl ReadPool {
    pub fn new(workers: Workers, buffers: Buffers, compressor: Compressor, gauges: Arc<Gauges>) -> Self {
        Self { compressor, workers, buffers, gauges }
    }

    pub fn workers(&self) -> &Workers {
        &self.workers
    }
}

impl Reader {
    pub fn new(pool: Arc<ReadPool>, plan: Arc<Plan>) -> Self {
        Self { pool, plan, open: Mutex::default(), folders: Mutex::default() }
    }

    /// The work starts at once. With no `pressure`, the bytes are only hashed.
    pub fn read(
        self: &Arc<Self>,
        batch: BatchPlan,
        pressure: Option<Pressure>,
    ) -> impl Future<Output = (Read, Buffer)> + use<> {
        let reader = self.clone();
        self.pool.workers.run(move || {
            let mut buffer = reader.pool.buffers.take();
            (reader.fill(&mut buffer, batch, pressure), buffer)
        })
    }

    /// A source that cannot be read gives no runs, and the batch that comes next reports it.
    pub fn search(self: &Arc<Self>, search: Search) -> impl Future<Output = Vec<CopyRun>> + use<> {
        let reader = self.clone();
        self.pool.workers.run(move || {
            let _busy = reader.pool.gauges.wait(Wait::Hashing);
            let size = reader.plan.layout.size_of(search.entry);
            let pieces = reader.open_large(search.entry).and_then(|file| {
                search.index.piece_size().cut(search.bytes, size, |offset, buffer| file.read_exact_at(offset, buffer))
            });
            search.index.find(&pieces.unwrap_or_default())
        })
    }

    fn fill(&self, buffer: &mut [u8], batch: BatchPlan, pressure: Option<Pressure>) -> Read {
        let _busy = self.pool.gauges.wait(Wait::Hashing);
        let mut packer = pressure.and_then(|pressure| self.pool.compressor.packer(pressure));
        let mut pack = |bytes: &mut [u8]| {
            if is_all_zeros(bytes) {
                return (Encoding::Zeros, 0);
            }
            let packed = packer.as_mut().and_then(|packer| packer.pack(bytes));
            packed.map_or((Encoding::Raw, bytes.len()), |length| (Encoding::Zstd, length))
        };
        let mut read = Read::default();
        for (slice_ref, delta) in batch {
            let room = &mut buffer[read.length..];
            let encoded = match delta {
                None => {
                    let bytes = &mut room[..slice_ref.extent.size()];
                    self.read_slice(slice_ref, bytes).map(|()| (slice_ref.extent.hash(bytes), pack(bytes)))
                }
                Some(delta) => self.read_as_delta(slice_ref, &delta, room, &mut pack),
            };
            match encoded {
                Ok((hash, (encoding, length))) => {
                    let SliceRef { chunk, index, .. } = slice_ref;
                    read.slices
                        .push((slice_ref, Slice { chunk: chunk.number, index, hash, encoding, length: length as u32 }));
                    read.length += length;
                }
                Err(problem) => read.problems.push((slice_ref.chunk.entry, problem)),
            }
        }
        if let Some(packer) = packer {
            packer.finish();
        }
        read
    }

    /// Gives the slice's hash, and how it is encoded in how many bytes of `room`.
    fn read_as_delta(
        &self,
        slice_ref: SliceRef,
        delta: &DeltaSlice,
        room: &mut [u8],
        pack: impl FnOnce(&mut [u8]) -> (Encoding, usize),
    ) -> Result<(Hash, (Encoding, usize)), Problem> {
        let bytes = &mut self.pool.buffers.take()[..slice_ref.extent.size()];
        self.read_slice(slice_ref, bytes)?;
        let hash = slice_ref.extent.hash(bytes);
        let literals = delta.gather_literals(bytes);
        let (encoding, length) = pack(&mut bytes[..literals]);
        let header = delta.header(encoding);
        room[..header.len()].copy_from_slice(&header);
        room[header.len()..][..length].copy_from_slice(&bytes[..length]);
        Ok((hash, (Encoding::Delta, header.len() + length)))
    }

    fn read_slice(&self, slice_ref: SliceRef, bytes: &mut [u8]) -> Result<(), Problem> {
        if let Some(spool) = &self.plan.spool {
            return if spool.copy(slice_ref.chunk.number, slice_ref.extent.offset(), bytes) {
                Ok(())
            } else {
                Err(Problem::Unreadable(STREAM_IS_LOST.into()))
            };
        }
        let _waiting = self.pool.gauges.wait(Wait::Reading);
        let source = &self.plan.sources[slice_ref.chunk.entry];
        let entry = slice_ref.chunk.entry;
        let file = if slice_ref.extent.is_whole_file() { self.open(entry) } else { self.open_large(entry) };
        let file = file.map_err(|why| problem_of(source, &why))?;
        let read = file.read_exact_at(slice_ref.extent.offset(), bytes);
        // After the read, so that it vouches for these very bytes. If only the time of change has moved, the last look decides.
        if file.stat().is_ok_and(|stat| !source.version.looks_like(stat)) {
            return Err(Problem::Changed);
        }
        read.map_err(|why| problem_of(source, &why))
    }

    fn open(&self, entry: usize) -> io::Result<Arc<SourceFile>> {
        let source = &self.plan.sources[entry];
        let folder = self.folders.lock().folder_of(&source.at)?;
        source.open_in(&folder).map(Arc::new)
    }

    fn open_large(&self, entry: usize) -> io::Result<Arc<SourceFile>> {
        match &mut *self.open.lock() {
            Some((open, file)) if *open == entry => Ok(file.clone()),
            open => Ok(open.insert((entry, self.open(entry)?)).1.clone()),
        }
    }
}

pub fn problem_of(source: &Source, error: &io::Error) -> Problem {
    match error.kind() {
        // The owner may have just made it readable, or moved it.
        _ if !source.stat().is_ok_and(|stat| source.version == stat.into()) => Problem::Changed,
        ErrorKind::UnexpectedEof => {
            Problem::Unreadable("it does not hold what its size says, so it is no ordinary file".into())
        }
        _ => Problem::Unreadable(unreadable(error)),
    }
}
