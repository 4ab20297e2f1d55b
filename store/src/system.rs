//! Facts about this host and this process.

use std::time::SystemTime;

use eoj_protocol::types::{PartnerName, Timestamp};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub fn now() -> Timestamp {
    SystemTime::now().into()
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get())
}

/// The processor time of this process so far.
pub fn cpu_time() -> std::time::Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime).try_into().unwrap_or_default()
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

/// Takes a name or a number.
pub fn group_id(group: &str) -> Option<u32> {
    // The largest number means "leave the group as it is" to the kernel.
    uzers::get_group_by_name(group).map(|group| group.gid()).or_else(|| group.parse().ok().filter(|&id| id != u32::MAX))
}

/// Whether `error` means that the kernel has IPv6 turned off.
pub fn lacks_ipv6(error: &std::io::Error) -> bool {
    use rustix::io::Errno;
    matches!(Errno::from_io_error(error), Some(Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL))
}
