//! The storage interface on Linux.

use std::any::Any;
use std::io;
use std::num::NonZeroU64;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use eoj_protocol::types::Timestamp;
use parking_lot::Mutex;
use rustix::fs::{self as sys, AtFlags, FallocateFlags, FileType, Gid, Mode, OFlags, RenameFlags, StatxFlags};
use rustix::io::Errno;

use super::{Access, Attributes, Disk, Existing, File, Folder, Kind, Stat, VolumeId, VolumeInfo, if_present};

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

pub struct RealDisk;

impl Disk for RealDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn Folder>> {
        Ok(Arc::new(RealFolder(sys::open(path, FOLDER, Mode::empty())?)))
    }

    fn create(&self, path: &Path) -> io::Result<()> {
        std::fs::create_dir_all(path)
    }

    fn flush_way_to(&self, path: &Path) -> io::Result<()> {
        let top = self.mount_point(path);
        path.ancestors().skip(1).take_while(|above| above.starts_with(&top)).try_for_each(crate::source::flush_folder)
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let path = std::path::absolute(path)?;
        match (if_present(path.canonicalize())?, path.parent(), path.file_name()) {
            (Some(resolved), ..) => Ok(resolved),
            (None, Some(parent), Some(name)) => Ok(self.resolve(parent)?.join(name)),
            _ => Err(Errno::NOENT.into()),
        }
    }

    fn mount_point(&self, path: &Path) -> PathBuf {
        let volume = |path| stat_at(sys::CWD, path, AtFlags::empty()).ok().map(|stat| stat.volume);
        let own = path.ancestors().find_map(volume);
        path.ancestors().filter(|&path| volume(path) == own).last().unwrap_or(path).into()
    }
}

struct RealFolder(OwnedFd);

impl Folder for RealFolder {
    fn stat(&self, name: &[u8]) -> io::Result<Stat> {
        stat_at(&self.0, name, AtFlags::SYMLINK_NOFOLLOW)
    }

    fn list(&self, visit: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        for entry in sys::Dir::read_from(&self.0)? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => visit(name),
            }
        }
        Ok(())
    }

    fn open_folder(&self, name: &[u8]) -> io::Result<Arc<dyn Folder>> {
        Ok(Arc::new(Self(sys::openat(&self.0, name, FOLDER | OFlags::NOFOLLOW, Mode::empty())?)))
    }

    fn create_folder(&self, name: &[u8], mode: u16) -> io::Result<()> {
        Ok(sys::mkdirat(&self.0, name, Mode::from_raw_mode(mode.into()))?)
    }

    fn open_file(&self, name: &[u8], access: Access) -> io::Result<Arc<dyn File>> {
        let access = match access {
            Access::Read => OFlags::RDONLY,
            Access::Write => OFlags::RDWR,
            Access::Create => OFlags::RDWR | OFlags::CREATE | OFlags::EXCL,
        };
        // Without NONBLOCK, a pipe put in a file's place would hang the open.
        let flags = access | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK;
        Ok(Arc::new(RealFile(sys::openat(&self.0, name, flags, Mode::RUSR | Mode::WUSR)?.into(), Mutex::new(()))))
    }

    fn create_link(&self, name: &[u8], target: &[u8]) -> io::Result<()> {
        Ok(sys::symlinkat(target, &self.0, name)?)
    }

    fn read_link(&self, name: &[u8]) -> io::Result<Vec<u8>> {
        Ok(sys::readlinkat(&self.0, name, Vec::new())?.into_bytes())
    }

    fn set_attributes(&self, name: &[u8], attributes: Attributes) -> io::Result<()> {
        if name == b"." {
            return set_attributes(&self.0, attributes);
        }
        if let Some(group) = attributes.group {
            sys::chownat(&self.0, name, None, Some(Gid::from_raw(group)), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        if let Some(mode) = attributes.mode {
            sys::chmodat(&self.0, name, Mode::from_raw_mode(mode.into()), AtFlags::empty())?;
        }
        if let Some(modified) = attributes.modified {
            sys::utimensat(&self.0, name, &times(modified), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(())
    }

    fn rename(&self, name: &[u8], to: &dyn Folder, new_name: &[u8], existing: Existing) -> io::Result<()> {
        let to = &(to as &dyn Any).downcast_ref::<Self>().ok_or(Errno::XDEV)?.0;
        if existing == Existing::Replace {
            return Ok(sys::renameat(&self.0, name, to, new_name)?);
        }
        match sys::renameat_with(&self.0, name, to, new_name, RenameFlags::NOREPLACE) {
            // NFS lacks the flag, but its hard links refuse a taken name too.
            Err(Errno::INVAL) => {
                sys::linkat(&self.0, name, to, new_name, AtFlags::empty())?;
                self.remove(name)
            }
            result => Ok(result?),
        }
    }

    fn hard_link(&self, name: &[u8], to: &dyn Folder, new_name: &[u8]) -> io::Result<()> {
        let to = &(to as &dyn Any).downcast_ref::<Self>().ok_or(Errno::XDEV)?.0;
        Ok(sys::linkat(&self.0, name, to, new_name, AtFlags::empty())?)
    }

    fn remove(&self, name: &[u8]) -> io::Result<()> {
        Ok(sys::unlinkat(&self.0, name, AtFlags::empty())?)
    }

    fn flush(&self) -> io::Result<()> {
        Ok(sys::fsync(&self.0)?)
    }

    fn flush_volume(&self) -> io::Result<()> {
        Ok(sys::syncfs(&self.0)?)
    }

    fn check_writable(&self) -> io::Result<()> {
        Ok(sys::accessat(&self.0, ".", sys::Access::WRITE_OK, AtFlags::EACCESS)?)
    }

    fn volume(&self) -> io::Result<VolumeInfo> {
        // ext4, XFS, Btrfs and tmpfs. On FUSE and network volumes, syncfs may never reach the server.
        const LOCAL: [u32; 4] = [0xEF53, 0x5846_5342, 0x9123_683E, 0x0102_1994];
        // Before Linux 5.8, syncfs reported no write errors.
        static REPORTS_ERRORS: LazyLock<bool> = LazyLock::new(|| {
            let release = rustix::system::uname().release().to_string_lossy().into_owned();
            release.split(['.', '-']).take(2).map(|part| part.parse().unwrap_or(0)).ge([5, 8])
        });
        let info = sys::fstatfs(&self.0)?;
        Ok(VolumeInfo {
            free: (info.f_blocks > 0).then(|| info.f_bavail.saturating_mul(info.f_frsize as u64)),
            flushes_whole: *REPORTS_ERRORS && LOCAL.contains(&(info.f_type as u32)),
        })
    }

    fn try_lock(&self) -> io::Result<bool> {
        match sys::flock(&self.0, sys::FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => Ok(false),
            result => Ok(result.map(|()| true)?),
        }
    }
}

/// The kernel lets one thread write to a file at a time, and has the others spin. Behind the lock they sleep.
struct RealFile(std::fs::File, Mutex<()>);

impl File for RealFile {
    fn stat(&self) -> io::Result<Stat> {
        stat_at(&self.0, "", AtFlags::EMPTY_PATH)
    }

    fn read(&self, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            match rustix::io::retry_on_intr(|| rustix::io::pread(&self.0, &mut *buffer, offset))? {
                0 => break,
                count => (offset, buffer) = (offset + count as u64, &mut buffer[count..]),
            }
        }
        buffer.fill(0);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let _turn = self.1.lock();
        self.0.write_all_at(bytes, offset)
    }

    fn clear(&self, offset: u64, length: usize) -> io::Result<()> {
        match sys::fallocate(&self.0, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, length as u64) {
            Err(Errno::OPNOTSUPP) => self.write(offset, &vec![0; length]),
            result => Ok(result?),
        }
    }

    fn set_length(&self, length: u64) -> io::Result<()> {
        self.0.set_len(length)
    }

    fn set_attributes(&self, attributes: Attributes) -> io::Result<()> {
        set_attributes(&self.0, attributes)
    }

    // This advice starts write-back of the run, and drops only pages that are clean already.
    fn start_flush(&self, offset: u64, length: usize) {
        _ = sys::fadvise(&self.0, offset, NonZeroU64::new(length as u64), sys::Advice::DontNeed);
    }

    fn flush(&self) -> io::Result<()> {
        self.0.sync_all()
    }
}

fn set_attributes(file: impl AsFd, attributes: Attributes) -> io::Result<()> {
    if let Some(group) = attributes.group {
        sys::fchown(&file, None, Some(Gid::from_raw(group)))?;
    }
    if let Some(mode) = attributes.mode {
        sys::fchmod(&file, Mode::from_raw_mode(mode.into()))?;
    }
    if let Some(modified) = attributes.modified {
        sys::futimens(&file, &times(modified))?;
    }
    Ok(())
}

fn times(modified: Timestamp) -> sys::Timestamps {
    sys::Timestamps {
        last_access: sys::Timespec { tv_sec: 0, tv_nsec: sys::UTIME_OMIT },
        last_modification: sys::Timespec { tv_sec: modified.seconds(), tv_nsec: modified.nanos().into() },
    }
}

pub(crate) fn stat_at(folder: impl AsFd, path: impl rustix::path::Arg, flags: AtFlags) -> io::Result<Stat> {
    let stat = sys::statx(folder, path, flags, StatxFlags::BASIC_STATS | StatxFlags::MNT_ID | StatxFlags::BTIME)?;
    Ok(Stat {
        kind: match FileType::from_raw_mode(stat.stx_mode.into()) {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Folder,
            FileType::Symlink => Kind::Link,
            FileType::Fifo => Kind::Pipe,
            FileType::Socket => Kind::Socket,
            _ => Kind::Device,
        },
        size: stat.stx_size,
        stored: stat.stx_blocks.saturating_mul(512),
        mode: stat.stx_mode & 0o7777,
        modified: Timestamp::new(stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec),
        changed: Timestamp::new(stat.stx_ctime.tv_sec, stat.stx_ctime.tv_nsec),
        born: (stat.stx_mask & StatxFlags::BTIME.bits() != 0)
            .then(|| Timestamp::new(stat.stx_btime.tv_sec, stat.stx_btime.tv_nsec)),
        inode: stat.stx_ino,
        volume: VolumeId { device: sys::makedev(stat.stx_dev_major, stat.stx_dev_minor), mount: stat.stx_mnt_id },
    })
}
