//! The flags that `send` and `watch` share.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use eoj_sender::Config;

use super::units;

const HEADING: &str = "Speed (the defaults fill the link)";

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
    /// The most to put on the wire, such as 200Mbit or 25MB/s
    #[arg(long, value_name = "RATE", value_parser = units::rate)]
    bwlimit: Option<NonZeroU64>,
    /// Connections to spread the work over, for hosts with many cores on links over 3 Gbit/s [default: 1]
    #[arg(long, value_name = "N")]
    connections: Option<NonZeroUsize>,
    /// The most streams with data at once [default: as many as fill the link]
    #[arg(long, value_name = "N")]
    streams: Option<NonZeroUsize>,
    /// Memory to stay within [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    memory: Option<u64>,
    /// The congestion controller. background yields to all other traffic. cubic behaves as TCP does, and is slow under loss
    #[arg(long, value_name = "NAME", value_enum, default_value_t)]
    congestion: Congestion,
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
        let mut config = Config::new(state);
        config.streams = self.streams;
        config.connections = self.connections.unwrap_or(config.connections);
        config.bandwidth_limit = self.bwlimit;
        config.memory = self.memory.unwrap_or(config.memory);
        config.congestion = match self.congestion {
            Congestion::Eoj => eoj_sender::Congestion::Eoj,
            Congestion::Cubic => eoj_sender::Congestion::Cubic,
            Congestion::Background => eoj_sender::Congestion::Background,
        };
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
