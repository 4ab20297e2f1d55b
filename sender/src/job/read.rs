//! Reads and hashes slices, on the workers.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use eoj_agent::Workers;
use eoj_disk::source::{FolderCache, SourceFile};
use eoj_disk::{Buffer, Buffers};
use eoj_protocol::chunk::is_all_zeros;
use eoj_protocol::wire::{Encoding, Slice};
use parking_lot::Mutex;

use super::compress::Compressor;
use super::plan::{Plan, Problem};
use super::schedule::SliceRef;
use crate::Compress;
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
    pub fn new(workers: Workers, buffers: Buffers, compress: Compress, gauges: Arc<Gauges>) -> Self {
        Self { compressor: Compressor::new(compress, workers.count()), workers, buffers, gauges }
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
        slice_refs: Vec<SliceRef>,
        pressure: Option<Pressure>,
    ) -> impl Future<Output = (Read, Buffer)> + use<> {
        let reader = self.clone();
        self.pool.workers.run(move || {
            let mut buffer = reader.pool.buffers.take();
            (reader.fill(&mut buffer, slice_refs, pressure), buffer)
        })
    }

    fn fill(&self, buffer: &mut [u8], slice_refs: Vec<SliceRef>, pressure: Option<Pressure>) -> Read {
        let _busy = self.pool.gauges.wait(Wait::Hashing);
        let packer = pressure.and_then(|pressure| self.pool.compressor.packer(pressure));
        let mut packer = packer.map(|packer| (packer, self.pool.buffers.take()));
        let mut read = Read::default();
        for slice_ref in slice_refs {
            let bytes = &mut buffer[read.length..][..slice_ref.extent.size()];
            if let Err(problem) = self.read_slice(slice_ref, bytes) {
                read.problems.push((slice_ref.chunk.entry, problem));
                continue;
            }
            let hash = slice_ref.extent.hash(bytes);
            let (encoding, length) = if is_all_zeros(bytes) {
                (Encoding::Zeros, 0)
            } else {
                let packed = packer.as_mut().and_then(|(packer, scratch)| packer.pack(bytes, scratch));
                packed.map_or((Encoding::Raw, bytes.len()), |length| (Encoding::Zstd, length))
            };
            read.slices.push((
                slice_ref,
                Slice { chunk: slice_ref.chunk.number, index: slice_ref.index, hash, encoding, length: length as u32 },
            ));
            read.length += length;
        }
        if let Some((packer, _)) = packer {
            packer.finish();
        }
        read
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
        let file = self.open(slice_ref, source).map_err(|why| problem_of(source, &why))?;
        let read = file.read_exact_at(slice_ref.extent.offset(), bytes);
        // After the read, so that it vouches for these very bytes. If only the time of change has moved, the last look decides.
        if file.stat().is_ok_and(|stat| !source.version.looks_like(stat)) {
            return Err(Problem::Changed);
        }
        read.map_err(|why| problem_of(source, &why))
    }

    fn open(&self, slice_ref: SliceRef, source: &Source) -> io::Result<Arc<SourceFile>> {
        let open_anew = || {
            let folder = self.folders.lock().folder_of(&source.at)?;
            source.open_in(&folder).map(Arc::new)
        };
        if slice_ref.extent.is_whole_file() {
            return open_anew();
        }
        match &mut *self.open.lock() {
            Some((entry, file)) if *entry == slice_ref.chunk.entry => Ok(file.clone()),
            open => Ok(open.insert((slice_ref.chunk.entry, open_anew()?)).1.clone()),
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
