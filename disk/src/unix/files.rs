//! The storage interface on Linux.

use std::any::Any;
use std::io;
use std::num::NonZeroU64;
use std::os::fd::{AsFd, AsRawFd, IntoRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use eoj_protocol::types::{Hash, Printable, Timestamp};
use eoj_protocol::wire::Xattr;
use parking_lot::Mutex;
use rustix::fs::{
    self as sys, AtFlags, FallocateFlags, FileType, Gid, IFlags, Mode, OFlags, RenameFlags, StatxFlags, Uid,
};
use rustix::io::Errno;

use super::lease;
use super::xattrs::Holder;
use crate::inheritance::mode_of_acl;
use crate::{
    Access, Attributes, Disk, Existing, File, Folder, Inheritance, Kind, Links, SETGID, Stat, Use, Users, VolumeId,
    VolumeInfo, if_present,
};

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
const PRIVATE: Mode = Mode::RUSR.union(Mode::WUSR);

/// Needs no right to list the folder.
const FOLDER_TO_PASS: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

pub struct RealDisk;

impl RealDisk {
    pub fn shared() -> Arc<dyn Disk> {
        Arc::new(Self)
    }
}

impl Disk for RealDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn Folder>> {
        Ok(Arc::new(RealFolder(sys::open(path, FOLDER, Mode::empty())?)))
    }

    fn enter(&self, path: &Path) -> io::Result<Arc<dyn Folder>> {
        Ok(Arc::new(RealFolder(sys::open(path, FOLDER_TO_PASS, Mode::empty())?)))
    }

    fn stat(&self, path: &Path, links: Links) -> io::Result<Stat> {
        stat_at(sys::CWD, path, if links == Links::Follow { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW })
    }

    fn create(&self, path: &Path) -> io::Result<()> {
        std::fs::create_dir_all(path)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        match sys::open(path, FOLDER, Mode::empty()).and_then(sys::fsync) {
            // It is gone, is not ours to open, or is on a volume that has no such call.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::INVAL | Errno::ROFS) => Ok(()),
            result => Ok(result?),
        }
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

impl RealFolder {
    fn of(folder: &dyn Folder) -> io::Result<&Self> {
        Ok((folder as &dyn Any).downcast_ref::<Self>().ok_or(Errno::XDEV)?)
    }

    /// Creates a file with no name in `parent`, where nobody can see it, and gives it one here.
    fn create_unnamed_in(&self, name: &[u8], parent: &Self) -> io::Result<Arc<dyn File>> {
        let file = sys::openat(&parent.0, ".", OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, PRIVATE)?;
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        sys::linkat(sys::CWD, path, &self.0, name, AtFlags::SYMLINK_FOLLOW)?;
        Ok(RealFile::shared(file))
    }

    /// For what cannot be made without a name. It has a hidden one in `parent` for a moment.
    fn create_by_way_of(
        &self,
        name: &[u8],
        parent: &dyn Folder,
        create: impl FnOnce(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let temporary = format!(".eoj-new-{}", Printable(name));
        let temporary = temporary.as_bytes();
        if_present(parent.remove(temporary))?;
        create(temporary)?;
        parent.rename(temporary, self, name, Existing::Keep).inspect_err(|_| _ = parent.remove(temporary))
    }

    /// Empty if it has none, or the volume has no such thing.
    fn extended_attribute(&self, name: &str) -> Vec<u8> {
        Holder::Open(self.0.as_fd()).value(name.as_bytes()).unwrap_or_default()
    }
}

impl Folder for RealFolder {
    fn stat(&self, name: &[u8]) -> io::Result<Stat> {
        if name == b"." {
            return stat_at(&self.0, "", AtFlags::EMPTY_PATH);
        }
        stat_at(&self.0, name, AtFlags::SYMLINK_NOFOLLOW)
    }

    fn stat_through_link(&self, name: &[u8]) -> io::Result<Stat> {
        stat_at(&self.0, name, AtFlags::empty())
    }

    fn list(&self, visit: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        for entry in sys::Dir::new(sys::openat(&self.0, ".", FOLDER, Mode::empty())?)? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => visit(name),
            }
        }
        Ok(())
    }

    fn list_kinds(&self, visit: &mut dyn FnMut(&[u8], Kind)) -> io::Result<()> {
        for entry in sys::Dir::new(sys::openat(&self.0, ".", FOLDER, Mode::empty())?)? {
            let entry = entry?;
            match (entry.file_name().to_bytes(), entry.file_type()) {
                (b"." | b"..", _) => {}
                (name, FileType::Unknown) => {
                    if_present(self.stat(name))?.into_iter().for_each(|stat| visit(name, stat.kind))
                }
                (name, file_type) => visit(name, kind_of(file_type)),
            }
        }
        Ok(())
    }

    fn open_folder(&self, name: &[u8]) -> io::Result<Arc<dyn Folder>> {
        Ok(Arc::new(Self(sys::openat(&self.0, name, FOLDER | OFlags::NOFOLLOW, Mode::empty())?)))
    }

    fn enter(&self, name: &[u8]) -> io::Result<Arc<dyn Folder>> {
        Ok(Arc::new(Self(sys::openat(&self.0, name, FOLDER_TO_PASS | OFlags::NOFOLLOW, Mode::empty())?)))
    }

    fn use_of(&self, name: &[u8], users: Users) -> Use {
        lease::ask(self.0.as_fd(), name, users, |file| volume_of(file).is_ok_and(|volume| volume.is_shared))
    }

    fn create_folder(&self, name: &[u8], mode: u16) -> io::Result<()> {
        Ok(sys::mkdirat(&self.0, name, Mode::from_raw_mode(mode.into()))?)
    }

    fn open_file(&self, name: &[u8], access: Access) -> io::Result<Arc<dyn File>> {
        let access = match access {
            Access::Read => OFlags::RDONLY | OFlags::NOFOLLOW,
            Access::ReadThroughLink => OFlags::RDONLY,
            Access::Write => OFlags::RDWR | OFlags::NOFOLLOW,
            Access::Create => OFlags::RDWR | OFlags::CREATE | OFlags::EXCL,
        };
        // Without NONBLOCK, a pipe put in a file's place would hang the open.
        let flags = access | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        Ok(RealFile::shared(sys::openat(&self.0, name, flags, PRIVATE)?))
    }

    fn create_as_in(&self, name: &[u8], parent: &dyn Folder) -> io::Result<Arc<dyn File>> {
        match self.create_unnamed_in(name, Self::of(parent)?) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {}
            created => return created,
        }
        // Network volumes have no unnamed files.
        self.create_by_way_of(name, parent, |temporary| parent.open_file(temporary, Access::Create).map(drop))?;
        self.open_file(name, Access::Write)
    }

    fn create_link_as_in(&self, name: &[u8], target: &[u8], parent: &dyn Folder) -> io::Result<()> {
        self.create_by_way_of(name, parent, |temporary| parent.create_link(temporary, target))
    }

    fn stop_passing_on_project(&self) -> io::Result<()> {
        Ok(sys::ioctl_setflags(&self.0, sys::ioctl_getflags(&self.0)? - IFlags::PROJECT_INHERIT)?)
    }

    fn inheritance(&self) -> io::Result<Inheritance> {
        const CASEFOLD: u32 = 0x4000_0000;
        /// Compression and its opposite, synchronous writes, no dump, no access times, encryption, journalled data,
        /// no copy on write, and direct access.
        const PASSED_ON: u32 = 0x4 | 0x400 | 0x8 | 0x40 | 0x80 | 0x800 | 0x4000 | 0x80_0000 | 0x200_0000;
        const OTHERS: [&str; 4] = ["security.selinux", "system.nfs4_acl", "system.cifs_acl", "btrfs.compression"];

        let stat = self.stat(b".")?;
        let flags =
            if self.volume()?.is_shared { 0 } else { sys::ioctl_getflags(&self.0).map_or(0, |flags| flags.bits()) };
        let acl = self.extended_attribute("system.posix_acl_default");
        let (others, passed_on) = (OTHERS.map(|name| self.extended_attribute(name)), (flags & PASSED_ON).to_le_bytes());
        let parts = others.iter().map(Vec::as_slice).chain([&acl[..], &passed_on]);
        Ok(Inheritance {
            group: (stat.mode & SETGID != 0).then_some(stat.group),
            mode_limit: mode_of_acl(&acl),
            digest: Hash::of_parts("eoj inheritance", parts),
            has_project: flags & IFlags::PROJECT_INHERIT.bits() != 0,
            folds_names: flags & CASEFOLD != 0,
        })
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
        if let Some((owner, group)) = ids(attributes) {
            sys::chownat(&self.0, name, owner, group, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        if let Some(mode) = attributes.mode {
            sys::chmodat(&self.0, name, Mode::from_raw_mode(mode.into()), AtFlags::empty())?;
        }
        if let Some(modified) = attributes.modified {
            sys::utimensat(&self.0, name, &times(modified), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(())
    }

    fn xattrs(&self, name: &[u8], links: Links, wanted: &dyn Fn(&[u8]) -> bool) -> io::Result<Vec<Xattr>> {
        Holder::named(self.0.as_fd(), name, links).read(wanted)
    }

    fn set_xattr(&self, name: &[u8], xattr: &[u8], value: Option<&[u8]>) -> io::Result<()> {
        Holder::named(self.0.as_fd(), name, Links::Keep).set(xattr, value)
    }

    fn rename_atomically(&self, name: &[u8], to: &dyn Folder, new_name: &[u8], existing: Existing) -> io::Result<()> {
        let to = &Self::of(to)?.0;
        if existing == Existing::Replace {
            return Ok(sys::renameat(&self.0, name, to, new_name)?);
        }
        match sys::renameat_with(&self.0, name, to, new_name, RenameFlags::NOREPLACE) {
            Err(Errno::INVAL) => {
                // The caller will look for the name, and a share must not answer that from its cache.
                _ = stat_at(to, "", AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC);
                Err(Errno::OPNOTSUPP.into())
            }
            result => Ok(result?),
        }
    }

    fn hard_link(&self, name: &[u8], to: &dyn Folder, new_name: &[u8]) -> io::Result<()> {
        Ok(sys::linkat(&self.0, name, &Self::of(to)?.0, new_name, AtFlags::empty())?)
    }

    fn remove(&self, name: &[u8]) -> io::Result<()> {
        Ok(sys::unlinkat(&self.0, name, AtFlags::empty())?)
    }

    fn remove_folder(&self, name: &[u8]) -> io::Result<()> {
        Ok(sys::unlinkat(&self.0, name, AtFlags::REMOVEDIR)?)
    }

    fn sync(&self) -> io::Result<()> {
        match sys::fsync(&self.0) {
            // The driver has no such call for folders, and leaves their names to its server.
            Err(Errno::INVAL | Errno::OPNOTSUPP | Errno::NOSYS) if !self.volume()?.is_posix => Ok(()),
            synced => Ok(synced?),
        }
    }

    fn sync_volume(&self) -> io::Result<()> {
        sys::syncfs(&self.0)?;
        // On a volume that has shut down or gone read-only, many kernels' syncfs does nothing and reports success.
        self.sync()
    }

    fn check_writable(&self) -> io::Result<()> {
        Ok(sys::accessat(&self.0, ".", sys::Access::WRITE_OK, AtFlags::EACCESS)?)
    }

    fn volume(&self) -> io::Result<VolumeInfo> {
        volume_of(&self.0)
    }

    fn try_lock(&self) -> io::Result<bool> {
        try_lock(&self.0)
    }
}

/// The kernel lets one thread write to a file at a time, and has the others spin. Behind the lock they sleep.
struct RealFile(std::fs::File, Mutex<()>);

impl RealFile {
    fn shared(file: OwnedFd) -> Arc<dyn File> {
        Arc::new(Self(file.into(), Mutex::new(())))
    }
}

impl File for RealFile {
    fn stat(&self) -> io::Result<Stat> {
        stat_at(&self.0, "", AtFlags::EMPTY_PATH)
    }

    fn read_some(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::io::retry_on_intr(|| rustix::io::pread(&self.0, &mut *buffer, offset))?)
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

    fn xattrs(&self, wanted: &dyn Fn(&[u8]) -> bool) -> io::Result<Vec<Xattr>> {
        Holder::Open(self.0.as_fd()).read(wanted)
    }

    fn set_xattr(&self, xattr: &[u8], value: Option<&[u8]>) -> io::Result<()> {
        Holder::Open(self.0.as_fd()).set(xattr, value)
    }

    // This advice starts write-back of the run, and drops only pages that are clean already.
    fn start_write_back(&self, offset: u64, length: usize) {
        _ = sys::fadvise(&self.0, offset, NonZeroU64::new(length as u64), sys::Advice::DontNeed);
    }

    fn drain(&self) -> io::Result<()> {
        drain(&self.0)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_all()?;
        self.drain()
    }

    fn try_lock(&self) -> io::Result<bool> {
        try_lock(&self.0)
    }
}

/// Closing any descriptor of a file does for its writes all that closing the last would, so this closes a copy.
#[expect(unsafe_code, reason = "dropping a descriptor throws away the error of close")]
fn drain(file: &std::fs::File) -> io::Result<()> {
    let copy = file.try_clone()?.into_raw_fd();
    // SAFETY: the copy is open, and nothing else knows of it.
    if unsafe { libc::close(copy) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn try_lock(file: impl AsFd) -> io::Result<bool> {
    match sys::flock(file, sys::FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::WOULDBLOCK) => Ok(false),
        result => Ok(result.map(|()| true)?),
    }
}

fn volume_of(file: impl AsFd) -> io::Result<VolumeInfo> {
    /// ext4, XFS, Btrfs and tmpfs.
    const POSIX: [u32; 4] = [0xEF53, 0x5846_5342, 0x9123_683E, TMPFS];
    const TMPFS: u32 = 0x0102_1994;
    /// NFS, SMB in its three forms, FUSE, Ceph, 9P, AFS, GFS2, OCFS2 and Lustre.
    const SHARED: [u32; 11] = [
        0x6969,
        0x517B,
        0xFF53_4D42,
        0xFE53_4D42,
        0x6573_5546,
        0x00C3_6400,
        0x0102_1997,
        0x5346_414F,
        0x0116_1970,
        0x7461_636F,
        0x0BD0_0BD0,
    ];
    // Before Linux 5.8, syncfs reported no write errors.
    static REPORTS_ERRORS: LazyLock<bool> = LazyLock::new(|| {
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        release.split(['.', '-']).take(2).map(|part| part.parse().unwrap_or(0)).ge([5, 8])
    });
    let info = sys::fstatfs(file)?;
    let is_posix = POSIX.contains(&(info.f_type as u32));
    Ok(VolumeInfo {
        free: (info.f_blocks > 0).then(|| info.f_bavail.saturating_mul(info.f_frsize as u64)),
        // On FUSE and network volumes, syncfs may never reach the server.
        syncs_whole: *REPORTS_ERRORS && is_posix,
        is_posix,
        is_shared: SHARED.contains(&(info.f_type as u32)),
        // On tmpfs, a write through a mapping need not.
        tracks_changes: is_posix && info.f_type as u32 != TMPFS,
    })
}

fn set_attributes(file: impl AsFd, attributes: Attributes) -> io::Result<()> {
    if let Some((owner, group)) = ids(attributes) {
        sys::fchown(&file, owner, group)?;
    }
    if let Some(mode) = attributes.mode {
        sys::fchmod(&file, Mode::from_raw_mode(mode.into()))?;
    }
    if let Some(modified) = attributes.modified {
        sys::futimens(&file, &times(modified))?;
    }
    Ok(())
}

/// `None` if neither is to change.
fn ids(Attributes { owner, group, .. }: Attributes) -> Option<(Option<Uid>, Option<Gid>)> {
    owner.or(group).map(|_| (owner.map(Uid::from_raw), group.map(Gid::from_raw)))
}

fn times(modified: Timestamp) -> sys::Timestamps {
    sys::Timestamps {
        // FUSE drivers such as exFAT's silently set neither time unless they are given both.
        last_access: sys::Timespec { tv_sec: 0, tv_nsec: sys::UTIME_NOW },
        last_modification: sys::Timespec { tv_sec: modified.seconds(), tv_nsec: modified.nanos().into() },
    }
}

fn kind_of(file_type: FileType) -> Kind {
    match file_type {
        FileType::RegularFile => Kind::File,
        FileType::Directory => Kind::Folder,
        FileType::Symlink => Kind::Link,
        FileType::Fifo => Kind::Pipe,
        FileType::Socket => Kind::Socket,
        _ => Kind::Device,
    }
}

fn stat_at(folder: impl AsFd, path: impl rustix::path::Arg, flags: AtFlags) -> io::Result<Stat> {
    let stat = sys::statx(folder, path, flags, StatxFlags::BASIC_STATS | StatxFlags::MNT_ID | StatxFlags::BTIME)?;
    Ok(Stat {
        kind: kind_of(FileType::from_raw_mode(stat.stx_mode.into())),
        size: stat.stx_size,
        stored: stat.stx_blocks.saturating_mul(512),
        mode: stat.stx_mode & 0o7777,
        owner: stat.stx_uid,
        group: stat.stx_gid,
        modified: Timestamp::new(stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec),
        changed: Timestamp::new(stat.stx_ctime.tv_sec, stat.stx_ctime.tv_nsec),
        born: (stat.stx_mask & StatxFlags::BTIME.bits() != 0)
            .then(|| Timestamp::new(stat.stx_btime.tv_sec, stat.stx_btime.tv_nsec)),
        inode: stat.stx_ino,
        links: stat.stx_nlink,
        volume: VolumeId { device: sys::makedev(stat.stx_dev_major, stat.stx_dev_minor), mount: stat.stx_mnt_id },
    })
}
