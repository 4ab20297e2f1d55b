//! Paths, and times, as they are kept in scratch maps.

use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use eoj_protocol::types::native_name;

/// The time since the first call. Unlike an [`Instant`], it can be stored.
pub fn uptime() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

pub fn key_of(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

pub fn path_of(key: &[u8]) -> &Path {
    native_name(key).as_ref()
}

pub fn name_of(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_encoded_bytes()
}

/// What the keys of an index start with, for the files of one folder that have `part` in common.
pub fn index_prefix(folder: &Path, part: &[u8]) -> Vec<u8> {
    [key_of(folder), b"\0", part, b"\0"].concat()
}

pub fn index_key(path: &Path, part: &[u8]) -> Vec<u8> {
    [&index_prefix(path.parent().unwrap_or(path), part), key_of(path)].concat()
}

/// Into its prefix and its path.
pub fn split_index_key(key: &[u8]) -> (&[u8], &Path) {
    let (prefix, path) = key.split_at(key.iter().rposition(|&byte| byte == 0).map_or(0, |zero| zero + 1));
    (prefix, path_of(path))
}
