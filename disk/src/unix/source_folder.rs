use std::ffi::{OsStr, OsString};
use std::fs::{File, FileTimes};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use eoj_protocol::limits::MAX_NAME;
use eoj_protocol::types::{Hash, KeyPair};
use rustix::fs::{self as sys, AtFlags, CWD, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::errors::blame_name;
use super::files::{drain, stat_at};
use super::source_file::{SourceFile, flags_for, wait_while_busy};
use crate::interface::{Kind, Links, Stat, if_present, if_supported};
use crate::names::{free_number, with_suffix};

/// The files by which a state folder is known.
pub const KEY: &str = "key";
pub const LEDGER: &str = "ledger.db";

/// A handle that needs no right to list the folder.
const HANDLE: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// An open folder, which stays the same one whatever becomes of its path.
pub struct SourceFolder(OwnedFd);

impl SourceFolder {
    /// For a folder that a person named, so it follows links.
    pub fn open(path: &Path) -> io::Result<Self> {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        Ok(Self(sys::openat(CWD, path, HANDLE, Mode::empty())?))
    }

    /// Fails with `NotADirectory` on a link.
    pub fn enter(&self, name: &OsStr) -> io::Result<Self> {
        Ok(Self(sys::openat(&self.0, name, HANDLE | OFlags::NOFOLLOW, Mode::empty())?))
    }

    pub(crate) fn create_and_enter(&self, name: &OsStr) -> io::Result<Self> {
        if let Some(folder) = if_present(self.enter(name))? {
            return Ok(folder);
        }
        match sys::mkdirat(&self.0, name, Mode::from_raw_mode(0o777)) {
            Ok(()) | Err(Errno::EXIST) => self.enter(name),
            Err(error) => Err(error.into()),
        }
    }

    pub fn own_stat(&self) -> io::Result<Stat> {
        stat_at(&self.0, "", AtFlags::EMPTY_PATH)
    }

    pub fn stat(&self, name: &OsStr, links: Links) -> io::Result<Stat> {
        stat_at(&self.0, name, flags_for(links))
    }

    pub fn has(&self, name: &OsStr) -> bool {
        self.stat(name, Links::Keep).is_ok()
    }

    pub fn open_file(&self, name: &OsStr, links: Links) -> io::Result<SourceFile> {
        SourceFile::open_at(&self.0, name.as_ref(), links)
    }

    pub fn read_link(&self, name: &OsStr) -> io::Result<Vec<u8>> {
        Ok(sys::readlinkat(&self.0, name, Vec::new())?.into_bytes())
    }

    /// Sorted.
    pub fn list(&self) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in sys::Dir::new(self.open_for_reading()?)? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => names.push(OsString::from_vec(name.into())),
            }
        }
        names.sort_unstable();
        Ok(names)
    }

    /// Whether it is the state folder of any eoj, or a copy of one.
    pub fn is_state(&self) -> bool {
        let has_key = || {
            let is_small_file =
                self.stat(KEY.as_ref(), Links::Follow).is_ok_and(|key| key.kind == Kind::File && key.size < 256);
            is_small_file
                && match self.open_file(KEY.as_ref(), Links::Follow).and_then(|key| key.read_whole(1)) {
                    Ok(bytes) => KeyPair::from_secret_word(&String::from_utf8_lossy(&bytes)).is_ok(),
                    // A key that cannot be read can still be removed.
                    Err(_) => true,
                }
        };
        self.has(LEDGER.as_ref()) && has_key()
    }

    /// Removes a file or a link.
    pub fn remove(&self, name: &OsStr) -> io::Result<()> {
        wait_while_busy(|| Ok(sys::unlinkat(&self.0, name, AtFlags::empty())?))
    }

    /// Fails with `AlreadyExists` if the new name is taken.
    pub fn rename_new(&self, name: &OsStr, to: &Self, new_name: &OsStr) -> io::Result<()> {
        wait_while_busy(|| match sys::renameat_with(&self.0, name, &to.0, new_name, RenameFlags::NOREPLACE) {
            // Network volumes lack the flag. Unlinking `name` after a hard link could hit a newer file of that name.
            Err(Errno::INVAL | Errno::OPNOTSUPP) if to.has(new_name) => Err(Errno::EXIST.into()),
            Err(Errno::INVAL | Errno::OPNOTSUPP) => Ok(sys::renameat(&self.0, name, &to.0, new_name)?),
            result => Ok(result?),
        })
    }

    /// Moves a file to `wanted` or, if that is taken, to the same name with a suffix, and says which.
    /// The names are not flushed.
    pub fn move_to_free_name(&self, name: &OsStr, to: &Self, wanted: &OsStr) -> io::Result<OsString> {
        let numbered = |number| OsString::from_vec(with_suffix(wanted.as_bytes(), number, MAX_NAME));
        let mut target = wanted.to_owned();
        loop {
            match self.rename_new(name, to, &target) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    let is_free =
                        |number| if_present(to.stat(&numbered(number), Links::Keep)).map(|stat| stat.is_none());
                    target = numbered(free_number(is_free)?.ok_or(error)?);
                }
                Err(error) if error.kind() == ErrorKind::CrossesDevices => return self.copy_across(name, to, wanted),
                Err(error) if self.has(name) => return Err(blame_name(error)),
                moved => return moved.map(|()| target),
            }
        }
    }

    /// The original goes only once the copy is durable under its final name.
    fn copy_across(&self, name: &OsStr, to: &Self, wanted: &OsStr) -> io::Result<OsString> {
        let mut original = self.open_file(name, Links::Keep)?.0;
        let metadata = original.metadata()?;
        // The name follows from the original's, so that a try after a crash reuses what that left.
        let folder = self.own_stat()?.inode.to_le_bytes();
        let copy = OsString::from(format!(".eoj-copy-{}", Hash::of_parts("eoj copy", [&folder, name.as_bytes()])));
        let mut finish = || {
            if_present(to.remove(&copy))?;
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(sys::openat(&to.0, &copy, flags, Mode::RUSR | Mode::WUSR)?);
            io::copy(&mut original, &mut file)?;
            drain(&file)?;
            if_supported(file.set_permissions(metadata.permissions()))?;
            if_supported(
                file.set_times(FileTimes::new().set_accessed(metadata.accessed()?).set_modified(metadata.modified()?)),
            )?;
            file.sync_all()?;
            drop(file);
            to.move_to_free_name(&copy, to, wanted)
        };
        let target = finish().inspect_err(|_| _ = to.remove(&copy))?;
        to.sync_way_here()?;
        self.remove(name).map(|()| target)
    }

    /// Makes its names durable, and those on the way to it on its volume.
    fn sync_way_here(&self) -> io::Result<()> {
        let (mut folder, mut stat) = (self.enter(".".as_ref())?, self.own_stat()?);
        loop {
            if_supported(folder.open_for_reading().and_then(|folder| Ok(sys::fsync(folder)?)))?;
            let Ok(above) = folder.enter("..".as_ref()) else { return Ok(()) };
            let above_stat = above.own_stat()?;
            if above_stat.volume != stat.volume || above_stat.inode == stat.inode {
                return Ok(());
            }
            (folder, stat) = (above, above_stat);
        }
    }

    fn open_for_reading(&self) -> io::Result<OwnedFd> {
        Ok(sys::openat(&self.0, ".", OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
