use std::sync::LazyLock;

use eoj_disk::system;
use eoj_protocol::limits::MAX_OPEN_JOBS;

/// On one connection. Each job keeps a few files open, so a host that allows few gets fewer.
pub fn most_open_jobs() -> u32 {
    const FEWEST: u64 = 64;
    const FILES_FOR_EACH: u64 = 64;
    static MOST: LazyLock<u64> =
        LazyLock::new(|| (system::open_file_limit() / FILES_FOR_EACH).clamp(FEWEST, MAX_OPEN_JOBS.into()));
    *MOST as u32
}
