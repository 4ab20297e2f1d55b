//! Done files and notices appear once, whole and after their data, whichever call fails or is the last.

use std::path::{Path, PathBuf};
use std::time::Duration;

use eoj_agent::State;
use eoj_disk::simulated::Fault;
use eoj_disk::{Disk, Kind};
use eoj_protocol::types::Hash;
use eoj_sender::{Request, Sender};

use super::rig::{Rig, Verdict, ensure, for_each};

struct Trial {
    rig: Rig,
    taken: Vec<PathBuf>,
}

impl Trial {
    /// The plan starts to count once the job has its receipt, and strikes at call `at`.
    async fn start(at: usize, fault: Fault) -> Self {
        let mut rig = Rig::new();
        (rig.policy.done_extension, rig.policy.notice_folder) = (Some(".done".into()), Some("/notices".into()));
        rig.disk.plan(move |before, _| {
            (steps_begin(before).is_some_and(|first| before.len() == first + at)).then_some(fault)
        });
        rig.start().await.unwrap();
        _ = ["a", "sub/b"].map(|name| rig.world.make(name, 5));
        let mut config = eoj_sender::Config::new(rig.world.path("oslo"));
        config.threads = Some(1.try_into().unwrap());
        let sender = Sender::new(config, |_| {}).await.unwrap();
        sender.send(Request::new([rig.world.source("")], "hq"), std::future::pending()).await.unwrap();
        Self { rig, taken: Vec::new() }
    }

    async fn wait_for_steps(&self, or: impl Fn(&Rig) -> bool) {
        let (state, owner) =
            (State::open(&self.rig.world.path("hq")).unwrap(), Hash::of_parts("eoj receiver", [&b"/in"[..]]));
        while !or(&self.rig) && !state.ledger.read(|tables| tables.follow_ups().queues(owner)).unwrap().is_empty() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    fn consume(&mut self) -> Verdict {
        let disk = self.rig.disk.snapshot();
        for (path, found) in disk.iter().filter(|(_, found)| found.kind == Kind::File) {
            match path.extension().and_then(|extension| extension.to_str()) {
                Some("done") => {
                    ensure(disk.contains_key(&path.with_extension("")), || format!("{path:?} has no data"))?
                }
                Some("xml") => ensure(found.bytes.ends_with(b"</Notice>\n") && self.taken.len() >= 2, || {
                    "the notice is early".into()
                })?,
                _ => continue,
            }
            let folder = self.rig.disk.open(path.parent().unwrap()).unwrap();
            folder.remove(path.file_name().unwrap().as_encoded_bytes()).and_then(|()| folder.sync()).unwrap();
            self.taken.push(path.clone());
        }
        Ok(())
    }

    /// After a last power cut that loses all that it can.
    async fn finish(mut self) -> Verdict {
        self.wait_for_steps(|_| false).await;
        self.rig.stop().await;
        self.rig.disk.mend();
        self.rig.disk.cut_power(0);
        self.consume()?;
        let is_right = matches!(&self.taken[..], [a, b, notice] if [a, b] == [Path::new("/in/oslo/a.done"), Path::new("/in/oslo/sub/b.done")] && notice.starts_with("/notices"));
        ensure(is_right, || format!("the consumer got {:?}", self.taken))
    }
}

/// The first call after the two ends of the commit that follows the renames.
fn steps_begin(calls: &[super::rig::Call]) -> Option<usize> {
    let renamed = calls.iter().position(|call| call.what == "rename")?;
    calls.iter().enumerate().skip(renamed).filter(|(_, call)| call.what == "commit").nth(1).map(|(at, _)| at + 1)
}

#[tokio::test(flavor = "multi_thread")]
async fn signals_appear_once_through_any_failure_kill_or_power_cut() {
    let clean = Trial::start(1 << 20, Fault::Io).await;
    clean.wait_for_steps(|_| false).await;
    let count = clean.rig.disk.calls().len() - steps_begin(&clean.rig.disk.calls()).unwrap();
    clean.finish().await.unwrap();
    assert!(count > 20);
    let kinds =
        [(Fault::Io, None), (Fault::Halt, None), (Fault::Halt, Some(0)), (Fault::Halt, Some(crate::harness::seed()))];
    for_each((0..count).flat_map(|at| kinds.map(|kind| (at, kind))), |(at, (fault, power_cut))| async move {
        let mut trial = Trial::start(at, fault).await;
        if fault == Fault::Halt {
            trial.wait_for_steps(|rig| rig.disk.calls().iter().any(|call| call.fault.is_some())).await;
            trial.rig.stop().await;
            trial.rig.disk.mend();
            // The simulated disk can keep both names of a rename, and only the receiver's restart can tell that.
            match power_cut {
                Some(seed) => trial.rig.disk.cut_power(seed),
                None => trial.consume()?,
            }
            trial.rig.start().await?;
        }
        trial.finish().await
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_is_to_be_forwarded_outlasts_its_consumer_and_any_power_cut() {
    let start = async |halt_at: usize| {
        let mut rig = Rig::new();
        // Nothing listens there, so the forward stays in the follow-ups.
        rig.policy.forward = Some(eoj_receiver::Forward::new(format!("ftp://{}/", rig.world.address)));
        rig.start().await.unwrap();
        rig.disk.plan(move |before, _| (before.len() == halt_at).then_some(Fault::Halt));
        let content = rig.world.make("a", 5);
        let mut config = eoj_sender::Config::new(rig.world.path("oslo"));
        (config.threads, config.retry_for) = (1.try_into().ok(), Some(Duration::ZERO));
        let sender = Sender::new(config, |_| {}).await.unwrap();
        _ = sender.send(Request::new([rig.world.source("a")], "hq"), std::future::pending()).await;
        rig.stop().await;
        (rig, content)
    };
    let calls = start(usize::MAX).await.0.disk.calls();
    let cases = (calls.iter().position(|call| call.what == "rename").unwrap() + 1..=calls.len())
        .flat_map(|at| (0..8).map(move |luck| (at, 4 * (crate::harness::seed() + luck) + 1)));
    for_each(cases, |(at, seed)| async move {
        let (mut rig, content) = start(at).await;
        rig.disk.mend();
        rig.disk.cut_power(seed);
        let has_appeared = rig.disk.open("/in/oslo".as_ref()).and_then(|folder| folder.remove(b"a")).is_ok();
        rig.start().await?;
        rig.stop().await;
        let is_pin = |path: &Path| path.to_string_lossy().contains("/forward-");
        let is_kept = rig.disk.snapshot().iter().any(|(path, found)| is_pin(path) && found.bytes == content);
        ensure(is_kept || !has_appeared, || "there is no copy to forward".into())
    })
    .await;
}
