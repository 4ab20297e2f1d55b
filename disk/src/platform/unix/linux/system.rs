//! The calls on processes that Linux has and macOS lacks.

use std::io;
use std::os::fd::OwnedFd;

use rustix::process::{Gid, Uid};

pub const SERVICES_STATE: &str = "/var/lib/eoj";
pub const SERVICE_ADVICE: &str = "here, use systemctl with the package's units eoj-receive, eoj-watch and eoj-assemble";
pub const MOST_OPEN_FILES: Option<u64> = None;

/// For this thread, and those that it starts.
pub fn become_user(user: Uid, main: Gid, others: &[Gid]) -> io::Result<()> {
    use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
    set_thread_groups(others)?;
    set_thread_res_gid(main, main, main)?;
    Ok(set_thread_res_uid(user, user, user)?)
}

pub fn arguments_of(process: i32) -> Vec<String> {
    let line = std::fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&line).split('\0').map(String::from).collect()
}

/// With the usual 64 KiB, the programs at its ends would take turns far more often.
pub fn enlarge_pipe(pipe: &OwnedFd) {
    /// The most that a user may ask for.
    const SIZE: usize = 1 << 20;
    // It fails for a socket, or past the user's limit, and that costs only time.
    _ = rustix::pipe::fcntl_setpipe_size(pipe, SIZE);
}

/// Runs `work` on a thread whose umask is its own, and 0. Where a sandbox forbids that, the usual one applies.
#[expect(unsafe_code, reason = "some of what a thread can stop sharing would break Rust's rules")]
pub fn without_umask<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let unmasked = || {
        // SAFETY: this flag covers the umask, the root and the working folder, and not the table of descriptors.
        if unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::FS) }.is_ok() {
            rustix::process::umask(rustix::fs::Mode::empty());
        }
        work()
    };
    std::thread::scope(|scope| scope.spawn(unmasked).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// When this thread is woken from now on, it lets a running one go on for the rest of its time slice. Its share of the
/// cores stays the same, and so does any policy that an operator has chosen.
#[expect(unsafe_code, reason = "no safe wrapper sets a thread's scheduling policy")]
pub fn wake_without_preempting() {
    // SAFETY: the calls take plain numbers, and a live structure for which zeros are valid.
    unsafe {
        if libc::sched_getscheduler(0) == libc::SCHED_OTHER {
            // If it fails, that costs only time.
            libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed());
        }
    }
}

/// Has large blocks go back to the system when they are freed. glibc would otherwise come to keep blocks of up to 32 MiB,
/// apart for each thread, and the lists of a few large jobs would take twice their size.
#[cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "no safe wrapper tunes the allocator"))]
pub fn release_large_blocks() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the calls take plain numbers.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
    }
}

/// Has the pages between small blocks go back too. glibc keeps those apart for each thread, so call it before work that
/// needs much memory, and may run on other threads than the last did.
#[cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "no safe wrapper tunes the allocator"))]
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes a plain number.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Tells a service manager, if there is one. A socket that nobody reads makes this wait.
pub fn notify_ready() -> io::Result<()> {
    sd_notify::notify(&[sd_notify::NotifyState::Ready])
}

/// It needs no folder that can be written.
pub fn unnamed_file() -> io::Result<std::fs::File> {
    Ok(rustix::fs::memfd_create("eoj", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}
