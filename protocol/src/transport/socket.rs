//! The UDP socket under quinn: its buffers, and the rate limit.

use std::io::{self, IoSliceMut};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, Runtime, TokioRuntime, UdpPoller};
use socket2::{Domain, Protocol, Type};
use tokio::time::Sleep;

use super::Throttle;

/// The kernel grants no more than `net.core.rmem_max` and `wmem_max`, without saying so.
const BUFFER: usize = 8 << 20;

#[derive(Debug)]
pub struct Socket {
    inner: Arc<dyn AsyncUdpSocket>,
    throttle: Option<Arc<Throttle>>,
    receive_buffer: usize,
}

impl Socket {
    pub fn bind(address: SocketAddr, throttle: Option<Arc<Throttle>>) -> io::Result<Arc<Self>> {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::DGRAM, Some(Protocol::UDP))?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_recv_buffer_size(BUFFER)?;
        socket.set_send_buffer_size(BUFFER)?;
        socket.bind(&address.into())?;
        // Linux reports twice the size, the rest being for its own bookkeeping.
        let receive_buffer = socket.recv_buffer_size()? / 2;
        Ok(Arc::new(Self { inner: TokioRuntime.wrap_udp_socket(socket.into())?, throttle, receive_buffer }))
    }

    pub fn receive_buffer(&self) -> usize {
        self.receive_buffer
    }
}

impl AsyncUdpSocket for Socket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(Poller { inner: self.inner.clone().create_io_poller(), throttle: self.throttle.clone(), sleep: None })
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        self.inner.try_send(transmit)?;
        if let Some(throttle) = &self.throttle {
            let packets = transmit.segment_size.map_or(1, |size| transmit.contents.len().div_ceil(size));
            let ip_and_udp_headers = if transmit.destination.ip().to_canonical().is_ipv4() { 28 } else { 48 };
            throttle.spend(transmit.contents.len() + packets * ip_and_udp_headers);
        }
        Ok(())
    }

    fn poll_recv(
        &self,
        cx: &mut Context,
        bufs: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        self.inner.poll_recv(cx, bufs, meta)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.inner.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        // At a low limit one large send would silence the connection for long enough to look dead.
        let in_ten_milliseconds = |throttle: &Arc<Throttle>| throttle.bytes_per_second() as usize / 100 / 1500;
        self.throttle.as_ref().map_or(usize::MAX, in_ten_milliseconds).clamp(1, self.inner.max_transmit_segments())
    }

    fn max_receive_segments(&self) -> usize {
        self.inner.max_receive_segments()
    }

    fn may_fragment(&self) -> bool {
        self.inner.may_fragment()
    }
}

/// quinn asks this before each send, and builds no more while it waits.
#[derive(Debug)]
struct Poller {
    inner: Pin<Box<dyn UdpPoller>>,
    throttle: Option<Arc<Throttle>>,
    sleep: Option<Pin<Box<Sleep>>>,
}

impl UdpPoller for Poller {
    fn poll_writable(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        if self.sleep.is_none() {
            let until = self.throttle.as_ref().and_then(|throttle| throttle.blocked_until());
            self.sleep = until.map(|until| Box::pin(tokio::time::sleep_until(until)));
        }
        if let Some(sleep) = &mut self.sleep {
            ready!(sleep.as_mut().poll(cx));
            self.sleep = None;
        }
        self.inner.as_mut().poll_writable(cx)
    }
}
