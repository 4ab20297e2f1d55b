//! The settings that both transports have.

use std::sync::Arc;
use std::time::Duration;

use eoj_disk::Buffers;
use eoj_protocol::limits::MAX_BATCH;
use eoj_protocol::wire::{Ticket, Version};

use crate::Throttle;
use crate::proxy::Proxy;
use crate::receive_buffer::ReceiveBuffer;

pub const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// Short, so that a receiver can soon tell a dead sender from a quiet one, and hand its files to a rerun.
pub const KEEP_ALIVE: Duration = Duration::from_millis(400);
/// A control stream that is not being read can hold as much memory as this many batches.
pub const BATCHES_IN_STREAM_WINDOW: u32 = 2;
/// Holds a whole batch with room to spare. It must stay small: over 1,024 gaps in one stream close a QUIC connection.
pub const STREAM_WINDOW: u32 = BATCHES_IN_STREAM_WINDOW * MAX_BATCH as u32;
/// The control streams that a sender may open unasked: one for its hello, and one for its first job.
pub const FIRST_STREAMS: u32 = 2;
/// A path with a shorter round trip is taken for a local network.
pub const SHORT_PATH: Duration = Duration::from_millis(2);

/// The choices of the end that dials, or of the sender that has asked it to.
#[derive(Clone, Default)]
pub struct Tuning {
    pub congestion: Congestion,
    /// How many connections share the work, and so one flow's share of the link.
    pub connections: u16,
    /// Shared by all the connections that it limits.
    pub throttle: Arc<Throttle>,
    /// Only TCP can go through it.
    pub proxy: Option<Arc<Proxy>>,
    /// For tests that stand in for an older sender.
    pub newest_version: Option<Version>,
    /// Set if the end that dials is to be the receiver.
    pub answer: Option<Answer>,
}

/// What a receiver brings to a connection that it was asked to dial.
#[derive(Clone)]
pub struct Answer {
    pub(crate) ticket: Ticket,
    pub(crate) buffers: Buffers,
    pub(crate) receive_buffer: Arc<ReceiveBuffer>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Congestion {
    #[default]
    Eoj,
    Background,
    Cubic,
}
