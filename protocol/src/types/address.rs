use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Invalid, Printable};
use crate::limits::DEFAULT_PORT;

/// Where a receiver listens: a host name or IP address, and a port.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address {
    host: String,
    port: u16,
}

impl Address {
    /// Reads `HOST` or `HOST:PORT`. An IPv6 address takes brackets when it has a port, and may have a `%ZONE`.
    pub fn parse(text: &str, default_port: u16) -> Result<Self, Invalid> {
        let invalid = |why: &str| Invalid(format!("'{}' is not an address: {why}", Printable::text(text)));
        let bare = in_brackets(text).unwrap_or(text);
        if let Ok(ip) = bare.parse::<IpAddr>() {
            return Ok(SocketAddr::new(ip, default_port).into());
        }
        if has_zone(bare) {
            return Ok(Self { host: bare.into(), port: default_port });
        }
        let (host, port) = match (text.parse::<SocketAddr>(), text.rsplit_once(':')) {
            (Ok(socket), _) if socket.port() != 0 => return Ok(socket.into()),
            (_, Some((host, port))) => (host, port.parse().ok().filter(|&port| port != 0)),
            (_, None) => (text, Some(default_port)),
        };
        let legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_');
        match port {
            _ if text.contains("//") => Err(invalid("write HOST or HOST:PORT, with no scheme")),
            None => Err(invalid("the port must be a number from 1 to 65535")),
            Some(port) if let Some(host) = in_brackets(host).filter(|host| has_zone(host)) => {
                Ok(Self { host: host.into(), port })
            }
            Some(port) if (1..=253).contains(&host.len()) && host.chars().all(legal) => {
                Ok(Self { host: host.into(), port })
            }
            Some(_) => Err(invalid("write HOST or HOST:PORT, such as hq.example.com, 10.0.0.5:4365 or [fd00::5]:4365")),
        }
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn with_port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    pub fn port(&self) -> u16 {
        self.port
    }
}

fn in_brackets(text: &str) -> Option<&str> {
    text.strip_prefix('[')?.strip_suffix(']')
}

/// An IPv6 address with an interface's name or number. The system looks that up at each use, as it does a host's name.
fn has_zone(host: &str) -> bool {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_');
    host.split_once('%').is_some_and(|(ip, zone)| {
        ip.parse::<Ipv6Addr>().is_ok() && (1..=64).contains(&zone.len()) && zone.chars().all(is_legal)
    })
}

impl From<SocketAddr> for Address {
    fn from(socket: SocketAddr) -> Self {
        let host = match socket {
            SocketAddr::V6(v6) if v6.scope_id() != 0 => format!("{}%{}", v6.ip(), v6.scope_id()),
            _ => socket.ip().to_canonical().to_string(),
        };
        Self { host, port: socket.port() }
    }
}

impl FromStr for Address {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::parse(text, DEFAULT_PORT)
    }
}

impl TryFrom<String> for Address {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_usual_spelling() {
        for (text, full) in [
            ("hq", "hq:4365"),
            ("hq.example.com:99", "hq.example.com:99"),
            ("10.0.0.5", "10.0.0.5:4365"),
            ("fd00::5", "[fd00::5]:4365"),
            ("[fd00::5]", "[fd00::5]:4365"),
            ("[fe80::5%2]:99", "[fe80::5%2]:99"),
            ("[fe80::5%eth0.7]:99", "[fe80::5%eth0.7]:99"),
            ("[fe80::5%eth0]", "[fe80::5%eth0]:4365"),
            ("fe80::5%eth0", "[fe80::5%eth0]:4365"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), full);
        }
        for bad in
            ["", ":99", "hq:", "hq:0", "10.0.0.5:0", "hq:99999", "udp://hq", "a b", "me@hq", "fe80::5%", "hq%eth0"]
        {
            assert!(bad.parse::<Address>().is_err(), "{bad}");
        }
    }
}
