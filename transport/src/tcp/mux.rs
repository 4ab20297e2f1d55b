//! The state of a TCP connection: what is to be sent next, and whether what comes is allowed. It has no I/O and no clock.

use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use eoj_disk::socket::TcpInfo;
use eoj_protocol::types::{Invalid, Printable};

use super::batches::{IncomingBatches, OutgoingBatches};
use super::control::ControlStreams;
use super::flow::{Allowance, Grant, Output, Waiters};
use super::frame::{Header, Kind};
use crate::tuning::{FIRST_STREAMS, IDLE_TIMEOUT};
use crate::{Error, Traffic, Usage};

pub struct Mux {
    pub output: Output,
    pub control: ControlStreams,
    pub outgoing: OutgoingBatches,
    pub incoming: IncomingBatches,
    /// The number of the peer's last ping, until it is answered.
    ping: Option<u64>,
    /// By pings, since the kernel's own figure ends at a proxy.
    rtt: Duration,
    min_rtt: Duration,
    /// Set until a round trip has been measured, if no handshake did that.
    awaiting_rtt: Option<Waiters>,
    kernel: TcpInfo,
    has_rate_cap: bool,
    usage: Usage,
}

/// The sender opens the streams.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Sender,
    Receiver,
}

/// Bytes for the socket, in this order.
pub struct Transmit {
    pub frames: Vec<u8>,
    /// The rest of the last frame, if that is a part of a batch.
    pub data: Option<Bytes>,
}

impl Mux {
    pub fn new(side: Side, rtt: Option<Duration>) -> Self {
        let (own, peer) = if side == Side::Sender { (FIRST_STREAMS, 0) } else { (0, FIRST_STREAMS) };
        Self {
            output: Output::default(),
            control: ControlStreams::new(Allowance::new(own.into()), Grant::new(peer.into())),
            outgoing: OutgoingBatches::new(),
            incoming: IncomingBatches::new(),
            ping: None,
            rtt: rtt.unwrap_or_default(),
            min_rtt: rtt.unwrap_or_default(),
            awaiting_rtt: rtt.is_none().then(Waiters::default),
            kernel: TcpInfo::default(),
            has_rate_cap: false,
            usage: Usage::default(),
        }
    }

    /// It has no count of `arrivals`, which only the socket's reader sees.
    pub fn traffic(&self) -> Traffic {
        let TcpInfo { mtu, packets_delivered, packets_resent, .. } = self.kernel;
        Traffic {
            rtt: self.rtt,
            min_rtt: self.min_rtt,
            // A queue behind a proxy shows only in the pings, which also wait for lost packets and for the socket.
            is_link_full: self.has_rate_cap
                || self.kernel.queue_delay() > self.min_rtt / 8
                || self.rtt > self.min_rtt * 3,
            window: self.outgoing.bytes_in_flight(),
            unacknowledged: self.outgoing.bytes_in_flight() + self.outgoing.unsent_bytes(),
            arrivals: 0,
            loss: f64::from(packets_resent) / (f64::from(packets_delivered) + f64::from(packets_resent)).max(1.0),
            mtu,
            data_share: 1.0,
        }
    }

    pub fn usage(&self) -> Usage {
        Usage { lost: u64::from(self.kernel.packets_resent) * u64::from(self.kernel.segment_size), ..self.usage }
    }

    pub fn set_kernel_info(&mut self, info: TcpInfo, has_rate_cap: bool) {
        self.kernel = info;
        self.has_rate_cap = has_rate_cap;
    }

    /// `age` is the time since the connection began.
    pub fn ping(&mut self, age: Duration) {
        self.output.push(Kind::Ping, age.as_micros() as u64, &[]);
    }

    /// All other frames go ahead of the next part of a batch, which has at most `part_size` bytes. With none, they go alone.
    pub fn poll_transmit(&mut self, cx: &Context, part_size: Option<usize>) -> Poll<Transmit> {
        if let Some(number) = self.ping.take() {
            self.output.push(Kind::Pong, number, &[]);
        }
        self.control.announce(&mut self.output);
        self.incoming.announce(&mut self.output);
        let mut frames = self.output.take();
        let data = part_size.and_then(|most| self.outgoing.next_part(most, &mut frames));
        if frames.is_empty() { self.output.wait_as_driver(cx) } else { Poll::Ready(Transmit { frames, data }) }
    }

    /// An error ends the connection. A `Batch` frame goes to [`incoming`](Self::incoming) instead, before its body is read.
    pub fn receive(&mut self, Header { kind, number, .. }: Header, body: &[u8], age: Duration) -> Result<(), Error> {
        if self.output.has_overflowed() {
            return Err(Invalid::new("it goes on sending, and reads nothing").into());
        }
        match kind {
            Kind::Ping => {
                self.ping = Some(number);
                self.output.wake_driver();
            }
            Kind::Pong => self.on_round_trip(age.saturating_sub(Duration::from_micros(number)).min(IDLE_TIMEOUT)),
            Kind::Close => return Err(Error::Closed { code: number.into(), reason: Printable(body).to_string() }),
            Kind::StreamLimit => self.control.on_limit(number),
            Kind::StreamWindow => self.control.on_window(number),
            Kind::Data => self.control.on_data(number, body)?,
            Kind::Consumed => self.control.on_consumed(number)?,
            Kind::Finish => self.control.on_finish(number)?,
            Kind::Stop => self.control.on_stop(number)?,
            Kind::BatchLimit => self.outgoing.on_limit(number),
            Kind::BatchAck => {
                let bytes = self.outgoing.on_ack(number)?;
                self.usage.on_ack(bytes, self.outgoing.unsent_bytes() > 0, self.kernel.queue_delay());
            }
            Kind::Batch => {}
        }
        Ok(())
    }

    pub fn poll_round_trip(&mut self, cx: &Context) -> Poll<Duration> {
        self.awaiting_rtt.as_mut().map_or(Poll::Ready(self.min_rtt), |waiters| waiters.wait(cx))
    }

    fn on_round_trip(&mut self, rtt: Duration) {
        if let Some(mut waiters) = self.awaiting_rtt.take() {
            self.rtt = rtt;
            self.min_rtt = rtt;
            waiters.wake();
        }
        self.rtt = (self.rtt + rtt) / 2;
        self.min_rtt = self.min_rtt.min(rtt);
    }
}
