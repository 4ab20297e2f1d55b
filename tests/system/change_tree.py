#!/usr/bin/env python3
"""change_tree.py FOLDER SEED COUNT: makes random changes, with every kind of entry and attribute. It needs root."""

import contextlib
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

top, chance = Path(sys.argv[1]), random.Random(sys.argv[2])
NAMES = ["a", "b", "c", "-d", "with space", "new\nline", "\u00e9", "e\u0301", os.fsdecode(b"\xff"), "x" * 255]
IDS = [0, 1, 65534, 54321]
# A capability set in the kernel's form, with the right to open raw sockets.
CAPABILITY = bytes.fromhex("01000002 00200000 00000000 00000000 00000000")


def everything() -> list[Path]:
    found = [Path(folder, name) for folder, folders, files in os.walk(top) for name in folders + files]
    return sorted(path for path in found if ".eoj-staging" not in path.parts)


def is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def remove(path: Path) -> None:
    if is_folder(path):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def change(old: Path, new: Path) -> None:
    is_file = old.is_file() and not old.is_symlink()
    match chance.randrange(20):
        case 0 | 1 | 2 | 3:
            remove(new)
            new.write_bytes(chance.randbytes(chance.choice([0, 1, 5000, 70_000, 1_200_000])))
        case 4 | 5 | 6 if not is_folder(new):
            remove(new)
            new.mkdir()
        case 7:
            remove(new)
            new.symlink_to(chance.choice(["a", "../b", "/etc/passwd", "../../../..", "a/../b", "nothing"]))
        case 8 | 9 if is_file:
            os.link(old, new)
        case 10 if old != top:
            remove(old)
        case 11 if old != top:
            old.rename(new)
        case 12 if is_file:
            content, at = old.read_bytes(), chance.randint(0, old.stat().st_size)
            old.write_bytes(content[:at] + chance.randbytes(100) + content[at:])
        case 13 if is_file:
            os.truncate(old, old.stat().st_size + 3_000_000)
        case 14 if not old.is_symlink():
            old.chmod(chance.randrange(0o10000))
        case 15:
            os.lchown(old, chance.choice(IDS), chance.choice(IDS))
        case 16:
            os.utime(old, ns=(0, chance.randint(-(10**17), 2 * 10**18)), follow_symlinks=False)
        case 17:
            name, value = chance.choice([("user.a", b""), ("user.b", chance.randbytes(300)), ("trusted.c", b"c"), ("security.capability", CAPABILITY)])
            if name in os.listxattr(old, follow_symlinks=False):
                os.removexattr(old, name, follow_symlinks=False)
            elif is_file or name != "security.capability":
                os.setxattr(old, name, value, follow_symlinks=False)
        case 18 if not old.is_symlink():
            entry = f"{chance.choice(['', 'd:'] if is_folder(old) else [''])}{chance.choice('ug')}:{chance.choice(IDS)}:{chance.randrange(8)}"
            subprocess.run(["setfacl", *chance.choice([["-m", entry], ["-m", entry], ["-b"]]), "--", old], check=True)
        case 19 if not os.path.lexists(new):
            # A pipe in the source would leave what it replaced at the target, so the name is one that nothing else takes.
            os.mkfifo(new.with_name("pipe"))


for _ in range(int(sys.argv[3])):
    paths = [top, *everything()]
    folder = chance.choice([path for path in paths if is_folder(path)])
    # One that does not fit the tree as it is just fails.
    with contextlib.suppress(OSError):
        change(chance.choice([path for path in paths if path.name != "pipe"]), folder / chance.choice(NAMES))
