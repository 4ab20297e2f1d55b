use std::ffi::OsString;
use std::net::SocketAddr;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use eoj_protocol::chunk::ChunkSize;
use eoj_protocol::limits::MIB;
use eoj_protocol::types::Timetable;
use eoj_protocol::wire::{self, CongestionChoice, PathList, Selection, SendSettings, TreeOptions};
use eoj_transport::{Proxy, Throttle, Tuning};

use crate::tally::Tally;
use crate::{Error, Transport};

/// How a [`Sender`](crate::Sender) runs. Start from [`Config::new`], and set what you need.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The folder that holds this host's key, partners and ledger.
    pub state: PathBuf,
    /// From 64 KiB to 16 MiB, rounded to a power of two. `None` picks one for each file.
    pub chunk_size: Option<u64>,
    /// `None` means whichever gets through and is the faster, which can change during a job.
    pub transport: Option<Transport>,
    /// An `http://` or `socks5://` URL, with `USER@` if it takes a login. All then goes through it, over TCP.
    pub proxy: Option<String>,
    /// Holds that login's password. `None` means the variable `EOJ_PROXY_PASSWORD`.
    pub proxy_password_file: Option<PathBuf>,
    /// For a watcher: where receivers may call it. A partner that has called is not dialled, and needs no address.
    pub listen: Vec<SocketAddr>,
    /// The most batches of up to 256 KiB that a connection may have in hand. `None` means as many as fill the link.
    pub streams: Option<NonZeroUsize>,
    /// Connections to spread the work over, at most 64. More are added where they help.
    pub connections: NonZeroUsize,
    /// When to compress.
    pub compress: Compress,
    /// Threads that read and hash. `None` means one for each core, up to 8.
    pub threads: Option<NonZeroUsize>,
    /// Bytes a second on the wire, over all of this sender's transfers.
    pub bandwidth_limit: Option<NonZeroU64>,
    /// Takes the place of `bandwidth_limit`. Not part of the stable interface.
    #[doc(hidden)]
    pub bandwidth_timetable: Option<Timetable>,
    /// Bytes of memory to stay within. At least 32 MiB.
    pub memory: u64,
    /// How the link is shared.
    pub congestion: Congestion,
    /// How long to wait for the first connection.
    pub connect_timeout: Duration,
    /// How long to keep trying after the last progress.
    ///
    /// `None` means ten minutes, except that a full disk at the receiver ends the send at once.
    pub retry_for: Option<Duration>,
    /// For `eoj demo`: leaves this many chunks out, so that the receiver must ask. Not part of the stable interface.
    #[doc(hidden)]
    pub withhold: u32,
    /// For eoj's own tests, which need several small jobs. Not part of the stable interface.
    #[doc(hidden)]
    pub entries_in_job: usize,
}

impl Config {
    /// The defaults, which are those of `eoj send`.
    pub fn new(state: impl Into<PathBuf>) -> Self {
        Self {
            state: state.into(),
            chunk_size: None,
            transport: None,
            proxy: None,
            proxy_password_file: None,
            listen: Vec::new(),
            streams: None,
            connections: NonZeroUsize::MIN,
            compress: Compress::default(),
            threads: None,
            bandwidth_limit: None,
            bandwidth_timetable: None,
            memory: 256 * MIB,
            congestion: Congestion::default(),
            connect_timeout: Duration::from_secs(10),
            retry_for: None,
            withhold: 0,
            // Enough to share out a job's flushes, and few enough to keep several jobs in flight.
            entries_in_job: 1000,
        }
    }

    /// Finds what [`Sender::new`](crate::Sender::new) would refuse, short of opening the state.
    pub fn check(&self) -> Result<(), Error> {
        self.checked().and(self.checked_proxy()).map(drop)
    }

    /// For `eoj join`, which dials for itself. It also gives the transport, unless that is to be chosen. Not part of the
    /// stable interface.
    #[doc(hidden)]
    pub fn tuning(&self) -> Result<(Tuning, Option<Transport>), Error> {
        let proxy = self.checked_proxy()?.map(Arc::new);
        proxy.iter().try_for_each(|proxy| proxy.check_login()).map_err(Error::config)?;
        let transport = self.transport.or(proxy.as_ref().map(|_| Transport::Tcp));
        let tuning = Tuning {
            congestion: self.congestion.for_transport(),
            connections: self.checked()?.0,
            throttle: Arc::new(self.throttle()),
            proxy,
            newest_version: None,
            answer: None,
        };
        Ok((tuning, transport))
    }

    pub(crate) fn throttle(&self) -> Throttle {
        Throttle::with_timetable(self.bandwidth_limit, self.bandwidth_timetable.as_ref())
    }

    fn checked_proxy(&self) -> Result<Option<Proxy>, Error> {
        Proxy::from_settings(self.proxy.as_deref(), self.proxy_password_file.as_deref(), self.transport)
            .map_err(Error::config)
    }

    /// For a get, whose sender is on another host. Not part of the stable interface.
    #[doc(hidden)]
    pub fn send_settings(&self) -> Result<SendSettings, Error> {
        let (connections, chunk_size) = self.checked()?;
        Ok(SendSettings {
            transport: self.tuning()?.1,
            congestion: match self.congestion {
                Congestion::Eoj => CongestionChoice::Eoj,
                Congestion::Cubic => CongestionChoice::Cubic,
                Congestion::Background => CongestionChoice::Background,
            },
            compress: (self.compress != Compress::Auto).then_some(self.compress == Compress::On),
            chunk_size,
            connections,
            streams: self.streams.map(|streams| streams.get().try_into().unwrap_or(u32::MAX)),
            retry_seconds: self.retry_for.map(|time| time.as_secs()),
        })
    }

    /// The other end of [`send_settings`](Self::send_settings).
    pub(crate) fn with_settings(&self, settings: &SendSettings) -> Self {
        Self {
            transport: settings.transport,
            congestion: match settings.congestion {
                CongestionChoice::Eoj => Congestion::Eoj,
                CongestionChoice::Cubic => Congestion::Cubic,
                CongestionChoice::Background => Congestion::Background,
            },
            compress: settings
                .compress
                .map_or(Compress::Auto, |is_on| if is_on { Compress::On } else { Compress::Off }),
            chunk_size: settings.chunk_size.map(ChunkSize::bytes),
            connections: NonZeroUsize::new(settings.connections.into()).unwrap_or(NonZeroUsize::MIN),
            streams: settings.streams.and_then(|streams| NonZeroUsize::new(streams as usize)),
            retry_for: settings.retry_seconds.map(Duration::from_secs),
            ..self.clone()
        }
    }

    pub(crate) fn checked(&self) -> Result<(u16, Option<ChunkSize>), Error> {
        if self.memory < 32 * MIB {
            return Err(Error::config("the memory limit must be at least 32MiB"));
        }
        let connections = u16::try_from(self.connections.get()).ok().filter(|&count| count <= 64);
        let connections = connections.ok_or_else(|| Error::config("at most 64 connections can share a job"))?;
        Ok((connections, self.chunk_size.map(ChunkSize::nearest).transpose().map_err(Error::config)?))
    }

    /// What this and the next two leave is for the program itself: its threads, the ledger's caches and the transport's buffers.
    pub(crate) fn memory_for_batches(&self) -> u64 {
        self.memory / 8 * 5
    }

    /// The jobs that are under way, with their entries and hashes.
    pub(crate) fn memory_for_jobs(&self) -> u64 {
        self.memory / 8
    }

    /// The names of a folder that is being walked, or what all scanners keep.
    pub(crate) fn memory_for_names(&self) -> usize {
        (self.memory / 16).try_into().unwrap_or(usize::MAX)
    }

    /// A stream's batches are copies of what is in its spool, so the two come to the budgets for batches and jobs together.
    pub(crate) fn memory_for_spool(&self) -> u64 {
        self.memory / 8 * 3
    }
}

/// What to send, and where. Start from [`Request::new`], and set what you need.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Request {
    /// Files and folders. A folder written with a trailing `/` stands for its contents.
    pub sources: Vec<PathBuf>,
    /// Sent in place of `sources`, which must then be empty.
    pub stream: Option<Stream>,
    /// The partner's name.
    pub partner: String,
    /// A relative folder, under the one that the partner keeps for this host.
    pub folder: PathBuf,
    /// Glob patterns. If there are any, only what matches one is sent.
    pub include: Vec<String>,
    /// Glob patterns for what is not sent. They win over `include`.
    pub exclude: Vec<String>,
    /// Keys and values that go into each job's signed manifest.
    pub meta: Vec<(String, String)>,
    /// Whether to remove each file once it has a receipt. Folders stay.
    pub remove_sources: bool,
    /// What to do when a name is taken by other content.
    pub on_conflict: OnConflict,
    /// For `--files-from`: the only paths to send, under the one source. Not part of the stable interface.
    #[doc(hidden)]
    pub list: Option<PathList>,
    /// Not part of the stable interface.
    #[doc(hidden)]
    pub mode: Mode,
    /// Not part of the stable interface.
    #[doc(hidden)]
    pub tree: TreeOptions,
    /// For one of several sends of the same sources. Not part of the stable interface.
    #[doc(hidden)]
    pub tally: Option<Tally>,
}

/// Not part of the stable interface.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// All that the walk finds is offered.
    Send,
    /// Only what the receiver lacks, or has with another size, time or mode.
    Sync,
    /// That is listed, and not offered.
    SyncDryRun,
}

impl Request {
    /// Sends `sources` to the top of this host's folder at `partner`.
    pub fn new(sources: impl IntoIterator<Item = impl Into<PathBuf>>, partner: impl Into<String>) -> Self {
        Self {
            sources: sources.into_iter().map(Into::into).collect(),
            stream: None,
            partner: partner.into(),
            folder: PathBuf::new(),
            include: Vec::new(),
            exclude: Vec::new(),
            meta: Vec::new(),
            remove_sources: false,
            on_conflict: OnConflict::default(),
            list: None,
            mode: Mode::Send,
            tree: TreeOptions::default(),
            tally: None,
        }
    }

    /// Not part of the stable interface.
    #[doc(hidden)]
    pub fn selection(&self) -> Selection {
        Selection { include: self.include.clone(), exclude: self.exclude.clone(), list: self.list.clone() }
    }
}

/// Bytes of unknown length, which arrive as one file with no copy on this host's disk.
#[derive(Debug, Clone)]
pub struct Stream {
    pub(crate) name: PathBuf,
    pub(crate) command: Option<OsString>,
}

impl Stream {
    /// What a shell command prints. It is published under `name` only if the command exits 0.
    pub fn from_command(name: impl Into<PathBuf>, command: impl Into<OsString>) -> Self {
        Self { name: name.into(), command: Some(command.into()) }
    }

    /// This process's standard input. A writer that dies looks just like one that has finished.
    pub fn from_standard_input(name: impl Into<PathBuf>) -> Self {
        Self { name: name.into(), command: None }
    }
}

/// When to compress, with zstd.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compress {
    /// While that makes the job faster.
    #[default]
    Auto,
    /// Whatever shrinks, for a link that is paid by the byte.
    On,
    /// Never.
    Off,
}

/// What to do when a name at the receiver is taken by other content.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnConflict {
    /// Report it as not delivered.
    #[default]
    Fail,
    /// Replace it in one step, sending only what differs.
    Overwrite,
    /// Put a suffix before the extension of every file in the job.
    Rename,
    /// Leave it, and count that as no failure.
    Skip,
}

impl OnConflict {
    /// Not part of the stable interface.
    #[doc(hidden)]
    pub fn on_wire(self) -> wire::OnConflict {
        match self {
            Self::Fail => wire::OnConflict::Fail,
            Self::Overwrite => wire::OnConflict::Overwrite,
            Self::Rename => wire::OnConflict::Rename,
            Self::Skip => wire::OnConflict::Skip,
        }
    }
}

/// A congestion controller.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Congestion {
    /// eoj's own, which fills long and lossy links.
    #[default]
    Eoj,
    /// TCP's usual one, which takes every loss for congestion.
    Cubic,
    /// eoj's own, but it yields to all other traffic, and fills the link only while that is idle.
    Background,
}

impl Congestion {
    pub(crate) fn for_transport(self) -> eoj_transport::Congestion {
        match self {
            Self::Eoj => eoj_transport::Congestion::Eoj,
            Self::Cubic => eoj_transport::Congestion::Cubic,
            Self::Background => eoj_transport::Congestion::Background,
        }
    }
}
