//! What the receiver calls durable before the manifest. A stream's sender has no other copy of it.

use eoj_disk::simulated::Fault;
use eoj_protocol::chunk::{ChunkSet, ChunkSize};
use eoj_protocol::types::JobId;
use eoj_protocol::wire::{EntryKind, Message};

use super::rig::{Call, Rig, Verdict, ensure, for_each};
use crate::harness::*;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Load {
    Stream,
    /// The smallest file that gets a resume record.
    LargeFile,
}

struct Trial {
    rig: Rig,
    load: Load,
    content: Vec<u8>,
    durable: ChunkSet,
}

impl Trial {
    fn new(load: Load) -> Self {
        // The chunks of zeros are holes, and one of them ends the first checkpoint.
        let content = match load {
            Load::Stream => [random(64 * KIB), vec![0; 64 * KIB], random(128 * KIB + 5)].concat(),
            Load::LargeFile => [random(10), vec![0; 8 * MIB], random(10), vec![0; 8 * MIB]].concat(),
        };
        Self { rig: Rig::new(), load, content, durable: ChunkSet::default() }
    }

    /// Sends five chunks, with a checkpoint after each two. Returns whether it got as far as a receipt.
    async fn attempt(&mut self) -> Result<bool, String> {
        let mut job = Peer::connect(&self.rig.world, "oslo").await.job(&[("a", &self.content)]).await;
        job.offer.job = JobId([7; 16]);
        match self.load {
            Load::Stream => job.offer.entries[0].kind = EntryKind::Stream,
            Load::LargeFile => job.offer.chunk_size = ChunkSize::DEFAULT_FOR_STREAMS,
        }
        job.say(Message::Offer(job.offer.clone())).await;
        let held = match job.hear().await {
            Message::Accept(accept) => (job.attempt = accept.attempt, accept.have).1,
            other => return Ok(matches!(other, Message::Receipt(_))),
        };
        for numbers in [0..2, 2..4, 4..5] {
            let lacking: Vec<_> = numbers.filter(|&number| !held.contains(number)).collect();
            self.check_not_durable(lacking.iter().copied())?;
            job.send_chunks(lacking.iter().copied()).await;
            while lacking.iter().any(|&number| number < 4 && !self.durable.contains(number)) {
                let Some(durable) = job.checkpoint().await else { return Ok(false) };
                // What a file's Accept lists is not our word but the partial's, torn or not, until the manifest is there.
                let is_ours = |&number: &u32| self.load == Load::Stream || !held.contains(number);
                durable.iter().filter(is_ours).for_each(|number| self.durable.insert(number));
            }
        }
        job.close().await;
        loop {
            match job.hear().await {
                Message::Missing(missing) => {
                    self.check_not_durable(missing.chunks.iter())?;
                    job.send_chunks(missing.chunks.iter()).await;
                }
                other => return Ok(matches!(other, Message::Receipt(_))),
            }
        }
    }

    fn check_not_durable(&self, mut asked_for: impl Iterator<Item = u32>) -> Verdict {
        asked_for.find(|&n| self.durable.contains(n)).map_or(Ok(()), |n| Err(format!("durable chunk {n} is lost")))
    }

    /// With a seed the power is cut after the first attempt. Without, the same receiver goes on.
    async fn run(mut self, seed: Option<u64>) -> Verdict {
        let has_started = self.rig.start().await.is_ok();
        if has_started {
            self.attempt().await?;
        }
        if let Some(seed) = seed {
            self.rig.stop().await;
            self.rig.disk.cut_power(seed);
        }
        self.rig.disk.mend();
        if !has_started || seed.is_some() {
            self.rig.start().await?;
        }
        ensure(self.attempt().await?, || "no receipt came".into())?;
        self.rig.stop().await;
        self.rig.disk.cut_power(0);
        let published = self.rig.disk.snapshot().remove(std::path::Path::new("/in/oslo/a"));
        ensure(published.is_some_and(|found| found.bytes == self.content), || "the file is not whole".into())
    }
}

/// The calls of a run with no fault, from its first chunk on, and without the runs of one call.
async fn points(load: Load) -> Vec<(Load, usize, Call)> {
    let mut trial = Trial::new(load);
    trial.rig.disk.mend();
    trial.rig.start().await.unwrap();
    assert_eq!(trial.attempt().await, Ok(true));
    let calls = trial.rig.disk.calls().into_iter().enumerate().skip_while(|(_, call)| call.what != "volume");
    let mut points: Vec<_> = calls.map(|(at, call)| (load, at, call)).collect();
    points.dedup_by(|a, b| a.2 == b.2);
    points.retain(|(.., call)| call.needs_space() || call.what == "set_length" || call.what == "remove");
    points
}

#[tokio::test(flavor = "multi_thread")]
async fn what_was_called_durable_survives_a_failure_or_a_power_cut_at_any_call() {
    let points = [points(Load::Stream).await, points(Load::LargeFile).await].concat();
    let seeds = |at| [None, Some(0), Some(4 * (seed() + at as u64) + 1)];
    let cases = points.into_iter().flat_map(|(load, at, call)| seeds(at).map(|seed| (load, at, call.clone(), seed)));
    for_each(cases, |(load, at, _, seed)| async move {
        let trial = Trial::new(load);
        trial.rig.disk.plan(move |before, _| match seed {
            Some(_) => (before.len() >= at).then_some(Fault::Halt),
            None => (before.len() == at).then_some(Fault::Io),
        });
        trial.run(seed).await
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn without_any_one_flush_of_a_checkpoint_a_power_cut_loses_what_was_called_durable() {
    let flushes: [fn(&Call) -> bool; 3] = [
        |call| call.what == "flush_file" && call.path.file_name().unwrap().len() == 64,
        |call| call.what == "flush_file" && call.path.extension().is_some_and(|end| end == "record"),
        |call| call.what == "flush_folder" && call.path.parent().is_some_and(|common| common.ends_with(".eoj-staging")),
    ];
    for is_skipped in flushes {
        let mut trial = Trial::new(Load::Stream);
        trial.rig.start().await.unwrap();
        // The power goes as the job is about to be finished.
        trial.rig.disk.plan(move |before, call| {
            let has_halted = before.iter().chain([call]).any(|call| call.what == "set_attributes");
            has_halted.then_some(Fault::Halt).or(is_skipped(call).then_some(Fault::SkipFlush))
        });
        assert_eq!(trial.attempt().await, Ok(false));
        trial.rig.stop().await;
        trial.rig.disk.cut_power(0);
        trial.rig.disk.mend();
        assert!(trial.run(None).await.unwrap_err().contains("durable chunk"));
    }
}
