use eoj_protocol::chunk::ChunkSize;
use eoj_protocol::limits::MIB;

use super::Item;
use crate::route::Route;

const MOST_BYTES: u64 = 1024 * MIB;
const MOST_NAME_BYTES: usize = 256 << 10;

/// The items of one job.
pub struct Group {
    pub items: Vec<Item>,
    pub chunk_size: ChunkSize,
}

/// Cuts a run of items into jobs.
pub struct Grouper {
    wanted: Option<ChunkSize>,
    most_entries: usize,
    items: Vec<Item>,
    bytes: u64,
    name_bytes: usize,
}

impl Grouper {
    pub fn new(route: &Route) -> Self {
        Self {
            wanted: route.shared.chunk_size,
            most_entries: route.shared.config.entries_in_job,
            items: Vec::new(),
            bytes: 0,
            name_bytes: 0,
        }
    }

    /// Returns the job that this item does not fit in, if any.
    pub fn add(&mut self, item: Item) -> Option<Group> {
        let link = if let eoj_protocol::wire::EntryKind::Link(target) = &item.entry.kind {
            target.as_bytes().len()
        } else {
            0
        };
        let (bytes, name_bytes) = (item.entry.size(), item.entry.path.as_bytes().len() + link);
        let fits = self.items.len() < self.most_entries
            && (bytes == 0 || self.bytes + bytes <= MOST_BYTES)
            && self.name_bytes + name_bytes <= MOST_NAME_BYTES;
        let full = if fits { None } else { self.finish() };
        self.items.push(item);
        self.bytes += bytes;
        self.name_bytes += name_bytes;
        full
    }

    pub fn finish(&mut self) -> Option<Group> {
        let largest = self.items.iter().map(|item| item.entry.size()).max()?;
        (self.bytes, self.name_bytes) = (0, 0);
        // No item is over the limit on size, and one that needs a larger chunk is the only one with data.
        let chunk_size = ChunkSize::for_file(largest, self.wanted).unwrap_or(ChunkSize::MAX);
        Some(Group { items: std::mem::take(&mut self.items), chunk_size })
    }
}
