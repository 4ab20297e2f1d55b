"""What the scripts here share. Each runs in namespaces of its own, so nothing that it starts or mounts outlasts it."""

import http.server
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
import urllib.parse
from pathlib import Path

HERE = Path(__file__).resolve().parent
SAMPLES = HERE / "samples"
EOJ = Path(os.environ.get("EOJ") or HERE.parents[1] / "target/debug/eoj").resolve()
# A tmpfs. The path is fixed, because a ledger knows its folders by their paths.
TOP = Path("/srv")
LOGS = TOP / "logs"
MIB = 1 << 20
# Only a failure takes this long.
PATIENCE = 120

processes = []


class Failure(Exception):
    pass


def main(scenario, binaries=(EOJ,)):
    """Starts this script again in new namespaces, and there calls `scenario`."""
    if os.geteuid() != 0:
        sys.exit("run this as root")
    for binary in binaries:
        if not os.access(binary, os.X_OK):
            sys.exit(f"there is no program {binary}; run `cargo build`, or name one in EOJ")
    if any(path.is_relative_to(TOP) for path in (HERE, *binaries)):
        sys.exit(f"this mounts a tmpfs over {TOP}, so neither it nor eoj can lie there")
    if not os.environ.get("EOJ_OWN_NAMESPACES"):
        unshare = "unshare --mount --propagation private --net --uts --pid --mount-proc --kill-child".split()
        os.execvpe("unshare", [*unshare, sys.executable, "-B", *sys.argv], os.environ | {"EOJ_OWN_NAMESPACES": "1"})
    try:
        set_up()
        scenario()
    except Exception as error:
        report(error)
        sys.exit(1)


def set_up():
    # The first process of a PID namespace ignores a signal that it has no handler for.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    path = os.environ["PATH"] + ":/usr/sbin:/sbin"
    os.environ.clear()
    os.environ.update(PATH=path, HOME=str(TOP), TMPDIR=str(TOP), TZ="UTC")
    os.umask(0o022)
    tool("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", TOP)
    tool("ip", "link", "set", "lo", "up")
    socket.sethostname("sample")
    LOGS.mkdir()
    os.chdir(TOP)


def report(error):
    agents = [process for process in processes[:-2] if process.is_running()]
    for process in agents + processes[-2:]:
        print(f"--- {process.command}", file=sys.stderr)
        for log in process.out, process.err:
            for line in lines(log)[-12:]:
                print(f"    {line[:300]}", file=sys.stderr)
    traceback.print_tb(error.__traceback__)
    why = error if isinstance(error, Failure) else repr(error)
    print(f"FAILED  {Path(sys.argv[0]).name}: {why}", file=sys.stderr)


def ok(name):
    print(f"ok  {name}", flush=True)


def check(is_so, otherwise):
    if not is_so:
        raise Failure(otherwise)


def same(what, found, wanted):
    check(found == wanted, f"{what}: wanted {wanted!r:.2000}, and found {found!r:.2000}")


def wait_until(what, look):
    """Returns the first true answer of `look`."""
    deadline = time.monotonic() + PATIENCE
    while not (answer := look()):
        check(time.monotonic() < deadline, f"never saw {what}")
        time.sleep(0.05)
    return answer


def tool(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE)
    check(done.returncode == 0, f"{command[0]} failed: {done.stderr}")
    return done.stdout


def lines(path):
    """Only whole ones, since its writer may be in the middle of the last."""
    return Path(path).read_text(errors="replace").split("\n")[:-1] if os.path.exists(path) else []


def write(path, data):
    """The file appears whole, so that no watcher can see a part of it."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    hidden = path.with_name(".writing")
    hidden.write_bytes(data.encode() if isinstance(data, str) else data)
    hidden.rename(path)
    return path


def files_in(folder):
    """The paths of all files under a folder, hidden ones too, but for the staging folder's."""
    found = (Path(top, name).relative_to(folder) for top, _, names in os.walk(folder) for name in names)
    return sorted(str(path) for path in found if ".eoj-staging" not in path.parts)


def matching(events, kind, **fields):
    return [event for event in events if (fields | {"event": kind}).items() <= event.items()]


class Process:
    def __init__(self, *command):
        command = list(map(str, command))
        self.command = " ".join(command)
        self.out, self.err = (LOGS / f"{len(processes)}.{ending}" for ending in ("out", "err"))
        with open(self.out, "w") as out, open(self.err, "w") as err:
            self.child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        self.pid = self.child.pid
        processes.append(self)

    def is_running(self):
        return self.child.poll() is None

    def text(self):
        return self.out.read_text()

    def all_events(self):
        return [json.loads(line) for line in lines(self.out)]

    def events(self, kind, **fields):
        return matching(self.all_events(), kind, **fields)

    def wait_for(self, kind, **fields):
        """Returns the first event of that kind with those values."""
        what = f"the event {kind} {fields or ''} from `{self.command}`"

        def look():
            was_running, found = self.is_running(), self.events(kind, **fields)
            check(found or was_running, f"it exited {self.child.returncode} without {what}")
            return found

        return wait_until(what, look)[0]

    def wait(self, status=0):
        """With `None`, any exit code will do."""
        self.status = self.child.wait(PATIENCE)
        check(status in (None, self.status), f"`{self.command}` exited {self.status}, not {status}")
        return self

    def stop(self):
        self.child.terminate()
        return self.wait()

    def kill(self):
        self.child.kill()
        return self.wait(-signal.SIGKILL)


class Host:
    """A state folder, and the program that uses it."""

    def __init__(self, state, binary=EOJ):
        self.state, self.binary = Path(state), binary

    def start(self, *arguments, under=()):
        return Process(*under, self.binary, "--state", self.state, "--json", *arguments)

    def run(self, *arguments, status=0):
        return self.start(*arguments).wait(status)

    def text(self, *arguments):
        """What the command prints without --json."""
        return Process(self.binary, "--state", self.state, *arguments).wait().text()

    def receive(self, *arguments, under=()):
        receiver = self.start("receive", *arguments, under=under)
        receiver.wait_for("listening")
        return receiver

    def key(self):
        return self.run("id").wait_for("id")["key"]

    def invite(self, name, *flags):
        return self.run("invite", name, "--advertise", "127.0.0.1", *flags).wait_for("invite")["invite"]

    def jobs(self, **fields):
        """Those that have not ended, or have a step left."""
        return self.run("status", "--all").events("job", **fields)


class WebDav(http.server.ThreadingHTTPServer):
    """Just enough of a server to take forwards. It keeps them in memory, in the order of their arrival."""

    URL = "http://127.0.0.1:8080/dav"

    def __init__(self):
        super().__init__(("127.0.0.1", 8080), WebDavRequest)
        self.files, self.is_down = {}, False
        threading.Thread(target=self.serve_forever, daemon=True).start()


class WebDavRequest(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        status, body = self.act(self.server.files, self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_DELETE = do_GET = do_HEAD = do_MKCOL = do_MOVE = do_PROPFIND = do_PROPPATCH = do_PUT = answer

    def act(self, files, body):
        if self.server.is_down:
            return 503, b"down"
        if self.command in ("GET", "HEAD"):
            return (200, files[self.path]) if self.path in files else (404, b"")
        if self.command == "PUT":
            files[self.path] = body
        elif self.command == "MOVE":
            files[urllib.parse.urlsplit(self.headers["Destination"]).path] = files.pop(self.path)
        elif self.command == "DELETE":
            files.pop(self.path, None)
        return 200, b""

    def log_message(self, *_):
        pass
