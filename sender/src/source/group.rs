use eoj_disk::names::before_suffix;
use eoj_protocol::chunk::ChunkSize;
use eoj_protocol::limits::{MAX_FILE, MIB};
use eoj_protocol::types::RelativePath;
use eoj_protocol::wire::{Entry, OnConflict};

use super::item::Item;

const MOST_BYTES: u64 = 1024 * MIB;
const MOST_NAME_BYTES: usize = 256 << 10;
/// Files past a job's limits that may join it, so that their set is not renamed in two parts.
const MOST_EXTRA: usize = 32;

/// The items of one job.
pub struct Group {
    pub items: Vec<Item>,
    pub chunk_size: ChunkSize,
}

/// Cuts a run of items into jobs.
pub struct Grouper {
    wanted: Option<ChunkSize>,
    most_entries: usize,
    keeps_sets: bool,
    extra: usize,
    items: Vec<Item>,
    bytes: u64,
    name_bytes: usize,
}

impl Grouper {
    pub fn new(wanted: Option<ChunkSize>, most_entries: usize, on_conflict: OnConflict) -> Self {
        Self {
            wanted,
            most_entries,
            keeps_sets: on_conflict == OnConflict::Rename,
            extra: 0,
            items: Vec::new(),
            bytes: 0,
            name_bytes: 0,
        }
    }

    /// Returns the job that this item does not fit in, if any.
    pub fn add(&mut self, item: Item) -> Option<Group> {
        let (bytes, name_bytes) = (item.entry.size(), item.entry.name_bytes());
        let fits = self.items.len() < self.most_entries
            && (bytes == 0 || self.bytes + bytes <= MOST_BYTES)
            && self.name_bytes + name_bytes <= MOST_NAME_BYTES;
        let is_extra = !fits && self.extra < MOST_EXTRA && self.continues_set(&item.entry);
        self.extra += usize::from(is_extra);
        let full = if fits || is_extra { None } else { self.finish() };
        self.items.push(item);
        self.bytes += bytes;
        self.name_bytes += name_bytes;
        full
    }

    pub fn finish(&mut self) -> Option<Group> {
        let largest = self.items.iter().map(|item| item.entry.size()).max()?;
        // No item is over the limit on size, and one that needs a larger chunk is the only one with data, but for a set.
        let size = if self.extra > 0 { 2 * self.bytes } else { largest };
        let chunk_size = ChunkSize::for_file(size, self.wanted).unwrap_or(ChunkSize::MAX);
        self.bytes = 0;
        self.name_bytes = 0;
        self.extra = 0;
        Some(Group { items: std::mem::take(&mut self.items), chunk_size })
    }

    fn continues_set(&self, entry: &Entry) -> bool {
        let Some(last) = self.items.last().map(|item| &item.entry) else { return false };
        let set = |path: &RelativePath| (path.parent(), before_suffix(path.name()).to_vec());
        self.keeps_sets
            && [last, entry].iter().all(|entry| entry.is_in_tree && entry.has_data())
            && set(&last.path) == set(&entry.path)
            && self.bytes + entry.size() <= MAX_FILE / 2
    }
}
