use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
#[cfg(unix)]
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{PATIENCE, wait_until};

/// A running `eoj`. Dropping it is `kill -9`.
pub struct Process {
    child: Child,
    lines: Mutex<Receiver<String>>,
    seen: Vec<String>,
    /// Where in `seen` the next wait starts to look.
    next: usize,
    stderr: Option<Mutex<Receiver<Vec<u8>>>>,
    /// How long its pipes may outlast it. Wine can keep those of a killed program for good.
    longest_silence: Duration,
}

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn start(mut command: Command) -> Self {
        let longest_silence = if command.get_program() == "wine" { Duration::from_secs(2) } else { Duration::MAX };
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        let (send, lines) = mpsc::channel();
        thread::spawn(move || BufReader::new(stdout).lines().for_each(|line| _ = send.send(line.unwrap())));
        let (send, errors) = mpsc::channel();
        thread::spawn(move || {
            let (mut stderr, mut line) = (BufReader::new(stderr), Vec::new());
            while stderr.read_until(b'\n', &mut line).unwrap() > 0 {
                _ = send.send(std::mem::take(&mut line));
            }
        });
        Self { child, lines: lines.into(), seen: Vec::new(), next: 0, stderr: Some(errors.into()), longest_silence }
    }

    /// The next event of that kind.
    #[track_caller]
    pub fn wait_for(&mut self, kind: &str) -> Value {
        let (index, event) = self.find(kind);
        self.next = index + 1;
        event
    }

    /// For an agent's first word. It takes up old work as it starts, and events of that can still be waited for.
    #[track_caller]
    pub fn wait_to_start(&mut self, kind: &str) -> Value {
        let (index, event) = self.find(kind);
        self.seen[self.next..=index].rotate_right(1);
        self.next += 1;
        event
    }

    #[track_caller]
    fn find(&mut self, kind: &str) -> (usize, Value) {
        let began = std::time::Instant::now();
        for index in self.next.. {
            if index == self.seen.len() {
                let Ok(line) = self.lines.get_mut().recv_timeout(PATIENCE.saturating_sub(began.elapsed())) else {
                    break;
                };
                self.seen.push(line);
            }
            let event: Value = serde_json::from_str(&self.seen[index]).unwrap();
            if event["event"] == kind {
                return (index, event);
            }
        }
        let Ended { stdout, stderr, .. } = self.kill();
        panic!("no {kind} event came:\n{stdout}{stderr}");
    }

    /// Asks it to stop, as a service manager would.
    #[cfg(unix)]
    pub fn stop(&mut self) -> Ended {
        self.signal(Signal::TERM);
        self.wait().success()
    }

    /// Only a service can be asked here, so this kills one that is still running.
    #[cfg(windows)]
    pub fn stop(&mut self) -> Ended {
        assert!(self.is_running());
        self.kill()
    }

    #[cfg(unix)]
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// The most memory that it has had, in bytes.
    #[cfg(unix)]
    pub fn peak_memory(&self) -> usize {
        self.memory_figure("VmHWM:")
    }

    /// How much of its memory is pages of the program's own file and of its libraries.
    #[cfg(target_os = "linux")]
    pub fn mapped_code(&self) -> usize {
        self.memory_figure("RssFile:")
    }

    #[cfg(unix)]
    fn memory_figure(&self, name: &str) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split_whitespace().skip_while(|word| *word != name).nth(1).unwrap().parse::<usize>().unwrap() << 10
    }

    /// The bytes that it has read from files.
    #[cfg(unix)]
    pub fn bytes_read(&self) -> usize {
        let counts = std::fs::read_to_string(format!("/proc/{}/io", self.child.id())).unwrap();
        counts.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn kill(&mut self) -> Ended {
        self.child.kill().unwrap();
        self.wait()
    }

    pub fn wait(&mut self) -> Ended {
        wait_until("the process has ended", || !self.is_running());
        self.seen.extend(rest_of(self.lines.get_mut(), self.longest_silence));
        let stderr = rest_of(self.stderr.take().unwrap().get_mut(), self.longest_silence).concat();
        let stderr = String::from_utf8(stderr).unwrap();
        assert!(!stderr.contains("panicked"), "{stderr}");
        Ended {
            code: self.child.wait().unwrap().code(),
            stdout: self.seen.iter().map(|line| format!("{line}\n")).collect(),
            stderr,
        }
    }
}

fn rest_of<T>(lines: &Receiver<T>, longest_silence: Duration) -> Vec<T> {
    std::iter::from_fn(|| lines.recv_timeout(longest_silence).ok()).collect()
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.stderr.is_some() && !thread::panicking() {
            self.kill();
        }
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Ended {
    #[track_caller]
    pub fn success(self) -> Self {
        self.failure(0, &[])
    }

    /// Checks the exit code, and that standard error has each of `words`.
    #[track_caller]
    pub fn failure(self, code: i32, words: &[&str]) -> Self {
        assert!(
            self.code == Some(code) && words.iter().all(|word| self.stderr.contains(word)),
            "wanted {code} and {words:?}: {self:#?}"
        );
        self
    }

    pub fn events(&self, kind: &str) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|event| event["event"] == kind)
            .collect()
    }

    /// The paths of the events of that kind.
    pub fn paths(&self, kind: &str) -> Vec<String> {
        self.events(kind)
            .iter()
            .map(|event| super::text(event, "path").replace(std::path::MAIN_SEPARATOR, "/"))
            .collect()
    }

    /// A number from the last event, which must be the summary.
    #[track_caller]
    pub fn summary(&self, field: &str) -> usize {
        let last: Value = serde_json::from_str(self.stdout.lines().last().unwrap()).unwrap();
        assert_eq!(last["event"], "summary");
        last[field].as_u64().unwrap() as usize
    }
}

/// Makes permissions bind the command even when the tests run as root.
#[cfg(unix)]
pub fn unprivileged(command: Command) -> Command {
    if rustix::process::geteuid().is_root() {
        under(&["setpriv", "--bounding-set=-all", "--inh-caps=-all"], command)
    } else {
        command
    }
}

/// Runs `command` by way of another, such as `prlimit`.
#[cfg(unix)]
pub fn under(wrapper: &[&str], command: Command) -> Command {
    let mut outer = Command::new(wrapper[0]);
    outer.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args());
    outer
        .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .current_dir(command.get_current_dir().unwrap());
    outer
}
