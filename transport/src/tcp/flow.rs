//! What control streams and batches have in common: credit, and the frames that wait for the socket.

use std::task::{Context, Poll, Waker};

use super::frame::{Header, Kind};

/// How many streams or batches the peer may begin. All but `at_once` count from the start of the connection.
pub struct Grant {
    at_once: u64,
    announced: u64,
    begun: u64,
    finished: u64,
}

/// How many this end may begin.
pub struct Allowance {
    limit: u64,
    begun: u64,
    waiters: Waiters,
}

/// Frames that wait for the socket.
#[derive(Default)]
pub struct Output {
    bytes: Vec<u8>,
    driver: Waiters,
    writers: Waiters,
}

#[derive(Default)]
pub struct Waiters(Vec<Waker>);

impl Grant {
    /// Both ends know `initial` without a frame.
    pub fn new(initial: u64) -> Self {
        Self { at_once: initial, announced: initial, begun: 0, finished: 0 }
    }

    pub fn begun(&self) -> u64 {
        self.begun
    }

    pub fn set_at_once(&mut self, at_once: u32) {
        self.at_once = at_once.into();
    }

    /// `false` if the peer was not told that it may.
    pub fn begin(&mut self) -> bool {
        let is_allowed = self.begun < self.announced;
        self.begun += u64::from(is_allowed);
        is_allowed
    }

    pub fn finish(&mut self) {
        self.finished += 1;
    }

    pub fn has_news(&self) -> bool {
        self.finished + self.at_once > self.announced
    }

    /// The limit, if it has risen since it was last announced.
    pub fn announce(&mut self) -> Option<u64> {
        if !self.has_news() {
            return None;
        }
        self.announced = self.finished + self.at_once;
        Some(self.announced)
    }
}

impl Allowance {
    pub fn new(initial: u64) -> Self {
        Self { limit: initial, begun: 0, waiters: Waiters::default() }
    }

    pub fn begun(&self) -> u64 {
        self.begun
    }

    pub fn raise_to(&mut self, limit: u64) {
        if limit > self.limit {
            self.limit = limit;
            self.waiters.wake();
        }
    }

    /// Gives how many were begun before this one.
    pub fn poll_begin(&mut self, cx: &Context) -> Poll<u64> {
        if self.begun == self.limit {
            return self.waiters.wait(cx);
        }
        self.begun += 1;
        Poll::Ready(self.begun - 1)
    }

    /// For one that the peer never heard of.
    pub fn give_back(&mut self) {
        self.begun -= 1;
        self.waiters.wake();
    }
}

impl Output {
    /// Streams wait while there is this much.
    const FULL: usize = 64 << 10;

    pub fn push(&mut self, kind: Kind, number: u64, body: &[u8]) {
        Header { kind, number, length: body.len() }.write_to(&mut self.bytes);
        self.bytes.extend_from_slice(body);
        self.wake_driver();
    }

    pub fn poll_room(&mut self, cx: &Context) -> Poll<()> {
        if self.bytes.len() < Self::FULL { Poll::Ready(()) } else { self.writers.wait(cx) }
    }

    /// Only a peer that goes on sending while it reads nothing can bring this about.
    pub fn has_overflowed(&self) -> bool {
        self.bytes.len() > 2 * Self::FULL
    }

    pub fn take(&mut self) -> Vec<u8> {
        self.writers.wake();
        std::mem::take(&mut self.bytes)
    }

    pub fn wait_as_driver<T>(&mut self, cx: &Context) -> Poll<T> {
        self.driver.wait(cx)
    }

    /// For when there is something to send that is not in here yet.
    pub fn wake_driver(&mut self) {
        self.driver.wake();
    }
}

impl Waiters {
    pub fn wait<T>(&mut self, cx: &Context) -> Poll<T> {
        if !self.0.iter().any(|waker| waker.will_wake(cx.waker())) {
            self.0.push(cx.waker().clone());
        }
        Poll::Pending
    }

    pub fn wake(&mut self) {
        self.0.drain(..).for_each(Waker::wake);
    }
}
