//! Holds a stream's chunks in memory until the receiver says that they are durable.
//!
//! A stream cannot be read twice. So a chunk is kept for as long as it might have to be sent again,
//! and when the spool is full the writer at the other end of the pipe waits.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::time::Duration;

use eoj_disk::PageAligned;
use eoj_protocol::chunk::ChunkSize;
use eoj_protocol::limits::MAX_JOB_CHUNKS;
use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use crate::Stream;

/// Dropping it ends the command, if that still runs.
pub struct Spool {
    stream: Stream,
    store: Arc<Store>,
}

/// How far the stream has been read.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct StreamProgress {
    pub chunks: u32,
    /// Its length, or why it must not be published. It comes together with the last chunk.
    pub end: Option<Result<u64, String>>,
}

struct Store {
    chunk_size: usize,
    capacity: usize,
    kept: Mutex<Kept>,
    has_room: Condvar,
    progress: watch::Sender<StreamProgress>,
}

#[derive(Default)]
struct Kept {
    chunks: BTreeMap<u32, Arc<PageAligned>>,
    spare: Vec<PageAligned>,
    child: Option<Child>,
    has_started: bool,
    is_dropped: bool,
}

impl Spool {
    /// `None` if `memory` does not hold two chunks.
    pub fn new(stream: Stream, chunk_size: ChunkSize, memory: u64) -> Option<Self> {
        let (chunk_size, capacity) = (chunk_size.bytes() as usize, (memory / chunk_size.bytes()) as usize);
        let store = Store {
            chunk_size,
            capacity,
            kept: Mutex::default(),
            has_room: Condvar::new(),
            progress: watch::Sender::default(),
        };
        (capacity >= 2).then(|| Self { stream, store: store.into() })
    }

    /// The first call starts the reading. It waits until then so that a command does not run for a job that is refused.
    pub fn watch(&self) -> watch::Receiver<StreamProgress> {
        let had_started = std::mem::replace(&mut self.store.kept.lock().has_started, true);
        if !had_started && let Err(why) = self.start() {
            self.store.progress.send_modify(|progress| progress.end = Some(Err(format!("cannot start it: {why}"))));
        }
        let mut progress = self.store.progress.subscribe();
        progress.mark_changed();
        progress
    }

    /// `false` if the chunk has been let go.
    pub fn copy(&self, number: u32, offset: u64, into: &mut [u8]) -> bool {
        let chunk = self.store.kept.lock().chunks.get(&number).cloned();
        let start = (offset % self.store.chunk_size as u64) as usize;
        chunk.is_some_and(|chunk| {
            chunk.get(start..start + into.len()).map(|bytes| into.copy_from_slice(bytes)).is_some()
        })
    }

    pub fn release(&self, durable: impl Fn(u32) -> bool) {
        let Kept { chunks, spare, .. } = &mut *self.store.kept.lock();
        spare.extend(
            chunks.extract_if(.., |&number, _| durable(number)).filter_map(|(_, chunk)| Arc::into_inner(chunk)),
        );
        self.store.has_room.notify_one();
    }

    /// Whether to ask for a checkpoint before the next is due.
    pub fn is_filling(&self) -> bool {
        self.store.kept.lock().chunks.len() * 3 >= self.store.capacity
    }

    pub fn is_full(&self) -> bool {
        self.store.kept.lock().chunks.len() >= self.store.capacity
    }

    fn start(&self) -> io::Result<()> {
        let input: Box<dyn Read + Send> = match &self.stream.command {
            None => Box::new(io::stdin()),
            Some(command) => {
                let mut child = eoj_disk::command::shell(command).stdout(Stdio::piped()).spawn()?;
                let output = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe);
                self.store.kept.lock().child = Some(child);
                Box::new(output?)
            }
        };
        let store = self.store.clone();
        let read = move || {
            let end = store.fill(BufReader::new(input));
            let chunks = end.as_ref().ok().map(|length| length.div_ceil(store.chunk_size as u64) as u32);
            store.progress.send_modify(|progress| {
                *progress = StreamProgress { chunks: chunks.unwrap_or(progress.chunks), end: Some(end) }
            });
        };
        // Not a worker: it may wait on the pipe for hours.
        std::thread::Builder::new().name("eoj-stream".into()).spawn(read).map(drop)
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        let mut kept = self.store.kept.lock();
        kept.is_dropped = true;
        if let Some(mut child) = kept.child.take() {
            _ = child.kill().and_then(|()| child.wait());
        }
        self.store.has_room.notify_one();
    }
}

impl Store {
    /// Returns the stream's length.
    fn fill(&self, mut input: impl BufRead) -> Result<u64, String> {
        let unreadable = |why: io::Error| format!("cannot read it: {why}");
        let mut length = 0;
        for number in 0..MAX_JOB_CHUNKS {
            let mut chunk = self.wait_for_room().ok_or("the send has ended")?;
            let filled = read_up_to(&mut input, &mut chunk).map_err(unreadable)?;
            // Only the last chunk is short, so those that are reused keep their size.
            chunk.truncate(filled);
            length += filled as u64;
            // A file's last chunk is hashed differently, so look ahead before letting this one go.
            let is_last = chunk.len() < self.chunk_size || input.fill_buf().map_err(unreadable)?.is_empty();
            self.kept.lock().chunks.insert(number, chunk.into());
            if is_last {
                return self.wait_for_success().map(|()| length);
            }
            self.progress.send_modify(|progress| progress.chunks = number + 1);
        }
        Err(format!("it is longer than {MAX_JOB_CHUNKS} chunks; use a larger --chunk-size"))
    }

    fn wait_for_room(&self) -> Option<PageAligned> {
        let mut kept = self.kept.lock();
        self.has_room.wait_while(&mut kept, |kept| kept.chunks.len() >= self.capacity && !kept.is_dropped);
        (!kept.is_dropped).then(|| kept.spare.pop().unwrap_or_else(|| PageAligned::zeroed(self.chunk_size)))
    }

    /// Polls, so that the lock is free for whoever would end the command.
    fn wait_for_success(&self) -> Result<(), String> {
        loop {
            let status = self.kept.lock().child.as_mut().map(Child::try_wait);
            match status {
                None => return Ok(()),
                Some(Ok(Some(status))) if status.success() => return Ok(()),
                Some(Ok(Some(status))) => {
                    return Err(format!("the command failed ({status}), so nothing was published"));
                }
                Some(Ok(None)) => std::thread::sleep(Duration::from_millis(5)),
                Some(Err(why)) => return Err(format!("cannot learn how the command ended: {why}")),
            }
        }
    }
}

/// Fills `buffer`, unless the input ends first.
fn read_up_to(input: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match input.read(&mut buffer[filled..]) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(why) if why.kind() == io::ErrorKind::Interrupted => {}
            Err(why) => return Err(why),
        }
    }
    Ok(filled)
}
