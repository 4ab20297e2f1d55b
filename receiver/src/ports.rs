//! Takes the ports that a config names.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use eoj_disk::system;
use eoj_protocol::limits::DEFAULT_PORT;
use eoj_protocol::types::Transport;
use eoj_transport::Listener;

use crate::config::Config;
use crate::error::{Error, ErrorKind};
use crate::report::Reporter;

/// Gives each address that it has taken, with the transport. The first is for [`Config::listen`].
pub fn take(
    config: &Config,
    listener: &mut Listener,
    reporter: &Reporter,
) -> Result<Vec<(SocketAddr, Transport)>, Error> {
    let first = config.listen.unwrap_or((Ipv6Addr::UNSPECIFIED, DEFAULT_PORT).into());
    let mut taken = Vec::new();
    for &wanted in [first].iter().chain(&config.also_listen) {
        let transport = config.transport.unwrap_or(Transport::Quic);
        let address = bind(listener, wanted, transport)?;
        taken.push((address, transport));
        if config.transport.is_none() {
            match bind(listener, address, Transport::Tcp) {
                Ok(address) => taken.push((address, Transport::Tcp)),
                Err(why) => {
                    reporter.warn(format!("{why}. Until then, only senders whose UDP gets through can use that port"))
                }
            }
        }
    }
    Ok(taken)
}

fn bind(listener: &mut Listener, mut address: SocketAddr, transport: Transport) -> Result<SocketAddr, Error> {
    let mut bound = listener.bind(address, transport);
    if address.ip() == Ipv6Addr::UNSPECIFIED && bound.as_ref().is_err_and(system::lacks_ipv6) {
        address.set_ip(Ipv4Addr::UNSPECIFIED.into());
        bound = listener.bind(address, transport);
    }
    bound.map_err(|error| {
        let (kind, why) = match error.kind() {
            io::ErrorKind::AddrInUse => {
                (ErrorKind::Temporary, "the port is in use; stop what has it, or pick another with --listen".into())
            }
            io::ErrorKind::AddrNotAvailable => {
                (ErrorKind::Config, "this host does not have that address; correct --listen".into())
            }
            io::ErrorKind::PermissionDenied => {
                (ErrorKind::Config, "a port below 1024 needs CAP_NET_BIND_SERVICE".into())
            }
            _ => (ErrorKind::Config, error.to_string()),
        };
        Error::new(kind, format!("cannot listen on {address} ({}): {why}", transport.port_kind()))
    })
}
