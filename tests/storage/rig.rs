use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use eoj_agent::State;
use eoj_agent::network::KnownHost;
use eoj_disk::simulated::{Fault, Found, Quirks, SimulatedDisk};
use eoj_disk::{Access, Disk, Kind};
use eoj_protocol::types::{Hash, PartnerName, RelativePath};
use eoj_receiver::{Event, OneOff, Policy, Receiver};
use eoj_sender::Exporter;
use eoj_transport::Listener;
use futures_util::stream::{self, StreamExt};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::harness::{Ended, PATIENCE, World, rounds, seed, transport};

/// A broken promise, in words.
pub type Verdict = Result<(), String>;

pub fn ensure(holds: bool, broken: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(broken()) }
}

/// Two paired hosts, of which `hq` receives into `/in` on the simulated disk.
pub struct Rig {
    pub world: World,
    pub disk: PlannedDisk,
    pub policy: Policy,
    /// Where it receives.
    pub folder: PathBuf,
    /// Whether it receives as a get does, or the far end of ssh.
    pub is_one_off: bool,
    pub warnings: Arc<Mutex<Vec<String>>>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Call {
    pub what: &'static str,
    pub path: PathBuf,
    pub fault: Option<Fault>,
}

impl Call {
    pub fn is_flush(&self) -> bool {
        self.what.starts_with("flush")
    }

    /// Whether a full disk can make it fail.
    pub fn needs_space(&self) -> bool {
        self.is_flush() || ["write", "rename", "commit", "create_folder", "create_link", "close"].contains(&self.what)
    }
}

/// A simulated disk that records its calls once it has a plan.
#[derive(Clone)]
pub struct PlannedDisk {
    disk: SimulatedDisk,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Deref for PlannedDisk {
    type Target = SimulatedDisk;

    fn deref(&self) -> &SimulatedDisk {
        &self.disk
    }
}

impl PlannedDisk {
    pub fn new(quirks: Quirks) -> Self {
        Self { disk: SimulatedDisk::new(quirks), calls: Arc::default() }
    }

    /// That of a host with this disk.
    pub fn state(&self, folder: &Path) -> State {
        let (mut state, disk) = (State::open(folder).unwrap(), self.disk.clone());
        state.disk = Arc::new(disk.clone());
        state.ledger.inject(Arc::new(move || disk.outside_call("commit")));
        state
    }

    /// `outcome` gets the calls so far and the new one. The ledger's commits are among them, before and after.
    pub fn plan(&self, mut outcome: impl FnMut(&[Call], &Call) -> Option<Fault> + Send + 'static) {
        let calls = self.calls.clone();
        self.disk.set_plan(Some(Box::new(move |call| {
            let (mut calls, mut call) = (calls.lock(), Call { what: call.what, path: call.path.into(), fault: None });
            call.fault = outcome(&calls, &call);
            calls.push(call);
            calls.last()?.fault
        })));
    }

    pub fn mend(&self) {
        self.plan(|_, _| None);
    }

    pub fn has_halted(&self) -> bool {
        self.calls.lock().last().is_some_and(|call| call.fault == Some(Fault::Halt))
    }

    /// The file holds `content`, and is durable.
    pub fn put(&self, path: &Path, content: &str) {
        self.create(path.parent().unwrap()).unwrap();
        let folder = self.open(path.parent().unwrap()).unwrap();
        let file = folder.open_file(path.file_name().unwrap().as_encoded_bytes(), Access::Create).unwrap();
        file.write(0, content.as_bytes()).and_then(|()| folder.sync_volume()).unwrap();
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().clone()
    }
}

impl Rig {
    pub fn new() -> Self {
        Self::around(World::in_memory())
    }

    pub fn with_quirks(quirks: Quirks) -> Self {
        Self { disk: PlannedDisk::new(quirks), ..Self::new() }
    }

    pub fn around(world: World) -> Self {
        Self {
            world,
            disk: PlannedDisk::new(Default::default()),
            policy: Policy::default(),
            folder: "/in".into(),
            is_one_off: false,
            warnings: Arc::default(),
            running: None,
        }
    }

    /// It fails if the disk kept it from starting.
    pub async fn start(&mut self) -> Verdict {
        self.stop().await;
        loop {
            match self.bind().await {
                // A process that another test is starting holds a copy of each of our sockets for a moment.
                Err(error) if error.to_string().contains("the port is in use") => self.stop().await,
                Err(error) => return Err(format!("it cannot start: {error}")),
                Ok(receiver) => {
                    let (stop, stopped) = oneshot::channel();
                    let task = tokio::spawn(async { receiver.run(async { _ = stopped.await }).await.unwrap() });
                    self.running = Some((stop, task));
                    return Ok(());
                }
            }
        }
    }

    async fn bind(&self) -> Result<Receiver, eoj_receiver::Error> {
        let state = Arc::new(self.disk.state(&self.world.path("hq")));
        let mut config = eoj_receiver::Config::new(&state.folder, &self.folder);
        (config.listen, config.threads) = (Some(self.world.address), Some(1.try_into().unwrap()));
        config.policy = self.policy.clone();
        let warnings = self.warnings.clone();
        let report = move |event| {
            if let Event::Warning { message, .. } = event {
                warnings.lock().push(message);
            }
        };
        if self.is_one_off {
            let listener = self.listen(&state).await;
            let key = State::open(&self.world.path("oslo")).unwrap().key().public();
            let sender = KnownHost::of_login(PartnerName::of_login(None, "oslo"), key);
            let one_off =
                OneOff { sender, command: Hash::default(), place: RelativePath::new("oslo").unwrap(), request: None };
            return Receiver::one_off(state, config, one_off, listener, report).await;
        }
        let receiver = Receiver::with_state(state.clone(), config, report).await?;
        let mut sending = eoj_sender::Config::new(&state.folder);
        sending.threads = Some(1.try_into().unwrap());
        receiver.export_by(Exporter::new(state, sending, |_| {}));
        Ok(receiver)
    }

    /// As in [`start`](Self::start), the port may be in use for a moment.
    async fn listen(&self, state: &State) -> Listener {
        let mut listener = Listener::new(&state.key());
        while listener.bind(self.world.address, transport()).is_err() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        listener
    }

    /// Runs the real `eoj send`.
    pub async fn send(&self, arguments: &[&str]) -> Ended {
        let mut send = self.world.start_send(arguments);
        tokio::task::spawn_blocking(move || send.wait()).await.unwrap()
    }

    /// The files and links under `folder`, each as `PATH=CONTENT`.
    pub fn files_in(&self, folder: &str) -> Vec<String> {
        let describe = |(path, found): (PathBuf, Found)| {
            let path = path.strip_prefix(folder).ok().filter(|_| found.kind != Kind::Folder)?;
            Some(format!("{}={}", path.display(), String::from_utf8_lossy(&found.bytes)))
        };
        self.disk.snapshot().into_iter().filter_map(describe).collect()
    }

    /// Returns once its port is free again.
    pub async fn stop(&mut self) {
        if let Some((stop, task)) = self.running.take() {
            drop(stop);
            task.await.unwrap();
        }
        while std::net::UdpSocket::bind(self.world.address).is_err() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

/// Runs a trial for each case. Many go at once, since each mostly waits.
pub async fn for_each<C, F>(cases: impl IntoIterator<Item = C>, trial: impl Fn(C) -> F)
where
    C: std::fmt::Debug,
    F: Future<Output = Verdict> + Send + 'static,
{
    let run = |case: C| {
        let (name, running) = (format!("{case:?}"), tokio::spawn(tokio::time::timeout(PATIENCE, trial(case))));
        async move {
            let verdict = running.await.unwrap_or_else(|_| panic!("{name}"));
            verdict.unwrap_or(Err("it hung".into())).err().map(|why| format!("{name}: {why}"))
        }
    };
    let outcomes: Vec<_> = stream::iter(cases).map(run).buffer_unordered(16).collect().await;
    let broken: Vec<_> = outcomes.iter().flatten().collect();
    println!("{} trials", outcomes.len());
    assert!(!outcomes.is_empty() && broken.is_empty(), "{broken:#?}");
}

/// For a halt at the call `at`: power cuts that lose a part of what was not flushed, a kill, and one that loses all.
pub fn halts(at: usize) -> impl Iterator<Item = Option<u64>> {
    // Seeds with a remainder of 0 lose all, and of 1 a part.
    let torn = move |round: usize| Some(4 * ((seed() << 32) + (at * 1000 + round) as u64) + 1);
    (0..rounds(2)).map(torn).chain([None, Some(0)])
}
