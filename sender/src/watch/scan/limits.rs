//! How much a scanner keeps in memory. The more routes there are, the less each keeps.

use eoj_protocol::limits::MIB;

/// About what a scanner takes at the largest limits. More would not make it faster.
const MOST_BYTES: u64 = 8 * MIB;
/// With less, a commit would be made for every few files.
const LEAST_BYTES: u64 = MOST_BYTES / 16;

#[derive(Debug, Clone, Copy)]
pub struct ScanLimits {
    /// Of its maps, before they spill to disk.
    pub cache_bytes: usize,
    /// Files that are queued in one commit, or shown as waiting.
    pub files_in_page: usize,
    /// Past this many file events, it scans instead.
    pub touched_paths: usize,
}

impl ScanLimits {
    pub fn within(bytes: u64) -> Self {
        let scaled = |most: u64| (most * bytes.clamp(LEAST_BYTES, MOST_BYTES) / MOST_BYTES) as usize;
        Self { cache_bytes: scaled(2 * MIB), files_in_page: scaled(1000), touched_paths: scaled(20_000) }
    }
}
