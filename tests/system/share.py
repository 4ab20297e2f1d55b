"""share.py FOLDER MOUNT [FAULT...]: shows FOLDER at MOUNT as a network share would.

It holds each descriptor's writes until that one is closed or flushed. While the file `full` is in the working
folder they are lost then, and only that call reports it. The faults:

  no-fsync    fsync does nothing, so that only close reports
  no-times    setting a file's times is refused
  slow        reading and writing take a second for every 5 MB
"""

import errno
import os
import sys
import time

from fusepy import FUSE, FuseOSError, Operations

folder, mount, *faults = sys.argv[1:]


def take_time_for(length):
    if "slow" in faults:
        time.sleep(length / 5e6)


class Share(Operations):
    use_ns = True
    # Without this, libfuse 2 reports success for a call that sets only one of the two times, and drops it.
    flag_utime_omit_ok = "no-times" in faults
    held = {}

    mkdir, rmdir, unlink, chmod, chown, readlink = map(
        staticmethod, [os.mkdir, os.rmdir, os.unlink, os.chmod, os.chown, os.readlink]
    )

    def __call__(self, operation, path, *arguments):
        return super().__call__(operation, folder + (path or ""), *arguments)

    def getattr(self, path, descriptor=None):
        stat = os.fstat(descriptor) if descriptor in self.held else os.lstat(path)
        plain = {f"st_{key}": getattr(stat, f"st_{key}") for key in "mode nlink size uid gid ino blocks".split()}
        return plain | {f"st_{key}time": getattr(stat, f"st_{key}time_ns") for key in "amc"}

    def statfs(self, path):
        stat = os.statvfs(folder)
        return {key: getattr(stat, key) for key in "f_bsize f_frsize f_blocks f_bfree f_bavail f_namemax".split()}

    def readdir(self, path, descriptor):
        return [".", "..", *os.listdir(path)]

    def rename(self, path, new):
        os.rename(path, folder + new)

    def link(self, path, existing):
        os.link(folder + existing, path)

    def symlink(self, path, target):
        os.symlink(target, path)

    def utimens(self, path, times):
        if "no-times" in faults:
            raise FuseOSError(errno.EPERM)
        os.utime(path, ns=times, follow_symlinks=False)

    def truncate(self, path, length, descriptor=None):
        os.truncate(path, length)

    def open(self, path, flags, mode=0):
        descriptor = os.open(path, os.O_RDWR | flags & os.O_CREAT, mode)
        self.held[descriptor] = []
        return descriptor

    def create(self, path, mode):
        return self.open(path, os.O_CREAT, mode)

    def read(self, path, length, offset, descriptor):
        take_time_for(length)
        self.flush(path, descriptor)
        return os.pread(descriptor, length, offset)

    def write(self, path, data, offset, descriptor):
        take_time_for(len(data))
        self.held[descriptor].append((data, offset))
        return len(data)

    def flush(self, path, descriptor):
        writes, self.held[descriptor] = self.held[descriptor], []
        # A full volume still takes the few bytes of a record, in a block that it has already.
        if os.path.exists("full") and any(len(data) >= 4096 for data, _ in writes):
            raise FuseOSError(errno.ENOSPC)
        for data, offset in writes:
            os.pwrite(descriptor, data, offset)

    def fsync(self, path, only_data, descriptor):
        if "no-fsync" not in faults:
            self.flush(path, descriptor)

    def release(self, path, descriptor):
        del self.held[descriptor]
        os.close(descriptor)


FUSE(Share(), mount, foreground=True, nothreads=True, use_ino=True, big_writes=True)
