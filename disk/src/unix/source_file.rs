use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use eoj_protocol::types::Hash;
use rustix::fs::{self as sys, AtFlags, CWD, Mode, OFlags};

use super::files::stat_at;
use crate::interface::{Links, Stat};

pub(super) fn flags_for(links: Links) -> AtFlags {
    if links == Links::Follow { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW }
}

pub fn stat(path: &Path, links: Links) -> io::Result<Stat> {
    stat_at(CWD, path, flags_for(links))
}

/// Repeats a call for as long as another program may reasonably keep the file.
pub(super) fn wait_while_busy<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(5));
    loop {
        let error = match call() {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let patience = match error.kind() {
            // A file server has a lease, and has now been asked for it. The kernel takes it away after 45 s.
            io::ErrorKind::WouldBlock => Duration::from_secs(50),
            // A program on another host has it open, and shares it with nobody.
            io::ErrorKind::ResourceBusy | io::ErrorKind::ExecutableFileBusy => Duration::from_secs(10),
            _ => return Err(error),
        };
        if began.elapsed() > patience {
            return Err(error);
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(250));
    }
}

/// Read with plain reads: a mapped file that shrinks would kill the process.
pub struct SourceFile(pub(super) File);

impl SourceFile {
    /// For a file that a person named.
    pub fn open(path: &Path, links: Links) -> io::Result<Self> {
        Self::open_at(CWD, path, links)
    }

    pub(super) fn open_at(folder: impl AsFd, path: &Path, links: Links) -> io::Result<Self> {
        // Without NONBLOCK, a pipe put in a file's place would hang the open.
        let mut flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        flags.set(OFlags::NOFOLLOW, links == Links::Keep);
        wait_while_busy(|| Ok(Self(sys::openat(&folder, path, flags, Mode::empty())?.into())))
    }

    pub fn stat(&self) -> io::Result<Stat> {
        stat_at(&self.0, "", AtFlags::EMPTY_PATH)
    }

    /// Fails with `UnexpectedEof` if the file is too short.
    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        wait_while_busy(|| self.0.read_exact_at(buffer, offset))
    }

    pub fn hash(self) -> io::Result<Hash> {
        Ok(Hash(blake3::Hasher::new().update_reader(self.0)?.finalize().into()))
    }

    pub fn read_whole(self, most_mib: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if self.0.take((most_mib << 20) + 1).read_to_end(&mut bytes)? as u64 > most_mib << 20 {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("it is over the limit of {most_mib} MiB")));
        }
        Ok(bytes)
    }

    /// Whether a read at `offset` gives nothing. Files under /proc, for one, hold more than their size says.
    pub fn ends_at(&self, offset: u64) -> io::Result<bool> {
        Ok(self.0.read_at(&mut [0], offset)? == 0)
    }
}
