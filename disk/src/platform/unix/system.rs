//! Facts about this host and this process.

use std::fs::File;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use eoj_protocol::types::PartnerName;
use eoj_protocol::wire::Account;
use rustix::process::{Gid, Resource, Rlimit, Uid, getrlimit, setrlimit};

use super::os::system as os;
pub use super::os::system::{release_free_memory, release_large_blocks, wake_without_preempting, without_umask};

/// The bits of a file's mode that a volume keeps even if it ignores the rest.
pub const MODE_BITS_ALWAYS_KEPT: u16 = 0;

/// Whether a file's times may stay as they are until its writer closes it.
pub const DEFERS_FILE_TIMES: bool = false;
/// Before a command that needs the services' state.
pub const AS_ADMINISTRATOR: &str = "sudo ";

/// Runs the program. The main thread's stack is large enough here.
pub fn run_main(main: fn() -> u8) -> u8 {
    main()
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
    let current = limit.maximum.into_iter().chain(os::MOST_OPEN_FILES).min();
    if let Err(why) = setrlimit(Resource::Nofile, Rlimit { current, ..limit }) {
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

/// The state folder of the services.
pub fn services_state() -> PathBuf {
    os::SERVICES_STATE.into()
}

/// From here on, what this process makes there belongs to the services. Call it before any thread is started.
pub fn join_services() -> Result<(), String> {
    let folder = os::SERVICES_STATE;
    become_owner_of(folder.as_ref()).map_err(|why| match why.kind() {
        io::ErrorKind::NotFound => format!("there is no {folder}; install the package, or leave out --system"),
        _ => format!("cannot act as the owner of {folder}; run this with sudo"),
    })
}

/// Makes root the user that owns `folder`, with that user's groups.
fn become_owner_of(folder: &Path) -> io::Result<()> {
    let stat = rustix::fs::stat(folder)?;
    let owner = Uid::from_raw(stat.st_uid);
    if rustix::process::geteuid() == owner {
        return Ok(());
    }
    let user = uzers::get_user_by_uid(stat.st_uid);
    let main = Gid::from_raw(user.as_ref().map_or(stat.st_gid, uzers::User::primary_group_id));
    // The library may pad its list with root's group.
    let others = user.and_then(|user| user.groups()).into_iter().flatten().map(|group| Gid::from_raw(group.gid()));
    os::become_user(owner, main, &others.filter(|group| !group.is_root()).collect::<Vec<_>>())
}

/// A process that has a record lock on `file`, with its arguments. Asking ends this process's own locks on it.
pub fn lock_holder(file: &Path) -> Option<(i32, Vec<String>)> {
    use rustix::process::{Flock, FlockType, fcntl_getlk};
    let lock = fcntl_getlk(File::open(file).ok()?, &Flock::from(FlockType::WriteLock)).ok()??;
    let process = lock.pid?.as_raw_nonzero().get();
    Some((process, os::arguments_of(process)))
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

/// Ends the process without the clean-up that could wait for a stream, or for a thread that is stuck.
#[expect(unsafe_code, reason = "the standard library's exit flushes standard output")]
pub fn exit_at_once(code: u8) -> ! {
    // SAFETY: it takes a plain number, and does not return.
    unsafe { libc::_exit(code.into()) }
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
pub fn create_private_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).mode(0o600).open(path)
}

/// Something on which to take a lock that stands for the folder.
pub fn open_folder_lock(folder: &Path) -> io::Result<File> {
    File::open(folder)
}

/// Whether an open file still has a name.
pub fn is_linked(file: &File) -> io::Result<bool> {
    Ok(file.metadata()?.nlink() > 0)
}
