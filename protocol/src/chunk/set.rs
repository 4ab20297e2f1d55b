use std::ops::Range;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use crate::limits::{MAX_JOB_CHUNKS, MAX_RANGES};
use crate::types::Invalid;

/// A set of chunk numbers, kept and sent as ranges.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Ranges", into = "Ranges")]
pub struct ChunkSet(RangeSet<u32>);

impl ChunkSet {
    pub fn insert(&mut self, number: u32) {
        self.insert_range(number..number + 1);
    }

    pub fn insert_range(&mut self, range: Range<u32>) {
        if !range.is_empty() {
            self.0.insert(range);
        }
    }

    pub fn remove_range(&mut self, range: Range<u32>) {
        if !range.is_empty() {
            self.0.remove(range);
        }
    }

    pub fn contains(&self, number: u32) -> bool {
        self.0.contains(&number)
    }

    pub fn first(&self) -> Option<u32> {
        self.0.first().map(|range| range.start)
    }

    pub fn last(&self) -> Option<u32> {
        self.0.last().map(|range| range.end - 1)
    }

    pub fn pop_first(&mut self) -> Option<u32> {
        self.first().inspect(|&first| self.remove_range(first..first + 1))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> u32 {
        self.ranges().map(|range| range.end - range.start).sum()
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u32>> {
        self.0.iter().cloned()
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.ranges().flatten()
    }

    /// As much of the start of the set as one message can hold.
    pub fn first_page(&self) -> Self {
        Self(self.ranges().take(MAX_RANGES).collect())
    }
}

impl From<Range<u32>> for ChunkSet {
    fn from(range: Range<u32>) -> Self {
        let mut set = Self::default();
        set.insert_range(range);
        set
    }
}

impl FromIterator<u32> for ChunkSet {
    fn from_iter<I: IntoIterator<Item = u32>>(numbers: I) -> Self {
        let (mut set, mut run) = (Self::default(), 0..0);
        for number in numbers {
            if number != run.end {
                set.insert_range(std::mem::replace(&mut run, number..number));
            }
            run.end += 1;
        }
        set.insert_range(run);
        set
    }
}

#[derive(Serialize, Deserialize)]
struct Ranges(#[serde(deserialize_with = "crate::codec::at_most::<_, _, MAX_RANGES>")] Vec<(u32, u32)>);

impl From<ChunkSet> for Ranges {
    fn from(set: ChunkSet) -> Self {
        Self(set.ranges().map(|range| (range.start, range.end)).collect())
    }
}

impl TryFrom<Ranges> for ChunkSet {
    type Error = Invalid;

    fn try_from(Ranges(ranges): Ranges) -> Result<Self, Invalid> {
        if ranges.iter().any(|&(start, end)| start >= end || end > MAX_JOB_CHUNKS) {
            return Err(Invalid::new("a range of chunks is empty or past the limit"));
        }
        Ok(Self(ranges.into_iter().map(|(start, end)| start..end).collect()))
    }
}
