//! A connection's control streams. Each has a window, so one that is not read holds up no other.

use std::collections::HashMap;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use eoj_protocol::types::Invalid;

use super::flow::{Allowance, Grant, Output, Waiters};
use super::frame::{Kind, PIECE};
use crate::Error;

/// Until a `StreamWindow` frame raises it. It bounds what a stranger can make us hold.
const FIRST_WINDOW: usize = 2 * PIECE;

/// Only one end of a connection is ever allowed to open any, so they share one run of numbers.
pub struct ControlStreams {
    open: HashMap<u64, Stream>,
    allowance: Allowance,
    grant: Grant,
    accepted: u64,
    acceptors: Waiters,
    own_window: usize,
    peer_window: u64,
}

#[derive(Default)]
struct Stream {
    unread: BytesMut,
    /// Bytes that have been read, and that no `Consumed` frame has told of.
    unreported: usize,
    /// Bytes that were sent, and that the peer has not said it has consumed.
    unconsumed: u64,
    is_finished: bool,
    is_stopped: bool,
    has_peer_finished: bool,
    has_peer_stopped: bool,
    reader: Waiters,
    writer: Waiters,
}

impl ControlStreams {
    pub fn new(allowance: Allowance, grant: Grant) -> Self {
        Self {
            open: HashMap::new(),
            allowance,
            grant,
            accepted: 0,
            acceptors: Waiters::default(),
            own_window: FIRST_WINDOW,
            peer_window: FIRST_WINDOW as u64,
        }
    }

    pub fn poll_open(&mut self, cx: &Context) -> Poll<u64> {
        let number = ready!(self.allowance.poll_begin(cx));
        self.open.insert(number, Stream::default());
        Poll::Ready(number)
    }

    pub fn poll_accept(&mut self, cx: &Context) -> Poll<u64> {
        if self.accepted == self.grant.begun() {
            return self.acceptors.wait(cx);
        }
        self.accepted += 1;
        Poll::Ready(self.accepted - 1)
    }

    pub fn allow(&mut self, at_once: u32, output: &mut Output) {
        self.grant.set_at_once(at_once);
        if self.grant.has_news() {
            output.wake_driver();
        }
    }

    pub fn raise_own_window(&mut self, bytes: usize, output: &mut Output) {
        self.own_window = bytes;
        output.push(Kind::StreamWindow, bytes as u64, &[]);
    }

    /// Gives how many of the bytes it took.
    pub fn poll_write(
        &mut self,
        cx: &Context,
        number: u64,
        bytes: &[u8],
        output: &mut Output,
    ) -> Poll<Result<usize, Error>> {
        let stream = self.open.get_mut(&number).filter(|stream| !stream.has_peer_stopped).ok_or(Error::StreamEnded)?;
        let room = self.peer_window.saturating_sub(stream.unconsumed).min(PIECE as u64) as usize;
        if room == 0 {
            return stream.writer.wait(cx);
        }
        ready!(output.poll_room(cx));
        let piece = &bytes[..room.min(bytes.len())];
        stream.unconsumed += piece.len() as u64;
        output.push(Kind::Data, number, piece);
        Poll::Ready(Ok(piece.len()))
    }

    pub fn poll_read(
        &mut self,
        cx: &Context,
        number: u64,
        most: usize,
        output: &mut Output,
    ) -> Poll<Result<Bytes, Error>> {
        let stream = self.open.get_mut(&number).ok_or(Error::StreamEnded)?;
        if stream.unread.is_empty() {
            return if stream.has_peer_finished {
                Poll::Ready(Err(Error::StreamEnded))
            } else {
                stream.reader.wait(cx)
            };
        }
        let bytes = stream.unread.split_to(most.min(stream.unread.len())).freeze();
        stream.unreported += bytes.len();
        while stream.unreported >= PIECE {
            stream.unreported -= PIECE;
            output.push(Kind::Consumed, number, &[]);
        }
        Poll::Ready(Ok(bytes))
    }

    /// This end will write no more to it.
    pub fn finish(&mut self, number: u64, output: &mut Output) {
        let Some(stream) = self.open.get_mut(&number) else { return };
        stream.is_finished = true;
        if !stream.has_peer_stopped {
            output.push(Kind::Finish, number, &[]);
        }
        self.forget_if_ended(number, output);
    }

    /// This end will read no more from it.
    pub fn stop(&mut self, number: u64, output: &mut Output) {
        let Some(stream) = self.open.get_mut(&number) else { return };
        stream.is_stopped = true;
        stream.unread = BytesMut::new();
        if !stream.has_peer_finished {
            output.push(Kind::Stop, number, &[]);
        }
        self.forget_if_ended(number, output);
    }

    pub fn announce(&mut self, output: &mut Output) {
        if let Some(limit) = self.grant.announce() {
            output.push(Kind::StreamLimit, limit, &[]);
        }
    }

    pub fn on_limit(&mut self, limit: u64) {
        self.allowance.raise_to(limit);
    }

    pub fn on_window(&mut self, bytes: u64) {
        self.peer_window = self.peer_window.max(bytes);
        self.open.values_mut().for_each(|stream| stream.writer.wake());
    }

    pub fn on_data(&mut self, number: u64, body: &[u8]) -> Result<(), Invalid> {
        let window = self.own_window;
        let Some(stream) = self.named_by_peer(number)?.filter(|stream| !stream.is_stopped) else { return Ok(()) };
        if stream.has_peer_finished || stream.unread.len() + stream.unreported + body.len() > window {
            return Err(Invalid::new("data past the end or the window of its stream"));
        }
        stream.unread.extend_from_slice(body);
        stream.reader.wake();
        Ok(())
    }

    pub fn on_consumed(&mut self, number: u64) -> Result<(), Invalid> {
        let Some(stream) = self.named_by_peer(number)? else { return Ok(()) };
        let too_much = || Invalid::new("it has consumed more than was sent");
        stream.unconsumed = stream.unconsumed.checked_sub(PIECE as u64).ok_or_else(too_much)?;
        stream.writer.wake();
        Ok(())
    }

    pub fn on_finish(&mut self, number: u64) -> Result<(), Invalid> {
        let Some(stream) = self.named_by_peer(number)? else { return Ok(()) };
        stream.has_peer_finished = true;
        stream.reader.wake();
        Ok(())
    }

    pub fn on_stop(&mut self, number: u64) -> Result<(), Invalid> {
        let Some(stream) = self.named_by_peer(number)? else { return Ok(()) };
        stream.has_peer_stopped = true;
        stream.writer.wake();
        Ok(())
    }

    #[cfg(test)]
    pub fn bytes_held(&self) -> usize {
        self.open.values().map(|stream| stream.unread.len()).sum()
    }

    /// A new number opens its stream, and all before it. `None` for one that has ended here.
    fn named_by_peer(&mut self, number: u64) -> Result<Option<&mut Stream>, Invalid> {
        while number >= self.allowance.begun() + self.grant.begun() {
            let next = self.grant.begun();
            if !self.grant.begin() {
                return Err(Invalid::new("it opened a stream that it had no credit for"));
            }
            self.open.insert(next, Stream::default());
            self.acceptors.wake();
        }
        Ok(self.open.get_mut(&number))
    }

    fn forget_if_ended(&mut self, number: u64, output: &mut Output) {
        if !self.open.get(&number).is_some_and(|stream| stream.is_finished && stream.is_stopped) {
            return;
        }
        self.open.remove(&number);
        if number < self.grant.begun() {
            self.grant.finish();
            output.wake_driver();
        }
    }
}
