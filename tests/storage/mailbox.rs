//! A mailbox on the simulated disk, two real collectors, and a consumer that takes each file from them.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use eoj_disk::Kind;
use eoj_disk::simulated::Fault;

use super::rig::{Call, Rig, Verdict, ensure, for_each, halts};
use crate::harness::*;

const MAILBOX: &str = "/out";
/// Each holds its own name.
const FILES: [&str; 2] = ["a", "sub/b"];

struct Trial {
    hq: Rig,
    /// By the consumer.
    taken: Vec<String>,
}

impl Trial {
    async fn new() -> Self {
        let mut hq = Rig::new();
        hq.world.add_sender("bergen");
        hq.policy.export = Some(MAILBOX.into());
        hq.policy.export_remove = true;
        hq.policy.export_settle = Some(Duration::ZERO);
        for name in FILES {
            hq.disk.put(&Path::new(MAILBOX).join(name), name);
        }
        hq.start().await.unwrap();
        Self { hq, taken: Vec::new() }
    }

    /// Returns when the get has ended, or the exporter has halted. By then, the consumer has taken what came.
    async fn collect(&mut self, host: &str) {
        let command = self.hq.world.command(host, &["--json", "get", "hq:", host, "--remove-source-files"]);
        let mut get = Process::start(command);
        while get.is_running() && !self.hq.disk.has_halted() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        drop(get);
        let folder = self.hq.world.source(host);
        for name in FILES.into_iter().filter(|name| folder.join(name).exists()) {
            self.taken.push(read(folder.join(name)));
            fs::remove_file(folder.join(name)).unwrap();
        }
    }

    /// Under whatever name.
    fn left(&self) -> Vec<PathBuf> {
        let files = self.hq.disk.snapshot().into_iter().filter(|(_, found)| found.kind == Kind::File);
        files.map(|(path, _)| path).filter(|path| path.starts_with(MAILBOX)).collect()
    }

    /// With a seed, after a power cut. The other collector comes first, and must get none of what the first has had.
    async fn recover(mut self, seed: Option<u64>) -> Verdict {
        self.hq.stop().await;
        self.hq.disk.mend();
        if let Some(seed) = seed {
            self.hq.disk.cut_power(seed);
        }
        self.hq.start().await?;
        self.collect("bergen").await;
        self.collect("oslo").await;
        self.hq.stop().await;
        self.hq.disk.cut_power(0);
        self.taken.sort();
        ensure(self.taken == FILES, || format!("the consumer got {:?}", self.taken))?;
        ensure(self.left().is_empty(), || format!("{:?} are left", self.left()))
    }
}

async fn every_call() -> impl Iterator<Item = (usize, Call)> {
    let mut trial = Trial::new().await;
    trial.hq.disk.mend();
    trial.collect("oslo").await;
    let calls = trial.hq.disk.calls();
    trial.recover(None).await.unwrap();
    calls.into_iter().enumerate()
}

#[tokio::test(flavor = "multi_thread")]
async fn any_call_at_a_mailbox_that_fails_once_loses_nothing_and_gives_nothing_twice() {
    let calls = every_call().await.filter(|(_, call)| call.what != "open_folder" || call.path == Path::new("/"));
    for_each(calls, |(at, _)| async move {
        let mut trial = Trial::new().await;
        trial.hq.disk.plan(move |before, _| (before.len() == at).then_some(Fault::Io));
        trial.collect("oslo").await;
        trial.recover(None).await
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_kill_or_a_power_cut_at_any_call_of_a_mailbox_each_file_is_collected_once() {
    let points = every_call().await.filter(|(_, call)| call.needs_space() || call.what == "remove");
    let cases = points.flat_map(|(at, call)| halts(at).map(move |seed| (at, call.clone(), seed)));
    for_each(cases, |(at, _, seed)| async move {
        let mut trial = Trial::new().await;
        trial.hq.disk.plan(move |before, _| (before.len() >= at).then_some(Fault::Halt));
        trial.collect("oslo").await;
        trial.recover(seed).await
    })
    .await;
}

/// Shows that the trials above can fail.
#[tokio::test(flavor = "multi_thread")]
async fn without_its_flushes_a_mailbox_gives_a_file_twice() {
    let mut trial = Trial::new().await;
    trial.hq.disk.plan(|_, call| call.is_flush().then_some(Fault::SkipFlush));
    trial.collect("oslo").await;
    assert!(trial.recover(Some(0)).await.unwrap_err().contains("the consumer got"));
}
