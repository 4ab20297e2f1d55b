//! Keeps a job's chunks moving: from the disk, through the workers, into QUIC.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use eoj_agent::Buffer;
use eoj_protocol::chunk::{ChunkSet, Layout};
use eoj_protocol::wire::{AttemptId, BatchIndex};
use eoj_transport::Connection;
use futures_util::future::{BoxFuture, FutureExt, OptionFuture};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{MutexGuard, mpsc};

use super::progress::Progress;
use super::read::{Read, Reader};
use super::schedule::{Merger, Schedule, SliceRef};
use super::stream::Feed;
use super::{Job, Pressure, Problem};
use crate::bottleneck::Wait;
use crate::session::{InFlightPermit, Session};
use crate::source::StreamProgress;

pub struct Pump<'a> {
    session: &'a Arc<Session>,
    reader: Arc<Reader>,
    attempt: AttemptId,
    to_send: Schedule,
    /// Chunks that the receiver may hold. The manifest needs their hashes all the same.
    to_hash: Schedule,
    /// Chunks that the receiver has asked for.
    asked: ChunkSet,
    merger: Merger,
    turn: SendLock<'a>,
    /// For a stream that has not ended.
    feed: Option<Feed>,
    entering: Option<BoxFuture<'a, (&'a Connection, InFlightPermit)>>,
    sending: FuturesUnordered<BoxFuture<'a, Result<Read, eoj_transport::Error>>>,
    hashing: FuturesUnordered<BoxFuture<'a, Read>>,
    batches: u64,
    progress: Progress,
    /// The batches that QUIC has let go of. It holds those that a lost connection leaves until the attempt is over.
    acknowledged: mpsc::UnboundedReceiver<Vec<SliceRef>>,
    acknowledge: mpsc::UnboundedSender<Vec<SliceRef>>,
}

/// A job's place in the line for [`Session::send_lock`].
enum SendLock<'a> {
    Waiting(BoxFuture<'a, MutexGuard<'a, ()>>),
    Ours { _guard: MutexGuard<'a, ()> },
    Over,
}

pub enum Step<'a> {
    Moved,
    Fed(StreamProgress),
    Entered(&'a Connection, InFlightPermit),
    Sent(Read),
    Acknowledged(Vec<SliceRef>),
    Hashed(Read),
}

/// A batch's bytes, for as long as QUIC may have to send them again.
struct Payload {
    buffer: Buffer,
    length: usize,
    slice_refs: Vec<SliceRef>,
    acknowledge: mpsc::UnboundedSender<Vec<SliceRef>>,
    _permit: InFlightPermit,
}

impl Drop for Payload {
    fn drop(&mut self) {
        _ = self.acknowledge.send(std::mem::take(&mut self.slice_refs));
    }
}

impl AsRef<[u8]> for Payload {
    fn as_ref(&self) -> &[u8] {
        &self.buffer[..self.length]
    }
}

impl<'a> Pump<'a> {
    pub fn new(session: &'a Arc<Session>, job: &Job, attempt: AttemptId, held: &ChunkSet) -> Self {
        let (mut to_send, mut to_hash) = (Schedule::default(), Schedule::default());
        to_send.add(0..job.hashes.len() as u32);
        for range in held.ranges() {
            to_send.remove(range.clone());
            to_hash.add(range);
        }
        job.hashed.ranges().for_each(|range| to_hash.remove(range));
        let (layout, mut held) = (&job.plan.layout, held.clone());
        for entry in (0..job.problems.len()).filter(|&entry| job.problems[entry].is_some()) {
            to_send.remove(layout.chunks_of(entry));
            to_hash.remove(layout.chunks_of(entry));
            held.remove_range(layout.chunks_of(entry));
        }
        let progress = Progress::new(bytes_in(layout, held.ranges()), bytes_in(layout, to_hash.waiting()));
        let (acknowledge, acknowledged) = mpsc::unbounded_channel();
        let mut pump = Self {
            turn: if to_send.is_empty() { SendLock::Over } else { SendLock::Waiting(session.send_lock.lock().boxed()) },
            reader: Arc::new(Reader::new(session.route.clone(), job.plan.clone())),
            feed: Feed::new(job),
            asked: ChunkSet::default(),
            merger: Merger::default(),
            entering: None,
            sending: FuturesUnordered::new(),
            hashing: FuturesUnordered::new(),
            batches: 0,
            progress,
            acknowledged,
            acknowledge,
            session,
            attempt,
            to_send,
            to_hash,
        };
        pump.start_hashing(job);
        pump
    }

    /// Batches that QUIC has taken.
    pub fn batches(&self) -> u64 {
        self.batches
    }

    pub fn awaits_send_lock(&self) -> bool {
        matches!(self.turn, SendLock::Waiting(_))
    }

    /// The bytes and the chunks that the receiver has.
    pub fn at_receiver(&self, job: &Job) -> (u64, ChunkSet) {
        let mut chunks = ChunkSet::from(0..job.hashes.len() as u32);
        self.to_send.waiting().for_each(|range| chunks.remove_range(range));
        self.progress.chunks_in_flight().for_each(|number| chunks.remove_range(number..number + 1));
        (self.progress.at_receiver(), chunks)
    }

    /// Whether the receiver has acknowledged all that there is to send.
    pub fn is_drained(&self) -> bool {
        self.is_idle() && self.progress.chunks_in_flight().next().is_none()
    }

    pub fn is_idle(&self) -> bool {
        self.to_send.is_empty() && self.sending.is_empty() && self.hashing.is_empty() && self.feed.is_none()
    }

    pub fn resend(&mut self, layout: &Layout, chunks: &ChunkSet) {
        self.progress.on_missing(bytes_in(layout, chunks.ranges()));
        for range in chunks.ranges() {
            self.to_send.add(range.clone());
            self.asked.insert_range(range);
        }
    }

    pub fn withdraw(&mut self, job: &mut Job, entry: usize, problem: Problem) {
        job.problems[entry].get_or_insert(problem);
        self.to_send.remove(job.plan.layout.chunks_of(entry));
        self.to_hash.remove(job.plan.layout.chunks_of(entry));
    }

    /// Waits until there is something to [`apply`](Self::apply). Safe to cancel.
    pub async fn step(&mut self) -> Result<Step<'a>, eoj_transport::Error> {
        let session = self.session;
        if self.to_send.is_empty() {
            (self.turn, self.entering) = (SendLock::Over, None);
        }
        // Enough to keep every worker busy. The rest of the read-ahead waits in QUIC.
        let has_room = self.sending.len() < 2 * session.route.workers.count() + 2;
        if has_room && !self.to_send.is_empty() && !matches!(self.turn, SendLock::Waiting(_)) {
            self.entering.get_or_insert_with(|| session.enter().boxed());
        }
        let is_starved = self.to_send.is_empty() && self.sending.is_empty();
        let waiting = if let SendLock::Waiting(waiting) = &mut self.turn { Some(waiting) } else { None };
        tokio::select! {
            biased;
            Some(read) = self.sending.next() => read.map(Step::Sent),
            Some(slice_refs) = self.acknowledged.recv() => Ok(Step::Acknowledged(slice_refs)),
            Some((connection, permit)) = OptionFuture::from(self.entering.as_mut()) => {
                self.entering = None;
                Ok(Step::Entered(connection, permit))
            }
            Some(read) = self.hashing.next() => Ok(Step::Hashed(read)),
            Some(guard) = OptionFuture::from(waiting) => {
                self.turn = SendLock::Ours { _guard: guard };
                Ok(Step::Moved)
            }
            Some(reach) = OptionFuture::from(self.feed.as_mut().map(|feed| feed.next(&session.route, is_starved))) => Ok(Step::Fed(reach)),
            error = session.connection_lost() => Err(error),
        }
    }

    /// Returns the entries that could not be read as they were offered.
    pub fn apply(&mut self, step: Step<'a>, job: &mut Job) -> Vec<(usize, Problem)> {
        let mut problems = match step {
            Step::Moved => Vec::new(),
            Step::Fed(reach) => {
                self.feed.take_if(|_| reach.end.is_some());
                job.extend(reach)
                    .map(|new| self.to_send.add(new))
                    .err()
                    .map(|problem| (0, problem))
                    .into_iter()
                    .collect()
            }
            Step::Entered(connection, permit) => {
                self.start_sending(job, connection, permit);
                Vec::new()
            }
            Step::Sent(read) => {
                self.batches += 1;
                let route = &self.session.route;
                route.tally.count(|summary| summary.bytes_sent += read.length as u64);
                route.shared.state.live.count(&route.partner, |totals| totals.bytes += read.length as u64);
                self.take_hashes(job, read)
            }
            Step::Acknowledged(slice_refs) => {
                self.progress.on_acknowledged(&slice_refs);
                Vec::new()
            }
            Step::Hashed(read) => {
                self.progress.on_hashed(read.slices.iter().map(|(slice_ref, _)| slice_ref.extent.size() as u64).sum());
                self.take_hashes(job, read)
            }
        };
        self.start_hashing(job);
        job.release();
        job.count_progress(&self.session.route, self.progress.done());
        problems.retain(|(entry, _)| job.problems[*entry].is_none());
        problems
    }

    fn start_sending(&mut self, job: &mut Job, connection: &'a Connection, mut permit: InFlightPermit) {
        let slice_refs = self.to_send.next_batch(&job.plan.layout);
        permit.set_bytes(slice_refs.iter().map(|slice_ref| slice_ref.extent.size() as u64).sum());
        self.progress.on_sent(&slice_refs);
        for number in slice_refs.iter().filter(|slice_ref| slice_ref.index == 0).map(|slice_ref| slice_ref.chunk.number)
        {
            if job.sent.contains(number) || self.asked.contains(number) {
                let route = &self.session.route;
                route.tally.count(|summary| summary.chunks_resent += 1);
                route.shared.state.live.count(&route.partner, |totals| totals.chunks_resent += 1);
            }
            job.sent.insert(number);
        }
        let stream_length = job.stream_length();
        let (gauges, attempt, acknowledge) = (&self.session.route.gauges, self.attempt, self.acknowledge.clone());
        let reading = self.read(slice_refs.clone(), Some(permit.pressure));
        let send = async move {
            let (read, buffer) = reading.await;
            let index =
                BatchIndex { attempt, stream_length, slices: read.slices.iter().map(|(_, slice)| *slice).collect() };
            permit.set_bytes(read.length as u64);
            let data =
                Bytes::from_owner(Payload { buffer, length: read.length, slice_refs, acknowledge, _permit: permit });
            let _waiting = gauges.wait(Wait::Credit);
            connection.open_batch().await?.send(index.to_header(connection.version())?, data).await?;
            Ok(read)
        };
        self.sending.push(send.boxed());
    }

    /// What is missing goes first, so hashing gets only one worker while there is any.
    fn start_hashing(&mut self, job: &Job) {
        let workers = self.session.route.workers.count();
        while !self.to_hash.is_empty() && self.hashing.len() < if self.to_send.is_empty() { workers + 1 } else { 1 } {
            let slice_refs = self.to_hash.next_batch(&job.plan.layout);
            self.hashing.push(self.read(slice_refs, None).map(|(read, _)| read).boxed());
        }
    }

    fn read(
        &self,
        slice_refs: Vec<SliceRef>,
        pressure: Option<Pressure>,
    ) -> impl Future<Output = (Read, Buffer)> + use<> {
        let shared = &self.session.route.shared;
        let (reader, buffers) = (self.reader.clone(), shared.buffers.clone());
        self.session.route.workers.run(move || {
            let mut buffer = buffers.take();
            (reader.read(slice_refs, &mut buffer, pressure), buffer)
        })
    }

    fn take_hashes(&mut self, job: &mut Job, mut read: Read) -> Vec<(usize, Problem)> {
        for (slice_ref, slice) in read.slices {
            let Some(hash) = self.merger.add(slice_ref, slice.hash) else { continue };
            let known = &mut job.hashes[slice_ref.chunk.number as usize];
            if !job.hashed.contains(slice_ref.chunk.number) {
                *known = hash;
                job.hashed.insert(slice_ref.chunk.number);
            } else if *known != hash {
                read.problems.push((slice_ref.chunk.entry, Problem::Changed));
            }
        }
        read.problems
    }
}

fn bytes_in(layout: &Layout, numbers: impl Iterator<Item = Range<u32>>) -> u64 {
    numbers.flat_map(|range| layout.chunks(range)).map(|chunk| chunk.extent.size() as u64).sum()
}
