//! A sender's view of the files that it sends. It reads, renames and removes them only through a [`SourceFolder`].

mod folder;
mod path;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use eoj_protocol::types::{Hash, Timestamp};
use rustix::fs::{self as sys, AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

pub use self::folder::SourceFolder;
pub use self::path::{FolderCache, SourcePath, if_reachable};
use crate::fs::{Stat, stat_at};
use crate::state::{KEY, LEDGER};

/// Whether a path that is a symbolic link means the link or its target.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Links {
    Follow,
    Keep,
}

impl Links {
    fn flags(self) -> AtFlags {
        if self == Self::Follow { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW }
    }
}

/// Any change to a file changes this. Unlike the other times, `changed` cannot be set back.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Version {
    pub inode: u64,
    pub size: u64,
    pub modified: Timestamp,
    pub changed: Timestamp,
}

impl From<Stat> for Version {
    fn from(Stat { inode, size, modified, changed, .. }: Stat) -> Self {
        Self { inode, size, modified, changed }
    }
}

impl Version {
    /// The same but for the time of change, which a rename, a `chmod` or a new hard link moves too.
    pub fn looks_like(self, other: impl Into<Self>) -> bool {
        self == Self { changed: self.changed, ..other.into() }
    }
}

pub fn stat(path: &Path, links: Links) -> io::Result<Stat> {
    stat_at(CWD, path, links.flags())
}

/// Repeats a call for as long as another program may reasonably keep the file.
fn wait_while_busy<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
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
pub struct SourceFile(File);

impl SourceFile {
    /// For a file that a person named.
    pub fn open(path: &Path, links: Links) -> io::Result<Self> {
        Self::open_at(CWD, path, links)
    }

    fn open_at(folder: impl AsFd, path: &Path, links: Links) -> io::Result<Self> {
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

/// Makes it durable that these paths have come or gone.
pub fn flush_folders_of<'a>(paths: impl IntoIterator<Item = &'a Path>) -> io::Result<()> {
    paths
        .into_iter()
        .filter_map(Path::parent)
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .try_for_each(flush_folder)
}

/// Makes changes to a folder's names durable, where that can be asked for.
pub fn flush_folder(path: &Path) -> io::Result<()> {
    match sys::open(path, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).and_then(sys::fsync) {
        // It is gone, is not ours to open, or is on a volume that has no such call.
        Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::INVAL | Errno::ROFS) => Ok(()),
        result => Ok(result?),
    }
}

/// For a path that a person named, wherever its links lead.
pub fn is_in_state_folder(path: &Path) -> bool {
    let is_inside = |path: &Path| SourcePath::named(path).folder().is_ok_and(|folder| folder.is_state());
    is_inside(path) || path.canonicalize().is_ok_and(|resolved| is_inside(&resolved))
}

/// Whether this is the key or the ledger of a state folder.
pub fn is_state_file(folder: &SourceFolder, name: &std::ffi::OsStr) -> bool {
    (name == KEY || name.as_encoded_bytes().starts_with(LEDGER.as_bytes())) && folder.is_state()
}
