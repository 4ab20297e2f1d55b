//! Compresses slices, and under `auto` only while that makes the job faster.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Compress;
use crate::session::Pressure;

/// The fastest level that still codes entropy. Higher ones cost far more time than they save bytes.
const LEVEL: i32 = 1;
/// After data that does not shrink, up to this many batches go by before the next try.
const LONGEST_REST: u32 = 64;

pub struct Compressor {
    mode: Compress,
    threads: usize,
    record: Mutex<History>,
    idle: Mutex<Vec<zstd::bulk::Compressor<'static>>>,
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
    context: zstd::bulk::Compressor<'static>,
    input: usize,
    output: usize,
    spent: Duration,
}

impl Compressor {
    pub fn new(mode: Compress, threads: usize) -> Self {
        Self { mode, threads, record: Mutex::default(), idle: Mutex::default() }
    }

    /// `None` if this batch should go as it is.
    pub fn packer(&self, pressure: Pressure) -> Option<Packer<'_>> {
        let wanted = match self.mode {
            Compress::Off => false,
            Compress::On => true,
            Compress::Auto => self.record.lock().is_worth_it(pressure, self.threads),
        };
        let reused = wanted.then(|| self.idle.lock().pop())?;
        let context = reused.or_else(|| zstd::bulk::Compressor::new(LEVEL).ok())?;
        Some(Packer { compressor: self, context, input: 0, output: 0, spent: Duration::ZERO })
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
    pub fn pack(&mut self, bytes: &mut [u8], scratch: &mut [u8]) -> Option<usize> {
        let began = Instant::now();
        let length = self.context.compress_to_buffer(bytes, scratch).ok().filter(|&length| length < bytes.len());
        if let Some(length) = length {
            bytes[..length].copy_from_slice(&scratch[..length]);
        }
        self.input += bytes.len();
        self.output += length.unwrap_or(bytes.len());
        self.spent += began.elapsed();
        length
    }

    pub fn finish(self) {
        if self.input > 0 {
            self.compressor.record.lock().add(self.input, self.output, self.spent);
        }
        self.compressor.idle.lock().push(self.context);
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
