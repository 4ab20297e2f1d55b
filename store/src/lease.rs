//! Asks the kernel whether a file is open, by taking a lease on it and dropping that at once.

use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::{self as sys, Mode, OFlags};
use rustix::io::Errno;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Free,
    Open,
    /// On a network volume, or for another owner's file without `CAP_LEASE`.
    Unknown,
}

pub fn open_for_writing(path: &Path) -> Use {
    ask(path, libc::F_RDLCK)
}

pub fn open_at_all(path: &Path) -> Use {
    ask(path, libc::F_WRLCK)
}

fn ask(path: &Path, lease: libc::c_int) -> Use {
    /// The same on every Linux architecture that Rust supports. libc does not name it.
    const F_SETSIG: libc::c_int = 10;
    /// NFS, SMB in its three forms, FUSE, Ceph, 9P, AFS, GFS2, OCFS2 and Lustre. A lease sees only this host's writers.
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

    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::NOCTTY;
    let file = match sys::open(path, flags, Mode::empty()) {
        Ok(file) => file,
        // Someone else has a write lease, as Samba does for a client.
        Err(Errno::WOULDBLOCK) => return Use::Open,
        Err(_) => return Use::Unknown,
    };
    if sys::fstatfs(&file).is_ok_and(|volume| SHARED.contains(&(volume.f_type as u32))) {
        return Use::Unknown;
    }
    #[expect(unsafe_code, reason = "no safe wrapper has leases")]
    let control = |command, value: libc::c_int| {
        // SAFETY: the descriptor is open, and these commands take a plain number.
        if unsafe { libc::fcntl(file.as_raw_fd(), command, value) } == 0 {
            Ok(())
        } else {
            Err(io::Error::last_os_error())
        }
    };
    // Whoever opens the file meanwhile makes the kernel signal us. The default, SIGIO, kills; SIGURG is ignored.
    match control(F_SETSIG, libc::SIGURG).and_then(|()| control(libc::F_SETLEASE, lease)) {
        Ok(()) => {
            // A hook that is being started shares the descriptor for a moment, so closing it is not enough.
            _ = control(libc::F_SETLEASE, libc::F_UNLCK);
            Use::Free
        }
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Use::Open,
        Err(_) => Use::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    #[test]
    fn tells_writers_from_readers() {
        let writer = tempfile::NamedTempFile::new().unwrap();
        let both = |path: &Path| (open_for_writing(path), open_at_all(path));
        assert_eq!(both(writer.path()), (Use::Open, Use::Open));
        let path = writer.into_temp_path();
        let reader = File::open(&path).unwrap();
        assert_eq!(both(&path), (Use::Free, Use::Open));
        drop(reader);
        assert_eq!(both(&path), (Use::Free, Use::Free));
    }

    #[test]
    fn a_writer_that_opens_meanwhile_does_not_kill_us() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        std::thread::scope(|scope| {
            let writer =
                scope.spawn(|| (0..20_000).for_each(|_| drop(File::options().write(true).open(&path).unwrap())));
            while !writer.is_finished() {
                assert_ne!(open_for_writing(&path), Use::Unknown);
            }
        });
    }
}
