//! Extended attributes on Linux.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use eoj_protocol::wire::Xattr;
use rustix::buffer::{SpareCapacity, spare_capacity};
use rustix::fs::{self as sys, XattrFlags};
use rustix::io::Errno;

use crate::interface::Links;

/// The most that Linux allows, for a value and for a list of names.
const LONGEST: usize = 64 << 10;

pub enum Holder<'a> {
    Open(BorrowedFd<'a>),
    /// No call takes a folder's handle and a name, so this is a path through that handle.
    Path(Vec<u8>, Links),
}

impl Holder<'_> {
    pub fn named(folder: BorrowedFd, name: &[u8], links: Links) -> Self {
        Self::Path([format!("/proc/self/fd/{}/", folder.as_raw_fd()).as_bytes(), name].concat(), links)
    }

    pub fn read(&self, wanted: &dyn Fn(&[u8]) -> bool) -> io::Result<Vec<Xattr>> {
        let names = match read_into(|buffer| self.list(buffer)) {
            Err(Errno::OPNOTSUPP) => return Ok(Vec::new()),
            names => names?,
        };
        let mut xattrs = Vec::new();
        for name in names.split(|&byte| byte == 0).filter(|name| !name.is_empty() && wanted(name)) {
            match self.value(name) {
                Err(Errno::NODATA) => {}
                value => xattrs.push(Xattr { name: name.to_vec().into(), value: value?.into() }),
            }
        }
        Ok(xattrs)
    }

    pub fn value(&self, name: &[u8]) -> Result<Vec<u8>, Errno> {
        read_into(|buffer| self.get(name, buffer))
    }

    /// It follows no link.
    pub fn set(&self, name: &[u8], value: Option<&[u8]>) -> io::Result<()> {
        Ok(match (self, value) {
            (Self::Open(file), Some(value)) => sys::fsetxattr(file, name, value, XattrFlags::empty()),
            (Self::Open(file), None) => sys::fremovexattr(file, name),
            (Self::Path(path, _), Some(value)) => sys::lsetxattr(path.as_slice(), name, value, XattrFlags::empty()),
            (Self::Path(path, _), None) => sys::lremovexattr(path.as_slice(), name),
        }?)
    }

    fn list(&self, buffer: SpareCapacity<u8>) -> Result<usize, Errno> {
        match self {
            Self::Open(file) => sys::flistxattr(file, buffer),
            Self::Path(path, Links::Follow) => sys::listxattr(path.as_slice(), buffer),
            Self::Path(path, Links::Keep) => sys::llistxattr(path.as_slice(), buffer),
        }
    }

    fn get(&self, name: &[u8], buffer: SpareCapacity<u8>) -> Result<usize, Errno> {
        match self {
            Self::Open(file) => sys::fgetxattr(file, name, buffer),
            Self::Path(path, Links::Follow) => sys::getxattr(path.as_slice(), name, buffer),
            Self::Path(path, Links::Keep) => sys::lgetxattr(path.as_slice(), name, buffer),
        }
    }
}

/// The kernel allocates as much as it is offered, so a small buffer is tried first.
fn read_into(call: impl Fn(SpareCapacity<u8>) -> Result<usize, Errno>) -> Result<Vec<u8>, Errno> {
    let read = |capacity| {
        let mut bytes = Vec::with_capacity(capacity);
        call(spare_capacity(&mut bytes))?;
        bytes.shrink_to_fit();
        Ok(bytes)
    };
    match read(256) {
        Err(Errno::RANGE) => read(LONGEST),
        read => read,
    }
}
