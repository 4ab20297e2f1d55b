//! The flags that `send`, `get` and `watch` share.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use eoj_sender::Config;

use super::units::{self, RateLimit};
use super::values::TransportChoice;

const HEADING: &str = "Speed (the defaults fill the link)";
const CONNECTING: &str = "Getting through";

#[derive(Debug, Args)]
#[command(next_help_heading = HEADING)]
pub struct Speed {
    #[command(flatten)]
    link: Link,
    /// When to compress. auto does it only while that makes the job faster
    #[arg(long, value_name = "WHEN", value_enum, default_value_t)]
    compress: Compress,
    /// The unit that is checked and resent, from 64KiB to 16MiB [default: 1MiB, more for huge files]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    chunk_size: Option<u64>,
    /// Threads that read and hash [default: one for each core, up to 8]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

/// Those that a speed test has too.
#[derive(Debug, Args)]
#[command(next_help_heading = HEADING)]
pub struct Link {
    /// The most to put on the wire, such as 200Mbit or 25MB/s, or by local time: 'Mon-Fri 08:00,20Mbit 18:00,off'
    #[arg(long, value_name = "RATE", value_parser = units::rate_limit)]
    bwlimit: Option<RateLimit>,
    /// The fewest connections to spread the work over. More are added where they help [default: 1]
    #[arg(long, value_name = "N")]
    connections: Option<NonZeroUsize>,
    /// The most batches of 256KiB that a connection has in hand [default: as many as fill the link]
    #[arg(long, value_name = "N")]
    streams: Option<NonZeroUsize>,
    /// Memory to stay within [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    memory: Option<u64>,
    /// The congestion controller. background yields to all other traffic. cubic behaves as TCP does, and is slow under loss
    #[arg(long, value_name = "NAME", value_enum, default_value_t)]
    congestion: Congestion,
    #[command(flatten)]
    connecting: Connecting,
}

/// Those that `join` has too.
#[derive(Debug, Args)]
pub struct Connecting {
    /// auto takes whichever gets through and is the faster, and changes when that does. ssh keeps to the pipe of a login
    #[arg(long, value_name = "NAME", value_enum, default_value_t, help_heading = CONNECTING)]
    transport: TransportChoice,
    /// Go through a proxy, over TCP: http://USER@HOST:PORT or socks5://USER@HOST:PORT, with USER@ only for a login
    #[arg(long, value_name = "URL", help_heading = CONNECTING)]
    proxy: Option<String>,
    /// The password for that login [default: $EOJ_PROXY_PASSWORD]
    #[arg(long, value_name = "FILE", help_heading = CONNECTING)]
    proxy_password_file: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, Default, ValueEnum)]
pub enum OnConflict {
    #[default]
    Fail,
    Overwrite,
    Rename,
    Skip,
}

#[derive(Debug, Clone, Copy, Default, ValueEnum)]
enum Congestion {
    #[default]
    Eoj,
    Cubic,
    Background,
}

#[derive(Debug, Clone, Copy, Default, ValueEnum)]
enum Compress {
    #[default]
    Auto,
    On,
    Off,
}

impl Speed {
    pub fn config(&self, state: PathBuf) -> Config {
        let mut config = self.link.config(state);
        config.chunk_size = self.chunk_size;
        config.compress = match self.compress {
            Compress::Auto => eoj_sender::Compress::Auto,
            Compress::On => eoj_sender::Compress::On,
            Compress::Off => eoj_sender::Compress::Off,
        };
        config.threads = self.threads;
        config
    }
}

impl Link {
    pub fn config(&self, state: PathBuf) -> Config {
        let mut config = self.connecting.config(state);
        config.streams = self.streams;
        config.connections = self.connections.unwrap_or(config.connections);
        let limit = self.bwlimit.clone().unwrap_or_default();
        config.bandwidth_limit = limit.fixed;
        config.bandwidth_timetable = limit.timetable;
        config.memory = self.memory.unwrap_or(config.memory);
        config.congestion = match self.congestion {
            Congestion::Eoj => eoj_sender::Congestion::Eoj,
            Congestion::Cubic => eoj_sender::Congestion::Cubic,
            Congestion::Background => eoj_sender::Congestion::Background,
        };
        config
    }
}

impl Connecting {
    pub fn config(&self, state: PathBuf) -> Config {
        let mut config = Config::new(state);
        config.transport = self.transport.only();
        config.proxy = self.proxy.clone();
        config.proxy_password_file = self.proxy_password_file.clone();
        config
    }
}

impl From<OnConflict> for eoj_sender::OnConflict {
    fn from(flag: OnConflict) -> Self {
        match flag {
            OnConflict::Fail => Self::Fail,
            OnConflict::Overwrite => Self::Overwrite,
            OnConflict::Rename => Self::Rename,
            OnConflict::Skip => Self::Skip,
        }
    }
}
