//! Takes the ports that a config names.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;

use eoj_disk::system;
use eoj_ledger::{Ledger, Role};
use eoj_protocol::types::Transport;
use eoj_transport::Listener;

/// Each address that has been taken, once for each transport.
pub type Ports = Vec<(SocketAddr, Transport)>;

#[derive(Debug)]
pub struct PortError {
    pub is_in_use: bool,
    pub message: String,
}

/// With no `transport` it takes both, and a TCP port that cannot be had is only worth a warning.
pub fn take_ports(
    listener: &mut Listener,
    addresses: &[SocketAddr],
    transport: Option<Transport>,
    warn: impl Fn(String),
) -> Result<Ports, PortError> {
    let mut taken = Vec::new();
    for &wanted in addresses {
        let first = transport.unwrap_or(Transport::Quic);
        let address = bind(listener, wanted, first)?;
        taken.push((address, first));
        if transport.is_none() {
            match bind(listener, address, Transport::Tcp) {
                Ok(address) => taken.push((address, Transport::Tcp)),
                Err(why) => {
                    warn(format!("{}. Until then, only senders whose UDP gets through can use that port", why.message))
                }
            }
        }
    }
    Ok(taken)
}

/// Takes the first port that is free for both transports, on every address. 0 stands for any.
pub fn take_one_of(listener: &mut Listener, ports: RangeInclusive<u16>) -> Option<u16> {
    // The system picks a port that is free for UDP, and that may not be for TCP.
    let tries = if *ports.start() == 0 { vec![0; 8] } else { ports.collect() };
    tries.into_iter().find_map(|port| {
        let address = bind(listener, (Ipv6Addr::UNSPECIFIED, port).into(), Transport::Quic).ok()?;
        bind(listener, address, Transport::Tcp).inspect_err(|_| listener.unbind()).ok().map(|address| address.port())
    })
}

/// For `eoj invite`. It blocks.
pub fn record_ports(ledger: &Ledger, role: Role, ports: &Ports) -> Result<(), eoj_disk::Error> {
    let mut addresses: Vec<_> = ports.iter().map(|&(address, _)| address).collect();
    addresses.dedup();
    if addresses.is_empty() {
        return Ok(());
    }
    ledger.commit(|tables| tables.places().set_listen_addresses(role, &addresses))
}

fn bind(listener: &mut Listener, mut address: SocketAddr, transport: Transport) -> Result<SocketAddr, PortError> {
    let mut bound = listener.bind(address, transport);
    if address.ip() == Ipv6Addr::UNSPECIFIED && bound.as_ref().is_err_and(system::lacks_ipv6) {
        address.set_ip(Ipv4Addr::UNSPECIFIED.into());
        bound = listener.bind(address, transport);
    }
    bound.map_err(|error| {
        let why = match error.kind() {
            io::ErrorKind::AddrInUse => "the port is in use; stop what has it, or pick another with --listen".into(),
            io::ErrorKind::AddrNotAvailable => "this host does not have that address; correct --listen".into(),
            io::ErrorKind::PermissionDenied => "a port below 1024 needs CAP_NET_BIND_SERVICE".into(),
            _ => error.to_string(),
        };
        let message = format!("cannot listen on {address} ({}): {why}", transport.port_kind());
        PortError { is_in_use: error.kind() == io::ErrorKind::AddrInUse, message }
    })
}
