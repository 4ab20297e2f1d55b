//! Facts about this host and this process.

use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::SystemTime;

use eoj_protocol::types::{PartnerName, Timestamp};
use eoj_protocol::wire::Account;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub fn now() -> Timestamp {
    SystemTime::now().into()
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get())
}

pub fn thread_cpu_time() -> std::time::Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

pub fn host_name() -> PartnerName {
    PartnerName::from_host_name(&rustix::system::uname().nodename().to_string_lossy())
}

/// The usual soft limit of 1,024 is there for old programs, and is tight for hundreds of partners.
pub fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(why) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!("cannot raise the limit on open files: {why}");
    }
}

pub fn open_file_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Takes a name or a number.
pub fn group_id(group: &str) -> Option<u32> {
    // The largest number means "leave the group as it is" to the kernel.
    uzers::get_group_by_name(group).map(|group| group.gid()).or_else(|| group.parse().ok().filter(|&id| id != u32::MAX))
}

pub fn account_name(account: Account) -> Option<String> {
    match account {
        Account::User(id) => uzers::get_user_by_uid(id)?.name().to_str().map(Into::into),
        Account::Group(id) => uzers::get_group_by_gid(id)?.name().to_str().map(Into::into),
    }
}

/// The id of the account that has this name here, and is of the same sort.
pub fn account_id(like: Account, name: &str) -> Option<u32> {
    match like {
        Account::User(_) => uzers::get_user_by_name(name).map(|user| user.uid()),
        Account::Group(_) => uzers::get_group_by_name(name).map(|group| group.gid()),
    }
}

/// Whether this process can give a file of its own to that account.
pub fn may_give_to(account: Account) -> bool {
    match account {
        // The largest number means "leave it as it is" to the kernel.
        Account::User(u32::MAX) | Account::Group(u32::MAX) => false,
        Account::User(user) => is_own_user(0) || is_own_user(user),
        Account::Group(group) => keeps_setgid(group),
    }
}

/// Whether `error` means that the kernel has IPv6 turned off.
pub fn lacks_ipv6(error: &io::Error) -> bool {
    use rustix::io::Errno;
    matches!(Errno::from_io_error(error), Some(Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL))
}

/// Makes root the user that owns `folder`, with that user's groups. Call it before any thread is started.
pub fn become_owner_of(folder: &Path) -> io::Result<()> {
    use rustix::thread::{Gid, Uid, set_thread_groups, set_thread_res_gid, set_thread_res_uid};
    let stat = rustix::fs::stat(folder)?;
    let owner = Uid::from_raw(stat.st_uid);
    if rustix::process::geteuid() == owner {
        return Ok(());
    }
    let user = uzers::get_user_by_uid(stat.st_uid);
    let main = Gid::from_raw(user.as_ref().map_or(stat.st_gid, uzers::User::primary_group_id));
    // The library may pad its list with root's group.
    let others = user.and_then(|user| user.groups()).into_iter().flatten().map(|group| Gid::from_raw(group.gid()));
    set_thread_groups(&others.filter(|group| !group.is_root()).collect::<Vec<_>>())?;
    Ok(set_thread_res_gid(main, main, main).and_then(|()| set_thread_res_uid(owner, owner, owner))?)
}

/// A process that has a record lock on `file`, with its arguments. Asking ends this process's own locks on it.
pub fn lock_holder(file: &Path) -> Option<(i32, Vec<String>)> {
    use rustix::process::{Flock, FlockType, fcntl_getlk};
    let lock = fcntl_getlk(std::fs::File::open(file).ok()?, &Flock::from(FlockType::WriteLock)).ok()??;
    let process = lock.pid?.as_raw_nonzero().get();
    let line = std::fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
    Some((process, String::from_utf8_lossy(&line).split('\0').map(String::from).collect()))
}

pub fn own_user() -> u32 {
    rustix::process::geteuid().as_raw()
}

pub fn is_own_user(user: u32) -> bool {
    own_user() == user
}

/// Whether a folder of this group keeps its setgid bit when this process changes its mode.
pub fn keeps_setgid(group: u32) -> bool {
    use rustix::process::{getegid, geteuid, getgroups};
    let mut groups = getgroups().unwrap_or_default().into_iter().chain([getegid()]);
    geteuid().is_root() || groups.any(|own| own.as_raw() == group)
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

/// The columns of the terminal on standard error.
pub fn terminal_width() -> Option<u16> {
    rustix::termios::tcgetwinsize(io::stderr()).ok().map(|size| size.ws_col).filter(|&columns| columns > 0)
}

/// Ends the process without the clean-up that could wait for a stream, or for a thread that is stuck.
#[expect(unsafe_code, reason = "the standard library's exit flushes standard output")]
pub fn exit_at_once(code: u8) -> ! {
    // SAFETY: it takes a plain number, and does not return.
    unsafe { libc::_exit(code.into()) }
}

/// Tells a service manager, if there is one. A socket that nobody reads makes this wait.
pub fn notify_ready() -> io::Result<()> {
    sd_notify::notify(&[sd_notify::NotifyState::Ready])
}

/// Whether standard output and standard error go to one place.
pub fn has_joined_outputs() -> bool {
    let identity = |stat: rustix::fs::Stat| (stat.st_dev, stat.st_ino);
    rustix::fs::fstat(io::stdout()).map(identity) == rustix::fs::fstat(io::stderr()).map(identity)
}

/// With any that are missing above it. Only its owner may enter.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Fails if the name is taken. Only its owner may read it.
pub fn create_private_file(path: &Path) -> io::Result<()> {
    std::fs::File::options().write(true).create_new(true).mode(0o600).open(path).map(drop)
}

/// Whether an open file still has a name.
pub fn is_linked(file: &std::fs::File) -> io::Result<bool> {
    Ok(file.metadata()?.nlink() > 0)
}
