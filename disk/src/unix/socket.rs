//! What only the kernel knows about a socket.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd};

use rustix::net::sockopt;

/// For a socket that is connected to `peer`.
pub fn route_mtu(socket: impl AsFd, peer: IpAddr) -> io::Result<u32> {
    Ok(if peer.is_ipv4() { sockopt::ip_mtu(socket)? } else { sockopt::ipv6_mtu(socket)? })
}

/// Those that its receive buffer had no room for. Zero, if the kernel does not tell.
#[expect(unsafe_code, reason = "no safe wrapper has SO_MEMINFO")]
pub fn dropped_packets(socket: impl AsFd) -> u32 {
    const DROPS: usize = libc::SK_MEMINFO_DROPS as usize;
    let mut counters = [0u32; DROPS + 1];
    let mut length = size_of_val(&counters) as libc::socklen_t;
    let value = counters.as_mut_ptr().cast();
    // SAFETY: the socket is open, and the kernel writes at most `length` bytes of plain integers.
    unsafe { libc::getsockopt(socket.as_fd().as_raw_fd(), libc::SOL_SOCKET, libc::SO_MEMINFO, value, &mut length) };
    counters[DROPS]
}
