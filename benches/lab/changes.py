"""Two versions of a file of about `mib` MiB, for each way in which `race` lets one change."""

import io
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path
from random import Random

MIB = 1 << 20
PAGE = 8192


def write_random(path: Path, mib: int, rng: Random) -> None:
    with open(path, "wb") as out:
        for _ in range(mib):
            out.write(rng.randbytes(MIB))


def rewritten(old: Path, new: Path, mib: int, rng: Random) -> None:
    """300 pages of 8 KiB."""
    write_random(old, mib, rng)
    shutil.copy(old, new)
    with open(new, "r+b") as out:
        for page in rng.sample(range(mib * MIB // PAGE), 300):
            out.seek(page * PAGE)
            out.write(rng.randbytes(PAGE))


def inserted(old: Path, new: Path, mib: int, rng: Random) -> None:
    """20 insertions of up to 100 bytes."""
    write_random(old, mib, rng)
    places = rng.sample(range(mib), 20)
    with open(old, "rb") as before, open(new, "wb") as out:
        for number in range(mib):
            block, at = before.read(MIB), rng.randrange(MIB)
            out.write(block[:at] + rng.randbytes(rng.randint(1, 100) * (number in places)) + block[at:])


def appended(old: Path, new: Path, mib: int, rng: Random) -> None:
    """A log that grows by 1%."""

    def add_lines(path: Path, size: int) -> None:
        with open(path, "a") as out:
            while out.tell() < size:
                out.writelines(f"2026-01-01T00:00:00Z INFO request {rng.getrandbits(128):032x} took {n % 997} ms\n" for n in range(1000))

    add_lines(old, mib * MIB)
    shutil.copy(old, new)
    add_lines(new, mib * MIB * 101 // 100)


def database(old: Path, new: Path, mib: int, rng: Random) -> None:
    """An SQLite table with an index, after 500 updates, 500 insertions and 100 deletions."""
    rows = mib * MIB // 540
    add = lambda db, count: db.executemany("INSERT INTO t VALUES (NULL, ?, ?)", ((rng.getrandbits(40), rng.randbytes(480)) for _ in range(count)))
    with closing(sqlite3.connect(old)) as db, db:
        db.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, key INTEGER, value BLOB)")
        add(db, rows)
        db.execute("CREATE INDEX by_key ON t (key)")
    shutil.copy(old, new)
    with closing(sqlite3.connect(new)) as db, db:
        db.executemany("UPDATE t SET value = ? WHERE id = ?", ((rng.randbytes(480), rng.randrange(rows)) for _ in range(500)))
        add(db, 500)
        db.executemany("DELETE FROM t WHERE id = ?", ((rng.randrange(rows),) for _ in range(100)))


def archive(old: Path, new: Path, mib: int, rng: Random) -> None:
    """A tar of files of up to 100 KiB, of which 1% are changed, removed or added."""

    def add(tar: tarfile.TarFile, name: str, content: bytes) -> None:
        info = tarfile.TarInfo(name)
        info.size = len(content)
        tar.addfile(info, io.BytesIO(content))

    make = lambda: rng.randbytes(rng.randrange(100 << 10))
    with tarfile.open(old, "w") as before, tarfile.open(new, "w") as after:
        for number in range(mib * 20):
            content, fate = make(), rng.randrange(300)
            if fate != 0:
                add(before, f"tree/{number}", content)
            if fate != 1:
                add(after, f"tree/{number}", make() if fate == 2 else content)


def unrelated(old: Path, new: Path, mib: int, rng: Random) -> None:
    """Nothing in common but the size."""
    write_random(new, mib, rng)
    write_random(old, mib, rng)


KINDS = {change.__name__: change for change in (rewritten, inserted, appended, database, archive, unrelated)}
