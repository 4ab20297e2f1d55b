//! The standard output and error of an agent, which a reader that has stopped reading must not stall.
//!
//! Writes go straight through until [`detach`]. From then on a thread for each stream makes them, and lines that
//! do not fit in its queue are dropped and counted.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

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
        while state.bytes > 0 || state.has_extra || !state.items.is_empty() {
            if queue.written.wait_for(&mut state, LONGEST_WAIT).timed_out() {
                break;
            }
        }
    }
}

/// Each write is kept or dropped whole.
impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_owned(bytes.into()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream {
    /// As `write_all`, with no copy.
    pub fn write_owned(self, bytes: Vec<u8>) -> io::Result<()> {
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
    /// With those of the item that is being written, and without those of an extra one.
    bytes: usize,
    has_extra: bool,
}

enum Item {
    Bytes(Vec<u8>),
    /// One write that does not fit is kept all the same, and takes no room from the next. A large job's results are
    /// one write, and more lines follow before the fastest reader can have taken it.
    Extra(Vec<u8>),
    Gap {
        stream: Stream,
        lines: usize,
    },
}

impl State {
    fn push(&mut self, stream: Stream, bytes: Vec<u8>) {
        if self.bytes + bytes.len() <= MOST_QUEUED {
            self.bytes += bytes.len();
            match self.items.back_mut() {
                Some(Item::Bytes(last)) if last.len() + bytes.len() <= PIECE => last.extend(bytes),
                _ => self.items.push_back(Item::Bytes(bytes)),
            }
        } else if !self.has_extra {
            self.has_extra = true;
            self.items.push_back(Item::Extra(bytes));
        } else {
            let dropped = bytes.iter().filter(|&&byte| byte == b'\n').count();
            match self.items.back_mut() {
                Some(Item::Gap { lines, .. }) => *lines += dropped,
                _ => self.items.push_back(Item::Gap { stream, lines: dropped }),
            }
        }
    }
}

impl Queue {
    fn start(to: Stream, notice: GapNotice) -> io::Result<Arc<Self>> {
        let queue = Arc::new(Self::default());
        let writing = queue.clone();
        std::thread::Builder::new().name("eoj-output".into()).spawn(move || writing.run(to, &*notice))?;
        Ok(queue)
    }

    fn push(&self, stream: Stream, bytes: Vec<u8>) {
        self.state.lock().push(stream, bytes);
        self.filled.notify_one();
    }

    fn run(&self, to: Stream, notice: &dyn Fn(Stream, usize) -> String) {
        eoj_disk::system::wake_without_preempting();
        loop {
            let mut state = self.state.lock();
            self.filled.wait_while(&mut state, |state| state.items.is_empty());
            let (bytes, is_extra) = match state.items.pop_front() {
                Some(Item::Bytes(bytes)) => (bytes, false),
                Some(Item::Extra(bytes)) => (bytes, true),
                Some(Item::Gap { stream, lines }) => {
                    let line = notice(stream, lines) + "\n";
                    state.bytes += line.len();
                    (line.into(), false)
                }
                None => continue,
            };
            drop(state);
            self.write(to, &bytes);
            let mut state = self.state.lock();
            if is_extra {
                state.has_extra = false;
            } else {
                state.bytes -= bytes.len();
            }
            self.written.notify_all();
        }
    }

    /// An agent goes on when nobody reads its output, so this ignores errors.
    fn write(&self, to: Stream, bytes: &[u8]) {
        // Hooks write to the same pipe, and must not get into the middle of a line.
        let is_too_long = bytes.len() > PIECE;
        for piece in bytes.split_inclusive(|&byte| is_too_long && byte == b'\n') {
            _ = to.write_through(piece);
            self.written.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_follow_one_large_write_are_kept_and_a_second_is_counted_as_dropped() {
        let mut state = State::default();
        let large = b"line\n".repeat(MOST_QUEUED);
        for bytes in [large.clone(), b"next\n".into(), large] {
            state.push(Stream::Out, bytes);
        }
        assert!(matches!(
            state.items.make_contiguous(),
            [Item::Extra(_), Item::Bytes(next), Item::Gap { lines: MOST_QUEUED, .. }] if next == b"next\n"
        ));
    }
}
