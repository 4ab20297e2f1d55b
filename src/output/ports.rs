//! What an agent says of its ports, and of the hosts that come to them.

use std::net::SocketAddr;

use eoj_sender::Transport;
use serde_json::{Value, json};

use super::Output;

pub fn ports_text(ports: &[(SocketAddr, Transport)]) -> String {
    let in_words = |ports: &[(SocketAddr, Transport)]| {
        let kinds: Vec<_> = ports.iter().map(|(_, transport)| transport.port_kind()).collect();
        format!("{} ({})", ports[0].0, kinds.join(" and "))
    };
    let all: Vec<_> = ports.chunk_by(|one, next| one.0 == next.0).map(in_words).collect();
    if all.is_empty() { "no port".into() } else { all.join(" and ") }
}

pub fn ports_event(ports: &[(SocketAddr, Transport)]) -> Value {
    let listed: Vec<_> =
        ports.iter().map(|(address, transport)| json!({"address": address, "transport": transport})).collect();
    json!({"event": "listening", "address": ports.first().map(|(address, _)| address), "ports": listed})
}

pub fn joined(output: &Output, partner: &str, address: SocketAddr) {
    output.step(
        || format!("{partner} has joined, from {address}"),
        || json!({"event": "joined", "partner": partner, "address": address.to_string()}),
    );
}

pub fn turned_away(output: &Output, key: &str, address: SocketAddr, reason: &str) {
    output.step(
        || format!("turned away {address}, with the key {key}: {reason}"),
        || json!({"event": "turned_away", "key": key, "address": address.to_string(), "reason": reason}),
    );
}

/// At either end of the line.
pub fn called(output: &Output, partner: &str, address: SocketAddr, transport: Transport) {
    output.step(
        || format!("on the line with {partner}, at {address} over {transport}"),
        || json!({"event": "called", "partner": partner, "address": address.to_string(), "transport": transport}),
    );
}
