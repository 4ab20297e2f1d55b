use std::fmt;

use serde::{Deserialize, Serialize};

/// A way for data to travel between two hosts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Transport {
    /// Over UDP. It is the faster on links that are long or lose packets.
    Quic,
    /// It gets through where UDP does not, and costs less on a local network.
    Tcp,
    /// The connection of a login by ssh, for a far host that has no other port open.
    Ssh,
}

impl Transport {
    /// `quic`, `tcp` or `ssh`, as in flags, JSON and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Quic => "quic",
            Self::Tcp => "tcp",
            Self::Ssh => "ssh",
        }
    }

    /// `UDP` or `TCP`, as a firewall knows it.
    pub fn port_kind(self) -> &'static str {
        match self {
            Self::Quic => "UDP",
            Self::Tcp | Self::Ssh => "TCP",
        }
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.as_str().to_uppercase())
    }
}
