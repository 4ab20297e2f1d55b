//! A real sender that removes its sources, and a consumer that takes what is published.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use eoj_agent::State;
use eoj_disk::simulated::{Fault, Found, Quirks};
use eoj_disk::{Access, Disk, Kind};
use eoj_sender::{Event, OnConflict, Request, Sender};

use super::rig::{Call, Rig, Verdict, ensure, for_each};
use crate::harness::*;

const TARGET: &str = "/in/oslo";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Load {
    /// One job of a few files and a link, each with its own flush, onto an empty disk.
    Few,
    /// Enough files for one flush of the volume.
    Many,
    /// Enough files for the job to make that flush by itself.
    Large,
    /// Enough folders for another.
    Wide,
    /// One file is overwritten in part, and one is there already.
    Again,
    /// Three jobs, of which the second is renamed.
    Queue,
    /// Many files onto a volume whose renames cannot refuse a taken name, and that loses writes at close.
    Share,
    /// Two files, to a receiver that makes its staging folder for one command and removes it at the end.
    OneOff,
}

const LOADS: [Load; 6] = [Load::Few, Load::Many, Load::Again, Load::Queue, Load::Share, Load::OneOff];

struct Trial {
    rig: Rig,
    load: Load,
    /// In the order of publishing.
    wanted: Vec<Wanted>,
    /// What was at the receiver before.
    old: BTreeMap<PathBuf, Vec<u8>>,
    taken: Vec<PathBuf>,
}

struct Wanted {
    source: PathBuf,
    target: PathBuf,
    bytes: Vec<u8>,
}

impl Trial {
    fn new(load: Load) -> Self {
        let files: Vec<(String, usize)> = match load {
            Load::Few => vec![("a".into(), 10), ("empty".into(), 0), ("sub/large".into(), 300_000)],
            Load::Many | Load::Share => (0..9).map(|n| (n.to_string(), 5)).collect(),
            Load::Large => (100..400).map(|n| (n.to_string(), 5)).collect(),
            Load::OneOff => vec![("a".into(), 10), ("b".into(), 10)],
            Load::Wide => (10..28).map(|n| (format!("{n}/a"), 5)).collect(),
            Load::Again => vec![("old".into(), 150_000), ("same".into(), 10)],
            Load::Queue => ["a", "b", "old", "old.x", "y", "z"].map(|name| (name.into(), 5)).into(),
        };
        let is_share = load == Load::Share;
        let mut rig = Rig::with_quirks(Quirks {
            lacks_exclusive_rename: is_share,
            fails_at_close: is_share,
            ..Quirks::default()
        });
        rig.is_one_off = load == Load::OneOff;
        let mut trial = Self { rig, load, wanted: Vec::new(), old: BTreeMap::new(), taken: Vec::new() };
        for (name, size) in files {
            let (bytes, mut target) = (trial.rig.world.make(&name, size), Path::new(TARGET).join(&name));
            match &*name {
                "old" => trial.leave(&target, &[&[!bytes[0]], &bytes[1..]].concat()),
                "same" => trial.leave(&target, &bytes),
                _ => {}
            }
            if load == Load::Queue && name.starts_with("old") {
                target.set_file_name(name.replace("old", "old-2"));
            }
            trial.wanted.push(Wanted { source: trial.rig.world.source(name), target, bytes });
        }
        #[cfg(unix)]
        if load == Load::Few {
            let source = trial.rig.world.source("to-a");
            std::os::unix::fs::symlink("a", &source).unwrap();
            trial.wanted.push(Wanted { source, target: Path::new(TARGET).join("to-a"), bytes: b"a".into() });
        }
        trial
    }

    /// Puts a file at the receiver, durably.
    fn leave(&mut self, path: &Path, bytes: &[u8]) {
        self.rig.disk.create(TARGET.as_ref()).and_then(|()| self.rig.disk.sync_way_to(TARGET.as_ref())).unwrap();
        let folder = self.rig.disk.open(TARGET.as_ref()).unwrap();
        let file = folder.open_file(path.file_name().unwrap().as_encoded_bytes(), Access::Create).unwrap();
        file.write(0, bytes).and_then(|()| file.sync()).and_then(|()| folder.sync()).unwrap();
        self.old.insert(path.into(), bytes.into());
    }

    /// Leaves `same` as a writer would that never flushes.
    fn unflush_same(&mut self) {
        let folder = self.rig.disk.open(TARGET.as_ref()).unwrap();
        folder.remove(b"same").unwrap();
        let file = folder.open_file(b"same", Access::Create).unwrap();
        file.write(0, &self.wanted[1].bytes).and_then(|()| folder.sync()).unwrap();
    }

    async fn send(&self, state: State, retry_for: Duration, report: impl Fn(Event) + Send + Sync + 'static) {
        let mut config = eoj_sender::Config::new(&state.folder);
        (config.retry_for, config.connect_timeout) = (Some(retry_for), PATIENCE);
        (config.chunk_size, config.threads) = (Some(64 << 10), Some(1.try_into().unwrap()));
        config.entries_in_job = if self.load == Load::Queue { 2 } else { 1000 };
        let mut request = Request::new([self.rig.world.source("")], "hq");
        request.remove_sources = true;
        request.on_conflict = if self.load == Load::Queue { OnConflict::Rename } else { OnConflict::Overwrite };
        // What counts is which sources it removes.
        _ = Sender::with_state(state, config, report).unwrap().send(request, std::future::pending()).await;
    }

    fn sender_state(&self) -> State {
        State::open(&self.rig.world.path("oslo")).unwrap()
    }

    /// Starts the receiver, and sends until the first setback.
    async fn run_once(&mut self) {
        if self.rig.start().await.is_ok() {
            self.send(self.sender_state(), Duration::ZERO, |_| {}).await;
        }
        self.rig.stop().await;
    }

    /// Checks that what has a final name is whole, and that no source is gone unless its file has arrived.
    fn check(&self) -> Verdict {
        let disk = self.rig.disk.snapshot();
        for (path, found) in disk.iter().filter(|(path, found)| path.starts_with(TARGET) && found.kind != Kind::Folder)
        {
            // Its time is part of it, and all that an empty file has to lose.
            let is_new = self.wanted.iter().any(|file| file.target == *path && file.bytes == found.bytes)
                && (found.kind == Kind::Link || found.attributes.modified.is_some());
            ensure(is_new || self.old.get(path) == Some(&found.bytes), || format!("{path:?} is not whole"))?;
        }
        for Wanted { source, target, bytes } in &self.wanted {
            let has_arrived =
                self.taken.contains(target) || disk.get(target).is_some_and(|found| found.bytes == *bytes);
            ensure(has_arrived || source.symlink_metadata().is_ok(), || format!("{target:?} is lost"))?;
        }
        let is_kept = |path: &PathBuf| disk.contains_key(path) || self.taken.contains(path);
        ensure(self.old.keys().all(is_kept), || "an old file is lost".into())
    }

    /// Takes what was published, which must be the next files in order, and none of them for a second time.
    fn consume(&mut self) -> Verdict {
        self.check()?;
        let disk = self.rig.disk.snapshot();
        let new = self.wanted.iter().filter(|file| self.old.get(&file.target) != Some(&file.bytes));
        let there = new.clone().filter(|file| disk.get(&file.target).is_some_and(|found| found.bytes == file.bytes));
        for Wanted { target, .. } in there {
            let folder = self.rig.disk.open(target.parent().unwrap()).unwrap();
            folder.remove(target.file_name().unwrap().as_encoded_bytes()).and_then(|()| folder.sync()).unwrap();
            self.taken.push(target.clone());
        }
        let in_order = new.map(|file| &file.target).take(self.taken.len());
        ensure(self.taken.iter().eq(in_order), || format!("the consumer got {:?}", self.taken))
    }

    /// After a last power cut that loses all that it can, every file must have come once.
    async fn finish(mut self) -> Verdict {
        self.rig.stop().await;
        self.rig.disk.mend();
        self.rig.disk.cut_power(0);
        self.consume()?;
        let left = self.wanted.iter().find(|file| file.source.symlink_metadata().is_ok());
        left.map_or(Ok(()), |file| Err(format!("{:?} got no receipt", file.target)))?;

        let is_publishing = |call: &Call| call.what == "rename" && call.path.starts_with(TARGET);
        let renamed = self.rig.disk.calls().into_iter().filter(|call| is_publishing(call) && call.fault.is_none());
        let mut order: Vec<_> = renamed.map(|call| self.wanted.iter().position(|f| f.target == call.path)).collect();
        // A rename that a power cut undid is made again.
        let mut seen = std::collections::HashSet::new();
        order.retain(|&place| seen.insert(place));
        ensure(order.is_sorted(), || format!("published in the order {order:?}"))?;

        // A name that lingered there would let the next job write into a published file.
        let is_partial = |(path, found): (&PathBuf, &Found)| {
            path.starts_with("/in/.eoj-staging") && path.file_name().unwrap().len() >= 64 && found.kind != Kind::Folder
        };
        ensure(!self.rig.disk.snapshot().iter().any(is_partial), || "a partial is left".into())
    }

    /// The plan halts the receiver. With a seed, that is a power cut, and otherwise a kill.
    async fn halt_and_recover(mut self, seed: Option<u64>) -> Verdict {
        self.run_once().await;
        self.rig.disk.mend();
        match seed {
            Some(seed) => self.rig.disk.cut_power(seed),
            None => self.consume()?,
        }
        self.check()?;
        self.rig.start().await?;
        self.consume()?;
        self.send(self.sender_state(), PATIENCE, |_| {}).await;
        self.finish().await
    }
}

/// The calls of a run with no fault.
async fn clean_calls(mut trial: Trial) -> Vec<Call> {
    trial.rig.disk.mend();
    trial.run_once().await;
    let calls = trial.rig.disk.calls();
    trial.finish().await.unwrap();
    calls
}

async fn every_call() -> Vec<(Load, usize, Call)> {
    let mut all = Vec::new();
    for load in LOADS {
        all.extend(clean_calls(Trial::new(load)).await.into_iter().enumerate().map(|(at, call)| (load, at, call)));
    }
    // Only its flushes differ from those of a smaller load.
    let large = clean_calls(Trial::new(Load::Large)).await.into_iter().enumerate();
    let from_first = large.skip_while(|(_, call)| call.what != "flush_volume").filter(|(_, call)| call.is_flush());
    all.extend(from_first.map(|(at, call)| (Load::Large, at, call)));
    all
}

async fn every_fault() -> Vec<(Load, usize, Call, Fault)> {
    let faults = |(load, at, call): (Load, usize, Call)| {
        let possible =
            [(Fault::Io, true), (Fault::NoSpace, call.needs_space()), (Fault::ShortWrite, call.what == "write")];
        possible.into_iter().filter(|(_, can)| *can).map(move |(fault, _)| (load, at, call.clone(), fault))
    };
    every_call().await.into_iter().flat_map(faults).collect()
}

/// The calls that change the disk. A halt between two others is the same as one at the next of these.
fn changes_disk(call: &Call) -> bool {
    call.needs_space() || ["open_file", "remove", "set_attributes", "set_length", "clear"].contains(&call.what)
}

#[tokio::test(flavor = "multi_thread")]
async fn any_call_that_fails_once_costs_only_a_retry() {
    for_each(every_fault().await, |(load, at, _, fault)| async move {
        let mut trial = Trial::new(load);
        trial.rig.disk.plan(move |before, _| (before.len() == at).then_some(fault));
        if trial.rig.start().await.is_err() {
            trial.rig.start().await?;
        }
        trial.send(trial.sender_state(), PATIENCE, |_| {}).await;
        trial.finish().await
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn any_call_that_fails_for_good_loses_nothing_and_the_same_receiver_goes_on_once_it_is_mended() {
    for_each(every_fault().await, |(load, at, failing, fault)| async move {
        let mut trial = Trial::new(load);
        let fails = move |call: &Call| if fault == Fault::Io { call.what == failing.what } else { call.needs_space() };
        trial.rig.disk.plan(move |before, call| (before.len() >= at && fails(call)).then_some(fault));
        let has_started = trial.rig.start().await.is_ok();
        if has_started {
            // Long enough for a second try, which meets what the first one left.
            trial.send(trial.sender_state(), Duration::from_millis(1), |_| {}).await;
        }
        trial.rig.disk.mend();
        trial.consume()?;
        if !has_started {
            trial.rig.start().await?;
        }
        trial.send(trial.sender_state(), PATIENCE, |_| {}).await;
        trial.finish().await
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_kill_or_a_power_cut_at_any_call_each_file_comes_whole_once_and_in_order() {
    let points = every_call().await.into_iter().filter(|(.., call)| changes_disk(call));
    // Seeds with a remainder of 0 lose all that was not flushed, and of 1 and 2 a part. A kill loses none.
    let torn =
        |at: usize, n: usize| Some(4 * ((seed() << 32) + (at as u64) * 1000 + n as u64) + 1 + ((at + n) % 2) as u64);
    // Most is at stake just before a flush.
    let seeds = |at, call: &Call| {
        let torn = (0..rounds(if call.is_flush() { 4 } else { 1 })).map(|n| torn(at, n));
        torn.chain([None, Some(0)]).collect::<Vec<_>>()
    };
    let cases = points
        .flat_map(|(load, at, call)| seeds(at, &call).into_iter().map(move |seed| (load, at, call.clone(), seed)));
    for_each(cases, |(load, at, _, seed)| async move {
        let trial = Trial::new(load);
        trial.rig.disk.plan(move |before, _| (before.len() >= at).then_some(Fault::Halt));
        trial.halt_and_recover(seed).await
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn any_commit_that_fails_at_the_sender_delivers_nothing_twice() {
    // Three jobs are each sealed and then recorded, and a commit can fail before or after it is made. Their seals
    // may share a commit, so only four commits are sure to come.
    for_each((0..12).flat_map(|at| [(at, at), (at, usize::MAX)]), |(first, last)| async move {
        let mut trial = Trial::new(Load::Queue);
        trial.rig.disk.mend();
        trial.rig.start().await.unwrap();
        let (state, count) = (trial.sender_state(), Arc::new(AtomicUsize::new(0)));
        let counting = count.clone();
        state.ledger.inject(Arc::new(move || match (first..=last).contains(&counting.fetch_add(1, Relaxed)) {
            true => Err(std::io::Error::other("injected")),
            false => Ok(()),
        }));
        trial.send(state, PATIENCE, |_| {}).await;
        ensure(count.load(Relaxed) > first.min(7), || "there is no such commit".into())?;
        trial.rig.stop().await;
        trial.consume()?;
        trial.run_once().await;
        trial.finish().await
    })
    .await;
}

/// Shows that the trials above can fail, and that no flush is there for nothing.
#[tokio::test(flavor = "multi_thread")]
async fn without_any_one_flush_some_power_cut_breaks_a_promise() {
    let prepared = |load| {
        let mut trial = Trial::new(load);
        (load == Load::Again).then(|| trial.unflush_same());
        trial
    };
    let mut cases = Vec::new();
    for load in [Load::Few, Load::Large, Load::Wide, Load::Again] {
        let flushes = clean_calls(prepared(load)).await.into_iter().filter(Call::is_flush).enumerate();
        // The later loads add only these to the flushes of the first.
        let is_new = |call: &Call| load == Load::Few || call.what == "flush_volume" || call.path.ends_with("same");
        cases.extend(flushes.filter(|(_, call)| is_new(call)).map(|(nth, call)| (load, nth, call)));
    }
    for_each(cases, |(load, nth, call)| async move {
        // After the receipt, after the intent, and after the renames.
        let halts: [fn(&[Call], &Call) -> bool; 3] = [
            |_, _| false,
            |_, call| call.what == "rename",
            |before, call| call.is_flush() && before.iter().any(|call| call.what == "rename"),
        ];
        for (seed, halt) in (0..200).filter(|seed| *seed == 0 || seed % 4 == 1).flat_map(|s| halts.map(|h| (s, h))) {
            let (trial, mut has_halted) = (prepared(load), false);
            trial.rig.disk.plan(move |before, call| {
                has_halted |= halt(before, call);
                let is_skipped = call.is_flush() && before.iter().filter(|call| call.is_flush()).count() == nth;
                has_halted.then_some(Fault::Halt).or(is_skipped.then_some(Fault::SkipFlush))
            });
            let disk = trial.rig.disk.clone();
            if let Err(broken) = trial.halt_and_recover(Some(seed)).await {
                // If it stopped short of this flush, the fault is a real one.
                ensure(disk.calls().iter().any(|call| call.fault == Some(Fault::SkipFlush)), || broken.clone())?;
                println!("without {} of {:?}: {broken}", call.what, call.path);
                return Ok(());
            }
        }
        Err("no trial needs this flush".into())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_was_there_already_is_flushed_before_it_gets_a_receipt() {
    let mut trial = Trial::new(Load::Again);
    trial.unflush_same();
    trial.run_once().await;
    trial.finish().await.unwrap();
}
