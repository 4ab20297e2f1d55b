//! What only the kernel knows about a socket.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd};

use rustix::net::sockopt;

#[derive(Debug, Clone, Copy, Default)]
pub struct TcpInfo {
    pub mtu: u16,
    /// As if each packet that was sent again had been full.
    pub bytes_resent: u64,
}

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

/// All zeros, if the kernel does not tell.
#[expect(unsafe_code, reason = "no safe wrapper has TCP_INFO")]
pub fn tcp_info(socket: impl AsFd) -> TcpInfo {
    // SAFETY: it has only integers, for which zero is a value.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    let mut length = size_of_val(&info) as libc::socklen_t;
    let value = (&raw mut info).cast();
    // SAFETY: the socket is open, and the kernel writes at most `length` bytes of plain integers.
    unsafe { libc::getsockopt(socket.as_fd().as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, value, &mut length) };
    TcpInfo {
        mtu: info.tcpi_pmtu.try_into().unwrap_or(u16::MAX),
        bytes_resent: u64::from(info.tcpi_total_retrans) * u64::from(info.tcpi_snd_mss),
    }
}

/// Linux lets a user other than root choose only among `net.ipv4.tcp_allowed_congestion_control`.
pub fn set_congestion_control(socket: impl AsFd, name: &str) -> io::Result<()> {
    Ok(sockopt::set_tcp_congestion(socket, name)?)
}

/// A TCP socket takes no more while it has this many bytes that it has not sent yet.
pub fn set_unsent_limit(socket: impl AsFd, bytes: u32) -> io::Result<()> {
    socket2::SockRef::from(&socket).set_tcp_notsent_lowat(bytes)
}

/// Lets a listener take a port on which connections of an earlier process are still closing.
pub fn allow_rebinding(socket: impl AsFd) -> io::Result<()> {
    Ok(sockopt::set_socket_reuseaddr(socket, true)?)
}
