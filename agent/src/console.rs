//! The standard output and error of an agent, which a reader that has stopped reading must not stall.
//!
//! Writes go straight through until [`detach`]. From then on a thread for each stream makes them, and lines that
//! do not fit in its queue are dropped and counted.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Beside the largest write. A large job's results are one write, and more lines follow before the fastest reader can
/// have taken it.
const MOST_QUEUED: usize = 4 << 20;
/// A reader that takes nothing for this long has stopped.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// What a pipe takes in one piece.
const PIECE: usize = 4096;

static QUEUES: OnceLock<[Arc<Queue>; 2]> = OnceLock::new();

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Out,
    Error,
}

/// Gives the line that tells a stream's reader how many it has missed.
pub type GapNotice = Arc<dyn Fn(Stream, usize) -> String + Send + Sync>;

pub fn detach(notice: GapNotice) -> io::Result<()> {
    let out = Queue::start(Stream::Out, notice.clone())?;
    // One queue keeps the two in order where they go to one place.
    let error = if eoj_disk::system::has_joined_outputs() { out.clone() } else { Queue::start(Stream::Error, notice)? };
    _ = QUEUES.set([out, error]);
    Ok(())
}

pub fn is_detached() -> bool {
    QUEUES.get().is_some()
}

/// Waits until all is written, or the readers have stopped.
pub fn drain() {
    for queue in QUEUES.get().into_iter().flatten() {
        let mut state = queue.state.lock();
        // A notice of dropped lines has no bytes until its turn comes.
        while state.bytes > 0 || !state.items.is_empty() {
            if queue.written.wait_for(&mut state, LONGEST_WAIT).timed_out() {
                break;
            }
        }
    }
}

/// Each write is kept or dropped whole.
impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_whole(Cow::Borrowed(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream {
    /// As `write_all`, but bytes that are owned are queued with no copy.
    pub fn write_whole(self, bytes: Cow<[u8]>) -> io::Result<()> {
        match QUEUES.get() {
            Some(queues) => queues[self as usize].push(self, bytes),
            None => self.write_through(&bytes)?,
        }
        Ok(())
    }

    fn write_through(self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Out => {
                let mut out = io::stdout().lock();
                out.write_all(bytes).and_then(|()| out.flush())
            }
            Self::Error => io::stderr().write_all(bytes),
        }
    }
}

#[derive(Default)]
struct Queue {
    state: Mutex<State>,
    filled: Condvar,
    written: Condvar,
}

#[derive(Default)]
struct State {
    items: VecDeque<Item>,
    /// With those of the item that is being written.
    bytes: usize,
    /// Of those that have been kept.
    largest_write: usize,
}

enum Item {
    Bytes(Vec<u8>),
    Gap { stream: Stream, lines: usize },
}

impl Queue {
    fn start(to: Stream, notice: GapNotice) -> io::Result<Arc<Self>> {
        let queue = Arc::new(Self::default());
        let writing = queue.clone();
        std::thread::Builder::new().name("eoj-output".into()).spawn(move || writing.run(to, &*notice))?;
        Ok(queue)
    }

    fn push(&self, stream: Stream, bytes: Cow<[u8]>) {
        let mut state = self.state.lock();
        let largest_write = state.largest_write.max(bytes.len());
        let has_room = state.bytes + bytes.len() <= MOST_QUEUED + largest_write;
        if has_room {
            state.bytes += bytes.len();
            state.largest_write = largest_write;
        }
        let count_lines = || bytes.iter().filter(|&&byte| byte == b'\n').count();
        match state.items.back_mut() {
            Some(Item::Bytes(last)) if has_room && last.len() + bytes.len() <= PIECE => last.extend_from_slice(&bytes),
            _ if has_room => state.items.push_back(Item::Bytes(bytes.into_owned())),
            Some(Item::Gap { lines, .. }) => *lines += count_lines(),
            _ => state.items.push_back(Item::Gap { stream, lines: count_lines() }),
        }
        self.filled.notify_one();
    }

    /// An agent goes on when nobody reads its output, so this ignores errors.
    fn run(&self, to: Stream, notice: &dyn Fn(Stream, usize) -> String) {
        eoj_disk::system::wake_without_preempting();
        loop {
            let mut state = self.state.lock();
            self.filled.wait_while(&mut state, |state| state.items.is_empty());
            let bytes = match state.items.pop_front() {
                Some(Item::Bytes(bytes)) => bytes,
                Some(Item::Gap { stream, lines }) => {
                    let line = notice(stream, lines) + "\n";
                    state.bytes += line.len();
                    line.into()
                }
                None => continue,
            };
            drop(state);
            // Hooks write to the same pipe, and must not get into the middle of a line.
            let is_too_long = bytes.len() > PIECE;
            for piece in bytes.split_inclusive(|&byte| is_too_long && byte == b'\n') {
                _ = to.write_through(piece);
                self.state.lock().bytes -= piece.len();
                self.written.notify_all();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_follow_one_large_write_are_kept_and_a_second_is_counted_as_dropped() {
        let queue = Queue::default();
        let large = b"line\n".repeat(MOST_QUEUED);
        for bytes in [&large[..], b"next\n", &large] {
            queue.push(Stream::Out, bytes.into());
        }
        assert!(matches!(
            queue.state.lock().items.make_contiguous(),
            [Item::Bytes(_), Item::Bytes(next), Item::Gap { lines: MOST_QUEUED, .. }] if next == b"next\n"
        ));
    }
}
