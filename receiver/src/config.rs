use std::net::SocketAddr;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use eoj_protocol::limits::MIB;
use eoj_store::system;

use crate::{Error, ErrorKind};

/// How a [`Receiver`](crate::Receiver) runs. Start from [`Config::new`], and set what you need.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// The folder that holds this host's key, partners and ledger.
    pub state: PathBuf,
    /// Each partner's files land in a folder of its name, under this one.
    pub folder: PathBuf,
    /// `None` means every address, on UDP port 4365.
    pub listen: Option<SocketAddr>,
    /// Bytes of memory to stay within. At least 32 MiB.
    pub memory: u64,
    /// Threads that hash and write. `None` means one for each core, up to 8.
    pub threads: Option<NonZeroUsize>,
    /// Bytes a second, over all partners.
    pub bandwidth_limit: Option<NonZeroU64>,
    /// How long to wait before asking again for missing chunks.
    pub recheck: Duration,
    /// How long an unfinished file is kept after the last write to it.
    pub keep_partials: Duration,
    /// Whether a sender may replace a file by asking to.
    pub allow_overwrite: bool,
    /// Permission bits for files, in place of the source's.
    pub file_mode: Option<u16>,
    /// Permission bits for folders, in place of the source's.
    pub folder_mode: Option<u16>,
    /// The group, by name or number, of all that is delivered.
    pub group: Option<String>,
}

impl Config {
    /// The defaults, which are those of `eoj receive`.
    pub fn new(state: impl Into<PathBuf>, folder: impl Into<PathBuf>) -> Self {
        Self {
            state: state.into(),
            folder: folder.into(),
            listen: None,
            memory: 256 * MIB,
            threads: None,
            bandwidth_limit: None,
            recheck: Duration::from_secs(10),
            keep_partials: Duration::from_secs(7 * 24 * 60 * 60),
            allow_overwrite: true,
            file_mode: None,
            folder_mode: None,
            group: None,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let fault = if self.memory < 32 * MIB {
            "the memory limit must be at least 32MiB"
        } else if self.recheck.is_zero() {
            "the time between rechecks must be more than zero"
        } else if self.file_mode.is_some_and(|mode| mode > 0o777) {
            "the file mode must be at most 777: eoj never makes a file setuid or setgid"
        } else if self.folder_mode.is_some_and(|mode| mode > 0o3777 || mode & 0o700 != 0o700) {
            "the folder mode must give the owner all rights, as 750 and 2770 do"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Config, fault))
    }

    pub(crate) fn group_id(&self) -> Result<Option<u32>, Error> {
        let unknown = |name: &str| Error::new(ErrorKind::Config, format!("this host has no group {name:?}"));
        self.group.as_deref().map(|name| system::group_id(name).ok_or_else(|| unknown(name))).transpose()
    }
}
