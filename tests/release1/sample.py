"""What make-samples and finish-samples must agree on."""

from pathlib import Path

from harness import MIB, SAMPLES, TOP, Host, tool, write

PACKED = SAMPLES / "hosts.ext4.gz"
IMAGE = TOP / "hosts.ext4"
ROOT = TOP / "sample"
# What release 1 printed, and the ids and keys that it chose.
NOTES = ROOT / "notes.json"
# Each hook adds a line to a file here, and so fails until the folder is made.
HOOKS = TOP / "hooks"

HQ, OSLO = ROOT / "hq", ROOT / "oslo"
INBOX = HQ / "in/oslo"
hq, oslo = Host(HQ / "state"), Host(OSLO / "state")

# A rerun must be the same command.
SEND_REPORT = "send", OSLO / "sends/report.csv", "hq:sends"
SEND_LARGE = "send", OSLO / "sends/large.bin", "hq:sends", "--compress", "off"
ASSEMBLE = "assemble", "--once"
LARGE_SIZE = 28 * MIB


def mount():
    ROOT.mkdir()
    tool("mount", "-o", "loop", IMAGE, ROOT)


def content(path):
    """It goes by the name alone, so that a file can be checked wherever it has gone."""
    name = Path(path).name
    if name == "large.bin":
        # No two chunks are alike and none is a hole, yet gzip makes next to nothing of it.
        return b"".join(bytes([1 + run % 251]) * (MIB // 4) for run in range(LARGE_SIZE * 4 // MIB))
    return b"" if name.endswith(".done") else f"This is {name}.\n".encode() * 20


def make(path):
    return write(path, content(path))
