//! A connection's batches. They cross one after another, in parts between which other frames can pass.

use std::collections::VecDeque;
use std::task::{Context, Poll};

use bytes::Bytes;
use eoj_protocol::limits::MAX_BATCH;
use eoj_protocol::types::Invalid;

use super::flow::{Allowance, Grant, Output};
use super::frame::{Header, Kind};
use crate::traffic::AckGuard;

/// Far more than fill any link. It bounds what a receiver that acknowledges nothing can make us keep.
const MOST_UNACKNOWLEDGED: u64 = 4096;

/// Its byte counts are from the start of the connection.
pub struct OutgoingBatches {
    allowance: Allowance,
    peer_limit: u64,
    acknowledged_batches: u64,
    unsent: VecDeque<Unsent>,
    /// Each with the count at which it ends.
    unacknowledged: VecDeque<(u64, AckGuard)>,
    queued: u64,
    sent: u64,
    acknowledged: u64,
}

struct Unsent {
    length: usize,
    /// What is left of each.
    head: Bytes,
    data: Bytes,
}

pub struct IncomingBatches {
    grant: Grant,
    /// The length of the one that is under way, and how much of it has come.
    current: Option<(usize, usize)>,
    received: u64,
    acknowledged: u64,
}

/// Where the body of a `Batch` frame belongs.
#[derive(Debug, PartialEq, Eq)]
pub struct Part {
    pub is_first: bool,
    pub offset: usize,
    pub is_last: bool,
}

impl OutgoingBatches {
    pub fn new() -> Self {
        Self {
            allowance: Allowance::new(0),
            peer_limit: 0,
            acknowledged_batches: 0,
            unsent: VecDeque::new(),
            unacknowledged: VecDeque::new(),
            queued: 0,
            sent: 0,
            acknowledged: 0,
        }
    }

    /// Follow it with [`push`](Self::push) or [`give_back`](Self::give_back).
    pub fn poll_credit(&mut self, cx: &Context) -> Poll<()> {
        self.allowance.poll_begin(cx).map(drop)
    }

    pub fn give_back(&mut self) {
        self.allowance.give_back();
    }

    pub fn push(&mut self, head: Bytes, data: Bytes, guard: AckGuard, output: &mut Output) {
        let length = head.len() + data.len();
        self.queued += length as u64;
        self.unsent.push_back(Unsent { length, head, data });
        self.unacknowledged.push_back((self.queued, guard));
        output.wake_driver();
    }

    /// Adds the start of the next frame to `frames`, and gives the rest of it, which need not be copied.
    pub fn next_part(&mut self, most: usize, frames: &mut Vec<u8>) -> Option<Bytes> {
        let batch = self.unsent.front_mut()?;
        let head = batch.head.split_to(batch.head.len().min(most));
        let data = batch.data.split_to(batch.data.len().min(most - head.len()));
        let length = head.len() + data.len();
        Header { kind: Kind::Batch, number: batch.length as u64, length }.write_to(frames);
        frames.extend_from_slice(&head);
        self.sent += length as u64;
        self.unsent.pop_front_if(|batch| batch.head.is_empty() && batch.data.is_empty());
        Some(data)
    }

    pub fn on_limit(&mut self, limit: u64) {
        self.peer_limit = self.peer_limit.max(limit);
        self.allowance.raise_to(self.peer_limit.min(self.acknowledged_batches + MOST_UNACKNOWLEDGED));
    }

    /// Gives how many more bytes have come.
    pub fn on_ack(&mut self, total: u64) -> Result<u64, Invalid> {
        if !(self.acknowledged..=self.sent).contains(&total) {
            return Err(Invalid::new("it has acknowledged what was not sent"));
        }
        let more = total - self.acknowledged;
        self.acknowledged = total;
        while self.unacknowledged.pop_front_if(|(end, _)| *end <= total).is_some() {
            self.acknowledged_batches += 1;
        }
        self.on_limit(self.peer_limit);
        Ok(more)
    }

    pub fn unsent_bytes(&self) -> u64 {
        self.queued - self.sent
    }

    /// Bytes that the socket has taken, and that have not been acknowledged.
    pub fn bytes_in_flight(&self) -> u64 {
        self.sent - self.acknowledged
    }
}

impl IncomingBatches {
    pub fn new() -> Self {
        Self { grant: Grant::new(0), current: None, received: 0, acknowledged: 0 }
    }

    pub fn allow(&mut self, at_once: u32, output: &mut Output) {
        self.grant.set_at_once(at_once);
        if self.grant.has_news() {
            output.wake_driver();
        }
    }

    /// Call it before the body is read. The part lies within [`MAX_BATCH`].
    pub fn on_header(&mut self, header: Header) -> Result<Part, Invalid> {
        let is_first = self.current.is_none();
        if header.number > MAX_BATCH as u64 {
            return Err(Invalid(format!("a batch over the limit of {MAX_BATCH} bytes")));
        }
        if is_first && !self.grant.begin() {
            return Err(Invalid::new("it sent a batch that it had no credit for"));
        }
        let (length, offset) = self.current.unwrap_or((header.number as usize, 0));
        let end = offset + header.length;
        if header.number != length as u64 || end > length {
            return Err(Invalid::new("a batch runs past its length"));
        }
        self.current = (end < length).then_some((length, end));
        Ok(Part { is_first, offset, is_last: end == length })
    }

    pub fn on_body(&mut self, length: usize, output: &mut Output) {
        self.received += length as u64;
        output.wake_driver();
    }

    /// Its buffer is free again.
    pub fn finish(&mut self, output: &mut Output) {
        self.grant.finish();
        output.wake_driver();
    }

    pub fn announce(&mut self, output: &mut Output) {
        if self.acknowledged < self.received {
            self.acknowledged = self.received;
            output.push(Kind::BatchAck, self.received, &[]);
        }
        if let Some(limit) = self.grant.announce() {
            output.push(Kind::BatchLimit, limit, &[]);
        }
    }
}
