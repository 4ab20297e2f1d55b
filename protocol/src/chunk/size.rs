use serde::{Deserialize, Serialize};

use crate::limits::{MAX_CHUNK, MAX_FILE, MAX_JOB_CHUNKS, MIB, MIN_CHUNK};
use crate::types::Invalid;

/// A power of two from 64 KiB to 16 MiB. On the wire it is the exponent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "u8")]
pub struct ChunkSize(u8);

impl ChunkSize {
    pub const MIN: Self = Self(MIN_CHUNK.ilog2() as u8);
    pub const MAX: Self = Self(MAX_CHUNK.ilog2() as u8);
    pub const DEFAULT: Self = Self(MIB.ilog2() as u8);
    /// A stream cannot be measured first, and this lets it reach 4 TiB.
    pub const DEFAULT_FOR_STREAMS: Self = Self((4 * MIB).ilog2() as u8);

    /// Rounds to the nearest power of two.
    pub fn nearest(bytes: u64) -> Result<Self, Invalid> {
        if !(MIN_CHUNK..=MAX_CHUNK).contains(&bytes) {
            return Err(Invalid::new("a chunk size must be from 64KiB to 16MiB"));
        }
        Ok(Self((bytes + bytes / 3).ilog2() as u8))
    }

    /// The size to use for a file: `wanted`, raised as far as the limit on chunks demands.
    /// With no wish it is raised sooner, which keeps the lists of hashes at both ends small.
    pub fn for_file(size: u64, wanted: Option<Self>) -> Result<Self, Invalid> {
        if size > MAX_FILE {
            return Err(Invalid(format!("a file of {size} bytes is over the limit of 16 TiB")));
        }
        let most_chunks = u64::from(if wanted.is_some() { MAX_JOB_CHUNKS } else { MAX_JOB_CHUNKS / 8 });
        let needed = Self(size.div_ceil(most_chunks).next_power_of_two().ilog2() as u8);
        Ok(needed.clamp(wanted.unwrap_or(Self::DEFAULT), Self::MAX))
    }

    pub fn bytes(self) -> u64 {
        1 << self.0
    }

    pub fn chunks_in(self, size: u64) -> u64 {
        size.div_ceil(self.bytes())
    }
}

impl TryFrom<u8> for ChunkSize {
    type Error = Invalid;

    fn try_from(exponent: u8) -> Result<Self, Invalid> {
        let legal = (Self::MIN.0..=Self::MAX.0).contains(&exponent);
        legal.then_some(Self(exponent)).ok_or_else(|| Invalid(format!("2^{exponent} is not a legal chunk size")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_to_the_nearest_power_of_two() {
        for (asked, got) in [(MIN_CHUNK, MIN_CHUNK), (5_000_000, 4 * MIB), (7_000_000, 8 * MIB), (MAX_CHUNK, MAX_CHUNK)]
        {
            assert_eq!(ChunkSize::nearest(asked).unwrap().bytes(), got);
        }
        assert!(ChunkSize::nearest(MIN_CHUNK - 1).is_err() && ChunkSize::nearest(MAX_CHUNK + 1).is_err());
    }

    #[test]
    fn is_raised_until_the_file_fits() {
        let small = Some(ChunkSize::MIN);
        assert_eq!(ChunkSize::for_file(0, None), Ok(ChunkSize::DEFAULT));
        assert_eq!(ChunkSize::for_file(MIN_CHUNK << 20, small), Ok(ChunkSize::MIN));
        assert_eq!(ChunkSize::for_file((MIN_CHUNK << 20) + 1, small).unwrap().bytes(), 2 * MIN_CHUNK);
        assert_eq!(ChunkSize::for_file(MAX_FILE, None), Ok(ChunkSize::MAX));
        assert!(ChunkSize::for_file(MAX_FILE + 1, None).is_err());
    }
}
