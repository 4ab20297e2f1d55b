//! Joins quinn's sends, which have at most ten packets, into ones of 64 KB.
//!
//! A send costs the kernel about the same whatever its size, at both ends. Only packets that quinn
//! has let go back to back are joined, so their pacing does not change.

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use quinn::AsyncUdpSocket;
use quinn::udp::{EcnCodepoint, Transmit};
use tokio::sync::Notify;
use tokio::task::{AbortHandle, yield_now};

/// With its headers, a segmented send must fit in one IP packet.
const LARGEST_SEND: usize = 65_000;
/// Fewer mean that quinn has run out of things to send.
const FULL_SEND: usize = 10;

#[derive(Debug)]
pub struct Gatherer {
    shared: Arc<Shared>,
    flusher: AbortHandle,
}

#[derive(Debug)]
struct Shared {
    socket: Arc<dyn AsyncUdpSocket>,
    pending: Mutex<Pending>,
    has_pending: Notify,
}

#[derive(Debug, Default)]
struct Pending {
    bytes: Vec<u8>,
    shape: Option<Shape>,
    additions: u64,
}

/// What all the packets of one send have in common.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Shape {
    destination: SocketAddr,
    source: Option<IpAddr>,
    ecn: Option<EcnCodepoint>,
    size: usize,
}

impl Gatherer {
    pub fn new(socket: Arc<dyn AsyncUdpSocket>) -> Self {
        let shared = Arc::new(Shared { socket, pending: Mutex::default(), has_pending: Notify::new() });
        Self { flusher: tokio::spawn(flush_when_quiet(shared.clone())).abort_handle(), shared }
    }

    /// Takes all of `transmit`, or fails and takes none of it.
    pub fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        let (socket, pending) = (&*self.shared.socket, &mut *self.shared.pending.lock());
        let size = transmit.segment_size.unwrap_or(transmit.contents.len()).max(1);
        let shape = Some(Shape { destination: transmit.destination, source: transmit.src_ip, ecn: transmit.ecn, size });
        let room = (LARGEST_SEND / size).min(socket.max_transmit_segments()) * size;
        // Only the last packet of a send may be short.
        if pending.shape != shape
            || pending.bytes.len() % size != 0
            || pending.bytes.len() + transmit.contents.len() > room
        {
            pending.flush(socket)?;
        }
        let expects_more =
            transmit.contents.len() == FULL_SEND * size && pending.bytes.len() + 2 * transmit.contents.len() <= room;
        if pending.bytes.is_empty() && !expects_more {
            return send_in_parts(socket, transmit);
        }
        pending.bytes.extend_from_slice(transmit.contents);
        pending.shape = shape;
        pending.additions += 1;
        if expects_more || pending.flush(socket).is_err() {
            self.shared.has_pending.notify_one();
        }
        Ok(())
    }
}

impl Drop for Gatherer {
    fn drop(&mut self) {
        self.flusher.abort();
    }
}

impl Pending {
    fn flush(&mut self, socket: &dyn AsyncUdpSocket) -> io::Result<()> {
        if let Some(Shape { destination, source, ecn, size }) = self.shape {
            socket.try_send(&Transmit {
                destination,
                ecn,
                contents: &self.bytes,
                segment_size: Some(size),
                src_ip: source,
            })?;
        }
        self.bytes.clear();
        self.shape = None;
        Ok(())
    }
}

/// quinn yields after every twenty packets. If it has added none by our next turn, it is done for now.
async fn flush_when_quiet(shared: Arc<Shared>) {
    let mut writable = shared.socket.clone().create_io_poller();
    loop {
        shared.has_pending.notified().await;
        let mut seen = None;
        while seen.replace(shared.pending.lock().additions) != seen {
            yield_now().await;
        }
        while shared.pending.lock().flush(&*shared.socket).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        {
            _ = poll_fn(|cx| writable.as_mut().poll_writable(cx)).await;
        }
    }
}

/// Ten jumbo packets are more than one send can hold.
fn send_in_parts(socket: &dyn AsyncUdpSocket, transmit: &Transmit) -> io::Result<()> {
    let size = transmit.segment_size.unwrap_or(transmit.contents.len()).max(1);
    let mut parts =
        transmit.contents.chunks(LARGEST_SEND / size * size).map(|contents| Transmit { contents, ..*transmit });
    parts.next().map_or(Ok(()), |first| socket.try_send(&first))?;
    // quinn would send the first part again if we failed now. It treats the rest as lost instead.
    parts.for_each(|rest| _ = socket.try_send(&rest));
    Ok(())
}
