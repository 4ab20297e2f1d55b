//! Where a job's chunks are joined out of sight, and what is in the way of the file's name.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use eoj_disk::names::{free_number, with_suffix};
use eoj_disk::source::Version;
use eoj_disk::{Access, Context, Disk, Folder, Kind, Stat, check_name, if_present};
use eoj_protocol::limits::MAX_NAME;
use eoj_protocol::types::RelativePath;

use super::intent::{Joined, Known};
use crate::Error;
use crate::stream::{copy_to, hashed};

/// Chunks that were found to differ from the file at their name, so that they need not be joined again to tell.
#[derive(PartialEq)]
pub struct Clash(pub Vec<Known>, pub Version);

/// Where one job is staged.
pub struct Staging {
    pub into: Arc<dyn Folder>,
    pub folder: Arc<dyn Folder>,
    pub path: PathBuf,
    pub file: String,
    /// An empty file. Only while it is there does a staged file that is gone count as published.
    pub sentinel: String,
}

impl Staging {
    /// Why the volume cannot hold this name, if it cannot.
    pub fn check_name(&self, name: &[u8]) -> io::Result<Result<(), String>> {
        if self.folder.volume()?.is_posix {
            return Ok(Ok(()));
        }
        let scratch = format!("{}.scratch", self.file).into_bytes();
        if if_present(self.folder.stat(&scratch))?.is_none() {
            self.folder.create_folder(&scratch, 0o700)?;
        }
        let checked = check_name(&*self.folder.open_folder(&scratch)?, name)?;
        self.folder.remove_folder(&scratch).map(|()| checked)
    }

    pub fn flush(&self, disk: &dyn Disk) -> Result<(), Error> {
        Ok(self.folder.sync().and_then(|()| disk.sync_way_to(&self.path)).context("flush", || &self.path)?)
    }

    /// What is left here after a failure does no harm.
    pub fn clear(&self) {
        for name in [&self.sentinel, &self.file] {
            _ = self.folder.remove(name.as_bytes());
        }
    }
}

/// Through FTP, a file has no inode.
pub fn is_alike(chunk: Version, file: Stat) -> bool {
    chunk.size == file.size && [0, file.inode].contains(&chunk.inode)
}

/// Whether `old` has the joined content. If so, it is made durable, since the chunks are about to go.
pub fn holds(folder: &dyn Folder, joined: &Joined, old: Stat, path: &Path) -> Result<bool, Error> {
    if old.kind != Kind::File || old.size != joined.size {
        return Ok(false);
    }
    let file = folder.open_file(joined.name.as_bytes(), Access::Read).context("read", || path)?;
    let read = |offset, piece: &mut [u8]| file.read(offset, piece).context("read", || path);
    let is_same = hashed(&mut |sink| copy_to(0..old.size, read, sink), &mut |_| Ok(()))? == joined.hash;
    Ok(is_same.then(|| file.sync()).transpose().context("flush", || path)?.is_some())
}

pub fn free_name(folder: &dyn Folder, name: &RelativePath, path: &Path) -> Result<RelativePath, Error> {
    let numbered = |number| with_suffix(name.as_bytes(), number, MAX_NAME);
    let number = free_number(|number| if_present(folder.stat(&numbered(number))).map(|stat| stat.is_none()));
    let number =
        number.and_then(|number| number.ok_or(ErrorKind::AlreadyExists.into())).context("find a name for", || path)?;
    Ok(RelativePath::new(numbered(number))?)
}
