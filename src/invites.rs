//! Makes invites, for `eoj invite`, a new receiver, the demo and `eoj pair`.

use std::collections::HashSet;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, SystemTime};

use eoj_agent::State;
use eoj_disk::system;
use eoj_ledger::{AuditEvent, AuditKind, PartnerError, Role};
use eoj_protocol::invite::Invite;
use eoj_protocol::limits::DEFAULT_PORT;
use eoj_protocol::types::{Address, InviteSecret, PartnerName};

use crate::failure::Failure;
use crate::output::time;

pub fn invite_to_own_ports(state: &State, name: Option<&PartnerName>, good_for: Duration) -> Result<Invite, Failure> {
    Ok(issue(state, name, own_addresses(&listen_addresses(state)?), good_for)?.0)
}

/// Where an agent on this state last listened, or would by default.
pub fn listen_addresses(state: &State) -> Result<Vec<SocketAddr>, Failure> {
    let last = state.ledger.read(|tables| tables.places().last_listen_addresses())?;
    Ok(if last.is_empty() { vec![(Ipv6Addr::UNSPECIFIED, DEFAULT_PORT).into()] } else { last })
}

pub fn issue(
    state: &State,
    name: Option<&PartnerName>,
    addresses: Vec<Address>,
    good_for: Duration,
) -> Result<(Invite, SystemTime), Failure> {
    if let Some(name) = name.filter(|name| name.is_of_login()) {
        return Err(Failure::usage(PartnerError::LoginName(name.clone())));
    }
    let (secret, expires) = (InviteSecret::generate(), system::now().after(good_for));
    let anyone = PartnerName::from_host_name("unknown");
    let detail = format!("it works once, until {}", time(expires.into()));
    state.ledger.commit(|tables| {
        tables.invites().add(secret, name, expires)?;
        tables.audit().add(&AuditEvent::new(Role::Receiver, name.unwrap_or(&anyone), None, AuditKind::Invited, detail))
    })?;
    Ok((Invite { receiver: state.key().public(), secret, name: system::host_name(), addresses }, expires.into()))
}

/// The addresses at which another host may find a receiver that listens on these.
pub fn own_addresses(listen: &[SocketAddr]) -> Vec<Address> {
    let each = (Invite::MAX_ADDRESSES / listen.len().max(1)).max(1);
    let all = listen.iter().flat_map(|&listen| addresses_for(listen).into_iter().take(each));
    without_repeats(all.take(Invite::MAX_ADDRESSES).collect())
}

pub fn without_repeats(mut addresses: Vec<Address>) -> Vec<Address> {
    let mut seen = HashSet::new();
    addresses.retain(|address| seen.insert(address.to_string()));
    addresses
}

fn addresses_for(listen: SocketAddr) -> Vec<Address> {
    if !listen.ip().is_unspecified() {
        return vec![listen.into()];
    }
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    let usable =
        interfaces.filter(|interface| interface.is_oper_up() && !interface.is_loopback() && !interface.is_link_local());
    let mut ips: Vec<_> =
        usable.map(|interface| interface.ip()).filter(|ip| ip.is_ipv4() || listen.is_ipv6()).collect();
    ips.sort_by_key(|ip| ip.is_ipv6());
    if ips.is_empty() {
        ips.push(Ipv4Addr::LOCALHOST.into());
    }
    ips.into_iter().map(|ip| SocketAddr::new(ip, listen.port()).into()).collect()
}
