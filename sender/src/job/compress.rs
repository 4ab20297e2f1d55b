//! Compresses slices, and under `auto` only while that makes the job faster.

use std::sync::Arc;
use std::time::{Duration, Instant};

use eoj_disk::Pool;
use eoj_protocol::limits::MAX_BATCH;
use parking_lot::Mutex;

use crate::Compress;
use crate::session::Pressure;

/// The fastest level that still codes entropy. Higher ones cost far more time than they save bytes.
const LEVEL: i32 = 1;
/// After data that does not shrink, up to this many batches go by before the next try.
const LONGEST_REST: u32 = 64;

pub struct Compressor {
    mode: Compress,
    record: Mutex<History>,
    contexts: Arc<ZstdContexts>,
}

/// For a whole sender, since each takes about a MiB. None is held while a file is read, so a wait for one is short.
pub struct ZstdContexts {
    count: usize,
    /// Each is made when it is first used.
    pool: Pool<Option<ZstdContext>>,
}

struct ZstdContext {
    compressor: zstd::bulk::Compressor<'static>,
    output: Box<[u8]>,
}

#[derive(Default)]
struct History {
    /// Input and the time that it took, with old figures fading.
    bytes: f64,
    seconds: f64,
    rest: u32,
    next_rest: u32,
}

/// One worker's use of the compressor, for one batch.
pub struct Packer<'a> {
    compressor: &'a Compressor,
    input: usize,
    output: usize,
    spent: Duration,
}

impl Compressor {
    pub fn new(mode: Compress, contexts: Arc<ZstdContexts>) -> Self {
        Self { mode, record: Mutex::default(), contexts }
    }

    /// `None` if this batch should go as it is.
    pub fn packer(&self, pressure: Pressure) -> Option<Packer<'_>> {
        let wanted = match self.mode {
            Compress::Off => false,
            Compress::On => true,
            Compress::Auto => self.record.lock().is_worth_it(pressure, self.contexts.count),
        };
        wanted.then_some(Packer { compressor: self, input: 0, output: 0, spent: Duration::ZERO })
    }
}

impl ZstdContexts {
    pub fn new(count: usize) -> Self {
        Self { count, pool: Pool::new((0..count).map(|_| None).collect()) }
    }
}

impl ZstdContext {
    fn new() -> Option<Self> {
        Some(Self { compressor: zstd::bulk::Compressor::new(LEVEL).ok()?, output: vec![0; MAX_BATCH].into() })
    }

    fn compress(&mut self, bytes: &mut [u8]) -> Option<usize> {
        let length = self.compressor.compress_to_buffer(bytes, &mut *self.output).ok();
        let length = length.filter(|&length| length < bytes.len())?;
        bytes[..length].copy_from_slice(&self.output[..length]);
        Some(length)
    }
}

impl History {
    fn is_worth_it(&mut self, pressure: Pressure, threads: usize) -> bool {
        // The network needs some of the cores too.
        let is_fast_enough = self.bytes * threads as f64 / 2.0 >= pressure.rate * self.seconds;
        if !pressure.has_backlog {
            return false;
        }
        if self.rest > 0 {
            self.rest -= 1;
            return false;
        }
        // A speed that was measured at a bad moment must get another chance.
        self.rest = if is_fast_enough { 0 } else { LONGEST_REST };
        true
    }

    fn add(&mut self, input: usize, output: usize, spent: Duration) {
        if output < input - input / 16 {
            self.bytes = self.bytes * 0.9 + input as f64;
            self.seconds = self.seconds * 0.9 + spent.as_secs_f64();
            self.next_rest = 0;
        } else {
            self.next_rest = (self.next_rest * 2 + 1).min(LONGEST_REST);
            self.rest = self.rest.max(self.next_rest);
        }
    }
}

impl Packer<'_> {
    /// Compresses `bytes` in place, and returns their new length if that is shorter.
    pub fn pack(&mut self, bytes: &mut [u8]) -> Option<usize> {
        let mut context = self.compressor.contexts.pool.take();
        if context.is_none() {
            *context = ZstdContext::new();
        }
        let began = Instant::now();
        let length = context.as_mut().and_then(|context| context.compress(bytes));
        self.input += bytes.len();
        self.output += length.unwrap_or(bytes.len());
        self.spent += began.elapsed();
        length
    }

    pub fn finish(self) {
        if self.input > 0 {
            self.compressor.record.lock().add(self.input, self.output, self.spent);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of 1,000 batches of 1 MB, each taking 2 ms, how many are compressed.
    fn compressed(output: usize, has_backlog: bool, rate: f64) -> usize {
        let mut record = History::default();
        let mut batch = || {
            record
                .is_worth_it(Pressure { has_backlog, rate }, 2)
                .then(|| record.add(1_000_000, output, Duration::from_millis(2)))
        };
        (0..1000).filter_map(|_| batch()).count()
    }

    #[test]
    fn auto_compresses_only_what_shrinks_and_only_for_a_link_that_is_the_limit() {
        assert_eq!(compressed(200_000, true, 25e6), 1000);
        assert_eq!(compressed(200_000, false, 25e6), 0);
        assert!(compressed(200_000, true, 1e9) < 25);
        assert!(compressed(1_000_000, true, 25e6) < 25);
    }
}
