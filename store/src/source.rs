//! A sender's view of the files that it sends.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use eoj_protocol::limits::MAX_NAME;
use eoj_protocol::types::{Hash, Timestamp};
use rustix::fs::{self as sys, AtFlags, CWD, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::fs::{Disk, RealDisk, Stat, if_present, stat_at};
use crate::names::{free_number, with_suffix};

/// Whether a path that is a symbolic link means the link or its target.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Links {
    Follow,
    Keep,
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

/// Fails with `AlreadyExists` if `to` is taken.
pub fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    match sys::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // Network volumes lack the flag. Unlinking `from` after a hard link could hit a newer file of that name.
        Err(Errno::INVAL) if stat(to, Links::Keep).is_ok() => Err(Errno::EXIST.into()),
        Err(Errno::INVAL) => std::fs::rename(from, to),
        result => Ok(result?),
    }
}

/// Moves a file to `to` or, if that is taken, to the same name with a suffix, and says which. The names are not flushed.
pub fn move_to_free_name(from: &Path, to: &Path) -> io::Result<PathBuf> {
    let (folder, name) = to.parent().zip(to.file_name()).ok_or(Errno::INVAL)?;
    let numbered = |number| folder.join(OsStr::from_bytes(&with_suffix(name.as_bytes(), number, MAX_NAME)));
    let mut target = to.to_owned();
    loop {
        match rename_new(from, &target) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let is_free = |number| if_present(stat(&numbered(number), Links::Keep)).map(|stat| stat.is_none());
                target = numbered(free_number(is_free)?.ok_or(error)?);
            }
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => return copy_across(from, folder, to),
            moved => return moved.map(|()| target),
        }
    }
}

/// The original goes only once the copy is durable under its final name.
fn copy_across(from: &Path, folder: &Path, to: &Path) -> io::Result<PathBuf> {
    // The name follows from the original's, so that a try after a crash reuses what that left.
    let copy = folder.join(format!(".eoj-copy-{}", Hash::of(from.as_os_str().as_bytes())));
    let finish = || {
        if_present(std::fs::remove_file(&copy))?;
        std::fs::copy(from, &copy)?;
        let file = File::open(&copy)?;
        file.set_modified(from.metadata()?.modified()?)?;
        file.sync_all()?;
        move_to_free_name(&copy, to)
    };
    let target = finish().inspect_err(|_| _ = std::fs::remove_file(&copy))?;
    RealDisk.flush_way_to(&target)?;
    std::fs::remove_file(from).map(|()| target)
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
