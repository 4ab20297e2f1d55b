use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use eoj_protocol::types::{KeyPair, PublicKey};
use eoj_protocol::wire::Version;
use quinn::{ClientConfig, Endpoint, EndpointConfig};

use super::alarm::Alarm;
use super::runtime::Runtime;
use super::socket::{self, Socket};
use super::{Connection, settings, ticket};
use crate::error::ConnectError;
use crate::tls::{self, Proven};
use crate::{Error, Tuning};

/// It goes on for as long as nothing answers.
pub async fn connect(
    address: SocketAddr,
    key: &KeyPair,
    peer: PublicKey,
    tuning: &Tuning,
) -> Result<(Connection, Proven), ConnectError> {
    let any = if address.is_ipv4() { (Ipv4Addr::UNSPECIFIED, 0).into() } else { (Ipv6Addr::UNSPECIFIED, 0).into() };
    let (alarm, answer) = (Arc::new(Alarm::default()), tuning.answer.as_ref());
    let socket = Socket::new(any, tuning.throttle.clone(), answer.map(|answer| &*answer.receive_buffer))?;
    let endpoint = if answer.is_some() { settings::dialling_endpoint() } else { EndpointConfig::default() };
    let endpoint = Endpoint::new_with_abstract_socket(endpoint, None, socket.clone(), Arc::new(Runtime))?;

    let wrong = tls::WrongKey::default();
    let newest = tuning.newest_version.unwrap_or(Version::LATEST);
    let mut config = ClientConfig::new(tls::client_for_quic(key, peer, newest, wrong.clone()));
    match answer.map(|answer| answer.ticket) {
        Some(ticket) => config
            .transport_config(Arc::new(settings::dialling_receiver()))
            .initial_dst_cid_provider(Arc::new(move || ticket::to_id(ticket))),
        None => config.transport_config(Arc::new(settings::sender(
            tuning,
            socket::largest_packet_to(address),
            alarm.clone(),
        ))),
    };
    let buffers = answer.map(|answer| answer.buffers.clone()).unwrap_or_default();
    loop {
        let connecting = socket.with_alarm(alarm.clone(), || endpoint.connect_with(config.clone(), address, "eoj"));
        match connecting.map_err(|why| ConnectError::Failed(why.to_string()))?.await {
            Ok(connection) => return Ok(Connection::new(connection, buffers)?),
            // A handshake ends at the idle timeout, which may be less than our patience.
            Err(quinn::ConnectionError::TimedOut) => {}
            Err(why) => {
                let failed = ConnectError::Failed(Error::from(why).to_string());
                return Err(wrong.lock().map_or(failed, ConnectError::WrongKey));
            }
        }
    }
}
