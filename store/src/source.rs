//! A sender's view of the files that it sends.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{self as sys, AtFlags, CWD, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use crate::fs::{Stat, stat_at};

/// Whether a path that is a symbolic link means the link or its target.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Links {
    Follow,
    Keep,
}

pub fn stat(path: &Path, links: Links) -> io::Result<Stat> {
    stat_at(CWD, path, if links == Links::Follow { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW })
}

/// Read with plain reads: a mapped file that shrinks would kill the process.
pub struct SourceFile(File);

impl SourceFile {
    pub fn open(path: &Path, links: Links) -> io::Result<Self> {
        // Without NONBLOCK, a pipe put in a file's place would hang the open.
        let mut flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        flags.set(OFlags::NOFOLLOW, links == Links::Keep);
        Ok(Self(sys::open(path, flags, Mode::empty())?.into()))
    }

    pub fn stat(&self) -> io::Result<Stat> {
        stat_at(&self.0, "", AtFlags::EMPTY_PATH)
    }

    /// Fails with `UnexpectedEof` if the file is too short.
    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(buffer, offset)
    }

    /// Whether a read at `offset` gives nothing. Files under /proc, for one, hold more than their size says.
    pub fn ends_at(&self, offset: u64) -> io::Result<bool> {
        Ok(self.0.read_at(&mut [0], offset)? == 0)
    }
}

/// Fails with `AlreadyExists` if `to` is taken.
pub fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    match sys::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // Network volumes lack the flag. Unlinking `from` after a hard link could hit a newer file of that name.
        Err(Errno::INVAL) if stat(to, Links::Keep).is_ok() => Err(Errno::EXIST.into()),
        Err(Errno::INVAL) => std::fs::rename(from, to),
        result => Ok(result?),
    }
}

/// Makes changes to a folder's names durable, where that can be asked for.
pub fn flush_folder(path: &Path) -> io::Result<()> {
    match sys::open(path, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).and_then(sys::fsync) {
        // It is gone, is not ours to open, or is on a volume that has no such call.
        Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::INVAL | Errno::ROFS) => Ok(()),
        result => Ok(result?),
    }
}
