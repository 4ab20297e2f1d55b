//! A real `eoj sync --delete --archive` to a receiver on the simulated disk, which keeps what it replaces.

use std::fs;
use std::path::Path;
use std::time::Duration;

use eoj_disk::Folding;
use eoj_disk::simulated::{Fault, Quirks};

use super::rig::{Call, Rig, Verdict, ensure, for_each, halts};
use crate::harness::*;

const TREE: &str = "/in/oslo/tree";
const BEFORE: [&str; 5] = ["changed=old", "gone/a=gone", "skip.log=excluded", "swapped=file", "was=moved"];
const AFTER: [&str; 5] = ["changed=newer", "is=moved", "link=moved", "skip.log=excluded", "swapped/b=folder"];

struct Trial {
    hq: Rig,
}

impl Trial {
    async fn new() -> Self {
        let mut hq = Rig::new();
        hq.policy.allow_delete = true;
        hq.policy.allow_archive = true;
        hq.policy.keep_replaced = Some(Duration::from_secs(3600));
        for (name, content) in BEFORE.map(|file| file.split_once('=').unwrap()) {
            hq.disk.put(&Path::new(TREE).join(name), content);
        }
        for (name, content) in [("changed", "newer"), ("is", "moved"), ("swapped/b", "folder")] {
            write(hq.world.source("tree").join(name), content);
        }
        fs::hard_link(hq.world.source("tree/is"), hq.world.source("tree/link")).unwrap();
        hq.start().await.unwrap();
        Self { hq }
    }

    /// Returns when the sync has ended, or the receiver has halted, with whether it succeeded.
    async fn sync(&self) -> bool {
        let mut sync = self.hq.world.start_sync(&["--delete", "--archive", "--exclude=*.log", "tree", "hq:"]);
        while sync.is_running() && !self.hq.disk.has_halted() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        !sync.is_running() && sync.wait().code == Some(0)
    }

    /// No old content is ever lost, and nothing goes before all that could be sent is there.
    fn check_midway(&self) -> Verdict {
        let (all, tree) = (self.hq.files_in("/in/oslo"), self.hq.files_in(TREE));
        let has = |file: &str| tree.iter().any(|there| there == file);
        ensure(BEFORE.iter().all(|old| all.iter().any(|there| there.ends_with(old))), || {
            format!("only {all:?} are left")
        })?;
        let has_deleted = !["gone/a=gone", "swapped=file", "was=moved"].into_iter().all(has);
        ensure(has("skip.log=excluded") && (!has_deleted || (has("changed=newer") && has("is=moved"))), || {
            format!("it has {tree:?}")
        })
    }

    fn check_end(&self) -> Verdict {
        self.check_midway()?;
        ensure(self.hq.files_in(TREE) == AFTER, || format!("it ends with {:?}", self.hq.files_in(TREE)))
    }

    /// With a seed, after a power cut.
    async fn recover(mut self, has_succeeded: bool, seed: Option<u64>) -> Verdict {
        self.hq.stop().await;
        self.hq.disk.mend();
        if let Some(seed) = seed {
            self.hq.disk.cut_power(seed);
        }
        if has_succeeded {
            self.check_end()?
        } else {
            self.check_midway()?
        }
        self.hq.start().await?;
        ensure(self.sync().await, || "the next sync failed".into())?;
        self.hq.stop().await;
        self.hq.disk.cut_power(0);
        self.check_end()
    }
}

async fn every_call() -> impl Iterator<Item = (usize, Call)> {
    let trial = Trial::new().await;
    trial.hq.disk.mend();
    assert!(trial.sync().await);
    let calls = trial.hq.disk.calls();
    trial.recover(true, Some(0)).await.unwrap();
    calls.into_iter().enumerate()
}

#[tokio::test(flavor = "multi_thread")]
async fn any_call_of_a_mirror_that_fails_once_loses_nothing_and_deletes_nothing_else() {
    // Most calls only walk to a folder. A longer run tries all of those too.
    let is_tried = |(at, call): &(usize, Call)| {
        !["open_folder", "stat"].contains(&call.what) || (at + seed() as usize) % 16 < rounds(1)
    };
    for_each(every_call().await.filter(is_tried), |(at, _)| async move {
        let trial = Trial::new().await;
        trial.hq.disk.plan(move |before, _| (before.len() == at).then_some(Fault::Io));
        let has_succeeded = trial.sync().await;
        trial.recover(has_succeeded, Some(0)).await
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_kill_or_a_power_cut_at_any_call_of_a_mirror_nothing_is_lost_and_the_next_run_ends_it() {
    let points =
        every_call().await.filter(|(_, call)| call.needs_space() || ["remove", "hard_link"].contains(&call.what));
    let cases = points.flat_map(|(at, call)| halts(at).map(move |seed| (at, call.clone(), seed)));
    for_each(cases, |(at, _, seed)| async move {
        let trial = Trial::new().await;
        trial.hq.disk.plan(move |before, _| (before.len() >= at).then_some(Fault::Halt));
        let has_succeeded = trial.sync().await;
        trial.recover(has_succeeded, seed).await
    })
    .await;
}

/// Shows that the trials above can fail.
#[tokio::test(flavor = "multi_thread")]
async fn without_its_flushes_a_mirror_is_not_what_its_receipts_say() {
    let trial = Trial::new().await;
    trial.hq.disk.plan(|_, call| call.is_flush().then_some(Fault::SkipFlush));
    assert!(trial.sync().await);
    assert!(trial.recover(true, Some(0)).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn on_a_volume_that_folds_case_a_name_that_is_spelled_anew_is_not_deleted_with_its_old_spelling() {
    let mut hq = Rig::with_quirks(Quirks { folding: Folding::ALL, lacks_links: true, ..Quirks::default() });
    hq.policy.allow_delete = true;
    hq.policy.keep_replaced = Some(Duration::from_secs(3600));
    for name in ["report", "docs/old", "docs/same"] {
        hq.disk.put(&Path::new(TREE).join(name), name);
    }
    for (name, content) in [("Report", "report"), ("Docs/new", "new"), ("Docs/same", "docs/same")] {
        write(hq.world.source("tree").join(name), content);
    }
    hq.start().await.unwrap();
    let sync = async || {
        let mut sync = hq.world.start_sync(&["--delete", "tree", "hq:"]);
        tokio::task::spawn_blocking(move || sync.wait()).await.unwrap()
    };
    let mirrored = ["Docs/new=new", "Docs/same=docs/same", "Report=report"];
    sync().await.success();
    assert_eq!(hq.files_in(TREE), mirrored);
    assert_eq!(hq.files_in("/in/oslo/.eoj-replaced").len(), 3);

    write(hq.world.source("tree/REPORT"), "a twin");
    sync().await.failure(1, &["differs only in case"]);
    assert_eq!(hq.files_in(TREE), mirrored);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_comes_back_to_the_source_after_the_survey_stays() {
    let trial = Trial::new().await;
    assert!(trial.sync().await);
    let (folder, aside) = (trial.hq.world.source("tree/swapped"), trial.hq.world.source("aside"));
    fs::rename(&folder, &aside).unwrap();
    // It is listed only once it has been found to be surplus.
    trial.hq.disk.plan(move |_, call| {
        if call.what == "list" && call.path.ends_with("swapped") && aside.exists() {
            fs::rename(&aside, &folder).unwrap();
        }
        None
    });
    assert!(trial.sync().await && !trial.hq.world.source("aside").exists());
    trial.check_end().unwrap();
}
