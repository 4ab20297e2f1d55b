use std::net::SocketAddr;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use eoj_protocol::limits::MIB;

use crate::policy::{Policies, Settings};
use crate::{Error, ErrorKind, Exception, Policy, Transport};

/// How a [`Receiver`](crate::Receiver) runs. Start from [`Config::new`], and set what you need.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// The folder that holds this host's key, partners and ledger.
    pub state: PathBuf,
    /// Each partner's files land in a folder of its name, under this one, unless a policy says otherwise.
    pub folder: PathBuf,
    /// `None` means every address, on port 4365.
    pub listen: Option<SocketAddr>,
    /// Further addresses, such as port 443 for senders whose firewall lets nothing else out.
    pub also_listen: Vec<SocketAddr>,
    /// `None` means both, on the same port numbers. A TCP port that cannot be had is then only a warning.
    pub transport: Option<Transport>,
    /// Bytes of memory to stay within. At least 32 MiB.
    pub memory: u64,
    /// Threads that hash and write, for each volume. `None` means one for each core, up to 8.
    pub threads: Option<NonZeroUsize>,
    /// Bytes a second, over all partners.
    pub bandwidth_limit: Option<NonZeroU64>,
    /// How long to wait before asking again for missing chunks.
    pub recheck: Duration,
    /// How long an unfinished file is kept after the last write to it.
    pub keep_partials: Duration,
    /// For every partner that has no exception.
    pub policy: Policy,
    /// For single partners, and for their folders. The narrowest one that covers a job's folder counts.
    pub exceptions: Vec<Exception>,
}

impl Config {
    /// The defaults, which are those of `eoj receive`.
    pub fn new(state: impl Into<PathBuf>, folder: impl Into<PathBuf>) -> Self {
        Self {
            state: state.into(),
            folder: folder.into(),
            listen: None,
            also_listen: Vec::new(),
            transport: None,
            memory: 256 * MIB,
            threads: None,
            bandwidth_limit: None,
            recheck: Duration::from_secs(10),
            keep_partials: Duration::from_secs(7 * 24 * 60 * 60),
            policy: Policy::default(),
            exceptions: Vec::new(),
        }
    }

    /// Finds what [`Receiver::bind`](crate::Receiver::bind) would refuse, short of taking the folder and the port.
    pub fn check(&self) -> Result<(), Error> {
        self.policies().map(drop)
    }

    pub(crate) fn policies(&self) -> Result<Policies, Error> {
        let fault = if self.memory < 32 * MIB {
            "the memory limit must be at least 32MiB"
        } else if self.recheck.is_zero() {
            "the time between rechecks must be more than zero"
        } else {
            return Policies::new(Settings {
                folder: &self.folder,
                policy: &self.policy,
                exceptions: &self.exceptions,
                bandwidth_limit: self.bandwidth_limit,
                recheck: self.recheck,
                keep_partials: self.keep_partials,
            });
        };
        Err(Error::new(ErrorKind::Config, fault))
    }
}
