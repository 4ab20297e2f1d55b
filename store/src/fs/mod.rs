//! The one interface through which a receiver touches files.
//!
//! It is narrow so that [`simulated`] can stand in for it, fail any call and cut the power. Every
//! name is a single component, and none is followed if it is a symbolic link, so nothing reached
//! from a [`Folder`] lies outside it.
//!
//! Only a flush makes anything durable: a file's for its bytes and attributes, and a folder's for
//! the names in it. A rename needs both folders flushed. After a failed flush the bytes may still
//! read back and yet never reach the disk, so they must be written again.

mod real;
pub mod simulated;

use std::any::Any;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use eoj_protocol::types::Timestamp;
pub use real::RealDisk;
pub(crate) use real::stat_at;

pub trait Disk: Send + Sync {
    /// Opens a path that the operator gave, so it does follow links.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn Folder>>;
    /// Creates what is missing of `path`.
    fn create(&self, path: &Path) -> io::Result<()>;

    /// Makes each name on the way to `path` durable, whoever made it.
    fn flush_way_to(&self, path: &Path) -> io::Result<()>;
    /// The absolute path with links resolved, as far as it exists.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf>;
    /// Where the volume is mounted on which a resolved path lies, or would lie.
    fn mount_point(&self, path: &Path) -> PathBuf;
}

pub trait Folder: Any + Send + Sync {
    /// The name `.` stands for this folder, here and in [`set_attributes`](Self::set_attributes).
    fn stat(&self, name: &[u8]) -> io::Result<Stat>;
    fn list(&self, visit: &mut dyn FnMut(&[u8])) -> io::Result<()>;
    /// Fails with `NotADirectory` on a link.
    fn open_folder(&self, name: &[u8]) -> io::Result<Arc<dyn Folder>>;
    /// The umask applies to `mode`.
    fn create_folder(&self, name: &[u8], mode: u16) -> io::Result<()>;
    fn open_file(&self, name: &[u8], access: Access) -> io::Result<Arc<dyn File>>;
    fn create_link(&self, name: &[u8], target: &[u8]) -> io::Result<()>;
    fn read_link(&self, name: &[u8]) -> io::Result<Vec<u8>>;
    /// Setting a mode follows a link, so do it only on `.` or in a folder that nobody else can write.
    fn set_attributes(&self, name: &[u8], attributes: Attributes) -> io::Result<()>;
    fn rename(&self, name: &[u8], to: &dyn Folder, new_name: &[u8], existing: Existing) -> io::Result<()>;
    /// Gives a file a second name, which must be free.
    fn hard_link(&self, name: &[u8], to: &dyn Folder, new_name: &[u8]) -> io::Result<()>;
    /// Removes a file or a link.
    fn remove(&self, name: &[u8]) -> io::Result<()>;
    fn flush(&self) -> io::Result<()>;
    /// Flushes every file and folder of the volume. It fails if any write-back has since this handle was opened.
    fn flush_volume(&self) -> io::Result<()>;
    /// Fails as making a name here would, for want of permission.
    fn check_writable(&self) -> io::Result<()>;
    fn volume(&self) -> io::Result<VolumeInfo>;
    /// `false` if someone else has the lock. It lasts as long as this handle.
    fn try_lock(&self) -> io::Result<bool>;
}

pub trait File: Send + Sync {
    fn stat(&self) -> io::Result<Stat>;
    /// Fills `buffer`. What lies past the end of the file reads as zeros.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Makes a run read as zeros, as a hole where the volume can. It need not lengthen the file.
    fn clear(&self, offset: u64, length: usize) -> io::Result<()>;
    fn set_length(&self, length: u64) -> io::Result<()>;
    fn set_attributes(&self, attributes: Attributes) -> io::Result<()>;
    /// Asks the disk to start on a run now, so that a later flush has less to wait for. It promises nothing.
    fn start_flush(&self, offset: u64, length: usize);
    fn flush(&self) -> io::Result<()>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// Private to its owner. Fails if the name is taken.
    Create,
}

/// What a rename does when its new name is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    Keep,
    Replace,
}

/// `None` leaves one as it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Attributes {
    pub mode: Option<u16>,
    pub modified: Option<Timestamp>,
    pub group: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stat {
    pub kind: Kind,
    pub size: u64,
    /// Bytes on disk.
    pub stored: u64,
    pub mode: u16,
    pub modified: Timestamp,
    pub changed: Timestamp,
    /// When it was made, if the volume says.
    pub born: Option<Timestamp>,
    pub inode: u64,
    pub volume: VolumeId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    File,
    Folder,
    Link,
    Pipe,
    Socket,
    Device,
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::File => "a file",
            Self::Folder => "a folder",
            Self::Link => "a symbolic link",
            Self::Pipe => "a pipe",
            Self::Socket => "a socket",
            Self::Device => "a device",
        })
    }
}

/// Equal for two folders between which a rename works.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct VolumeId {
    pub device: u64,
    pub mount: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct VolumeInfo {
    /// `None` if the volume does not say.
    pub free: Option<u64>,
    /// Whether [`Folder::flush_volume`] keeps its promise here. Elsewhere each file needs its own flush.
    pub flushes_whole: bool,
}

/// Turns "no such file" into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
