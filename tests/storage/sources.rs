//! A sender whose files are on the simulated disk, and a consumer that takes each as soon as it is published.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use eoj_agent::State;
use eoj_disk::simulated::{Fault, Quirks};
use eoj_disk::{Disk, Kind};
use eoj_ledger::OperatorRequest;
use eoj_sender::{After, Config, Event, Order, Request, Sender, WatchedFolder};
use parking_lot::Mutex;

use super::rig::{Call, PlannedDisk, Rig, Verdict, ensure, for_each, halts};
use crate::harness::*;

const FOLDER: &str = "/drop";
const ARCHIVE: &str = "/archive";
const TARGET: &str = "/in/oslo";
/// Each holds its own name.
const FILES: [&str; 2] = ["a", "sub/b"];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Command {
    Send,
    WatchAndDelete,
    WatchAndMove,
    WatchAndMoveToOtherVolume,
}

const COMMANDS: [Command; 4] =
    [Command::Send, Command::WatchAndDelete, Command::WatchAndMove, Command::WatchAndMoveToOtherVolume];

struct Trial {
    command: Command,
    receiver: Rig,
    disk: PlannedDisk,
    /// By the consumer, in order.
    taken: Vec<String>,
    /// Sources of which a sender that lived on has said that they were delivered and stay.
    reported: Arc<Mutex<BTreeSet<PathBuf>>>,
}

impl Trial {
    async fn new(command: Command) -> Self {
        let other_volume = (command == Command::WatchAndMoveToOtherVolume).then_some(ARCHIVE);
        let disk = PlannedDisk::new(Quirks { other_volume, ..Quirks::default() });
        for name in FILES {
            disk.put(&Path::new(FOLDER).join(name), name);
        }
        let mut receiver = Rig::new();
        receiver.start().await.unwrap();
        Self { command, receiver, disk, taken: Vec::new(), reported: Arc::default() }
    }

    /// Returns when there is no more to do, or the sender has halted.
    async fn run(&self) {
        let folder = self.receiver.world.path("oslo");
        let mut config = Config::new(&folder);
        (config.connect_timeout, config.threads) = (PATIENCE, Some(1.try_into().unwrap()));
        let (disk, reported) = (self.disk.clone(), self.reported.clone());
        let report = move |event| match event {
            Event::Failed { source, reason, .. } if reason.contains("it was delivered") && !disk.has_halted() => {
                reported.lock().insert(source);
            }
            _ => {}
        };
        let sender = Sender::with_state(self.disk.state(&folder), config, report).unwrap();
        if self.command == Command::Send {
            let mut request = Request::new([format!("{FOLDER}/")], "hq");
            request.remove_sources = true;
            _ = sender.send(request, std::future::pending()).await;
            return;
        }
        let mut watched = WatchedFolder::new(FOLDER, "hq");
        (watched.settle, watched.order) = (Some(Duration::ZERO), Order::Name);
        watched.after =
            if self.command == Command::WatchAndDelete { After::Delete } else { After::Move(ARCHIVE.into()) };
        if let Ok(watcher) = sender.watch(vec![watched]).await {
            watcher.run(self.operate(&State::open(&folder).unwrap())).await;
        }
    }

    /// As an operator would, it tries each held job again until all are through.
    async fn operate(&self, state: &State) {
        let read = || state.ledger.read(|tables| Ok((tables.routes().backlogs()?, tables.requests().stuck_jobs()?)));
        while !self.disk.has_halted() {
            let is_clear = self.left().is_empty();
            let (backlogs, held) = read().unwrap();
            if is_clear && backlogs.is_empty() {
                return;
            }
            for (job, _) in held {
                state.ledger.commit(|tables| tables.requests().ask(job, OperatorRequest::Retry)).unwrap();
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// The files in the folder, under whatever name, but for those that are known to stay.
    fn left(&self) -> Vec<PathBuf> {
        let is_left = |path: &PathBuf| path.starts_with(FOLDER) && !self.reported.lock().contains(path);
        let files = self.disk.snapshot().into_iter().filter(|(_, found)| found.kind == Kind::File);
        files.map(|(path, _)| path).filter(is_left).collect()
    }

    /// Takes what has been published, and checks that each file is still somewhere.
    fn consume(&mut self) -> Verdict {
        for (path, found) in self.receiver.disk.snapshot() {
            if path.starts_with(TARGET) && found.kind == Kind::File {
                self.taken.push(String::from_utf8(found.bytes).unwrap());
                let folder = self.receiver.disk.open(path.parent().unwrap()).unwrap();
                folder.remove(path.file_name().unwrap().as_encoded_bytes()).unwrap();
            }
        }
        let disk = self.disk.snapshot();
        let is_moved = !matches!(self.command, Command::Send | Command::WatchAndDelete);
        for name in FILES {
            let is_here = disk.values().any(|found| found.bytes == name.as_bytes());
            let may_be_gone = !is_moved && self.taken.iter().any(|taken| taken == name);
            ensure(is_here || may_be_gone, || format!("{name} is lost"))?;
        }
        Ok(())
    }

    /// After a last power cut that loses all that it can, each file has come once, and none is left to come again.
    async fn finish(mut self) -> Verdict {
        self.disk.mend();
        self.disk.cut_power(0);
        self.consume()?;
        self.receiver.stop().await;
        self.taken.sort();
        ensure(self.taken == FILES, || format!("the consumer got {:?}", self.taken))?;
        ensure(self.left().is_empty(), || format!("{:?} are left", self.left()))
    }

    /// The plan halts the sender. With a seed, that is a power cut, and otherwise a kill.
    async fn halt_and_recover(mut self, seed: Option<u64>) -> Verdict {
        self.run().await;
        self.disk.mend();
        if let Some(seed) = seed {
            self.disk.cut_power(seed);
        }
        self.consume()?;
        self.run().await;
        self.finish().await
    }
}

async fn every_call() -> Vec<(Command, usize, Call)> {
    let mut all = Vec::new();
    for command in COMMANDS {
        let trial = Trial::new(command).await;
        trial.disk.mend();
        trial.run().await;
        all.extend(trial.disk.calls().into_iter().enumerate().map(|(at, call)| (command, at, call)));
        trial.finish().await.unwrap();
    }
    all
}

#[tokio::test(flavor = "multi_thread")]
async fn any_call_at_the_sender_that_fails_once_loses_nothing_and_sends_nothing_twice() {
    // The way to a folder is opened a name at a time, and any of those calls fails as the first does.
    let calls =
        every_call().await.into_iter().filter(|(.., call)| call.what != "open_folder" || call.path == Path::new("/"));
    for_each(calls, |(command, at, _)| async move {
        let mut trial = Trial::new(command).await;
        trial.disk.plan(move |before, _| (before.len() == at).then_some(Fault::Io));
        trial.run().await;
        trial.disk.mend();
        trial.consume()?;
        // Unlike a watcher, a new send would take up a file that has been reported to stay.
        for path in trial.reported.lock().iter().filter(|_| command == Command::Send) {
            let folder = trial.disk.open(path.parent().unwrap()).unwrap();
            folder.remove(path.file_name().unwrap().as_encoded_bytes()).unwrap();
        }
        trial.run().await;
        trial.finish().await
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_kill_or_a_power_cut_at_any_call_of_the_sender_each_file_comes_once() {
    let points = every_call().await.into_iter().filter(|(.., call)| call.needs_space() || call.what == "remove");
    let cases = points.flat_map(|(command, at, call)| halts(at).map(move |seed| (command, at, call.clone(), seed)));
    for_each(cases, |(command, at, _, seed)| async move {
        let trial = Trial::new(command).await;
        trial.disk.plan(move |before, _| (before.len() >= at).then_some(Fault::Halt));
        trial.halt_and_recover(seed).await
    })
    .await;
}

/// Shows that the trials above can fail.
#[tokio::test(flavor = "multi_thread")]
async fn without_its_flushes_a_sender_breaks_a_promise() {
    for_each(COMMANDS, |command| async move {
        let trial = Trial::new(command).await;
        trial.disk.plan(|_, call| call.is_flush().then_some(Fault::SkipFlush));
        trial.run().await;
        ensure(trial.finish().await.is_err(), || "no flush is needed".into())
    })
    .await;
}
