//! Tells, from a few short reads, that a file has nothing in common with the one that it replaces. It can then be
//! sent at once, with neither end hashing its way through first.

use serde::{Deserialize, Serialize};

use crate::codec::at_most;
use crate::limits::{KIB, MIB};

type Sample = [u8; 32];

/// The bytes in the middle of each of some equal parts of an entry's file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Samples {
    pub entry: u32,
    #[serde(deserialize_with = "at_most::<_, _, { Samples::MOST }>")]
    samples: Vec<Sample>,
}

impl Samples {
    /// A smaller file is hashed in less time than a round trip takes.
    pub const SMALLEST_FILE: u64 = 8 * MIB;
    const MOST: usize = 64;
    const LONGEST_WINDOW: u64 = 256 * MIB;
    const LENGTH: u64 = size_of::<Sample>() as u64;

    /// `read` fills a buffer from an offset.
    pub fn take<E>(entry: u32, size: u64, mut read: impl FnMut(u64, &mut [u8]) -> Result<(), E>) -> Result<Self, E> {
        let mut samples = vec![Sample::default(); (size / MIB).min(Self::MOST as u64) as usize];
        for (offset, sample) in offsets(size, samples.len()).zip(&mut samples) {
            read(offset, sample)?;
        }
        Ok(Self { entry, samples })
    }

    /// Whether the old file has any of them: in its place from the start or from the end, or wherever it has moved to.
    pub fn occur_in<E>(
        &self,
        size: u64,
        old_size: u64,
        mut read_old: impl FnMut(u64, &mut [u8]) -> Result<(), E>,
    ) -> Result<bool, E> {
        for (offset, sample) in offsets(size, self.samples.len()).zip(&self.samples) {
            let from_end = old_size.checked_sub(size - offset).filter(|_| size != old_size);
            for place in [offset].into_iter().chain(from_end).filter(|place| place + Self::LENGTH <= old_size) {
                let mut old = Sample::default();
                read_old(place, &mut old)?;
                if old == *sample {
                    return Ok(true);
                }
            }
        }

        // If that much of the old file is anywhere in the new one, a sample was taken from it.
        let window = (size / self.samples.len().max(1) as u64 + Self::LENGTH).min(Self::LONGEST_WINDOW);
        let mut starts = vec![false; 1 << 16];
        for sample in &self.samples {
            starts[start_of(sample)] = true;
        }
        let mut buffer = vec![0; (256 * KIB + Self::LENGTH) as usize];
        for middle in offsets(old_size, 3) {
            let end = (middle + window / 2 + 1).min(old_size);
            for offset in (middle.saturating_sub(window / 2)..end).step_by(256 * KIB as usize) {
                let bytes = &mut buffer[..(256 * KIB + Self::LENGTH).min(end - offset) as usize];
                read_old(offset, bytes)?;
                if bytes.array_windows().any(|old| starts[start_of(old)] && self.samples.contains(old)) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

/// The middles of `count` equal parts.
fn offsets(size: u64, count: usize) -> impl Iterator<Item = u64> {
    (0..count as u64).map(move |index| size / (2 * count as u64) * (2 * index + 1))
}

fn start_of(sample: &Sample) -> usize {
    u16::from_le_bytes([sample[0], sample[1]]).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reader(file: &[u8]) -> impl FnMut(u64, &mut [u8]) -> Result<(), ()> {
        |offset, buffer| {
            buffer.copy_from_slice(&file[offset as usize..][..buffer.len()]);
            Ok(())
        }
    }

    #[test]
    fn content_is_found_wherever_it_has_moved_and_other_content_is_not() {
        let mut noise = vec![0; 40 << 20];
        blake3::Hasher::new().finalize_xof().fill(&mut noise);
        let old = &noise[10 << 20..20 << 20];
        let is_related = |new: &[u8]| {
            let samples = Samples::take(0, new.len() as u64, reader(new)).unwrap();
            samples.occur_in(new.len() as u64, old.len() as u64, reader(old)).unwrap()
        };
        for (start, end) in
            [(10 << 20, 20 << 20), (10 << 20, 30 << 20), (77, 20 << 20), (14_000_001, 25_000_000), (5, 18_000_000)]
        {
            assert!(is_related(&noise[start..end]), "{start}..{end}");
        }
        assert!(!is_related(&noise[..10 << 20]) && !is_related(&noise[21 << 20..]));
    }
}
