//! What macOS has in place of Linux's calls on processes.

use std::io;
use std::os::fd::OwnedFd;

use rustix::process::{Gid, Uid};
pub use tempfile::tempfile as unnamed_file;

pub const SERVICES_STATE: &str = "/Library/Application Support/eoj";
pub const SERVICE_ADVICE: &str = "here, use launchctl with the samples in packaging/launchd";
/// `OPEN_MAX`. The hard limit reads as none, but the manual of `setrlimit` says to ask for no more than this.
pub const MOST_OPEN_FILES: Option<u64> = Some(10_240);

#[expect(unsafe_code, reason = "no safe wrapper changes a process's user on macOS")]
pub fn become_user(user: Uid, main: Gid, others: &[Gid]) -> io::Result<()> {
    /// `NGROUPS_MAX`.
    const MOST_GROUPS: usize = 16;
    let groups: Vec<_> = [main].iter().chain(others).take(MOST_GROUPS).map(|group| group.as_raw()).collect();
    // SAFETY: the list is as long as is said, and the other calls take plain numbers.
    let has_failed = unsafe {
        libc::setgroups(groups.len() as libc::c_int, groups.as_ptr()) != 0
            || libc::setgid(main.as_raw()) != 0
            || libc::setuid(user.as_raw()) != 0
    };
    if has_failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub fn arguments_of(_process: i32) -> Vec<String> {
    Vec::new()
}

pub fn wake_without_preempting() {}

pub fn release_large_blocks() {}

pub fn release_free_memory() {}

pub fn enlarge_pipe(_pipe: &OwnedFd) {}

/// A thread cannot have a umask of its own here, so the usual one applies.
pub fn without_umask<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    work()
}

/// launchd does not ask.
pub fn notify_ready() -> io::Result<()> {
    Ok(())
}
