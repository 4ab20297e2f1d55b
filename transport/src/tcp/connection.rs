//! The handles on a TCP connection. It is closed when the last of them is dropped.

use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{Buf, Bytes};
use eoj_disk::{Buffer, Buffers};
use eoj_protocol::types::Transport;
use eoj_protocol::wire::CloseCode;
use tokio::sync::{Mutex, mpsc};
use tokio::time::{Instant, timeout};

use super::driver::{Closing, Driver, Reader, Writer};
use super::mux::{Mux, Side};
use super::shared::{Arrival, Shared};
use crate::last_in_line::last_in_line;
use crate::traffic::AckGuard;
use crate::tuning::STREAM_WINDOW;
use crate::{Congestion, Error, Throttle, Traffic, Tuning, Usage};

#[derive(Clone)]
pub struct Connection(Arc<Handle>);

struct Handle {
    shared: Arc<Shared>,
    transport: Transport,
    address: SocketAddr,
    arrivals: Mutex<mpsc::UnboundedReceiver<Arrival>>,
}

/// What this end brings to a connection, whoever has dialled.
pub struct Setup {
    pub side: Side,
    pub buffers: Buffers,
    pub throttle: Arc<Throttle>,
    pub congestion: Congestion,
    pub closing: Option<Closing>,
}

/// What is known of the way to the peer.
pub struct Path {
    pub transport: Transport,
    pub address: SocketAddr,
    pub rtt: Option<Duration>,
    /// It goes up whenever bytes come. The connections in one pipe share it.
    pub reads: Arc<AtomicU64>,
}

pub struct StreamWriter(Arc<Handle>, u64);

pub struct StreamReader(Arc<Handle>, u64);

/// The credit for one batch. It is `None` once it has been used.
pub struct BatchSender(Option<Arc<Handle>>);

pub struct BatchReceiver(Arc<Handle>, Arrival);

impl Setup {
    /// For the end that dials.
    pub fn dialling(tuning: &Tuning) -> Self {
        match &tuning.answer {
            Some(answer) => Self::receiving(answer.buffers.clone(), None),
            None => Self::sending(tuning, None),
        }
    }

    pub fn sending(tuning: &Tuning, closing: Option<Closing>) -> Self {
        let (throttle, congestion) = (tuning.throttle.clone(), tuning.congestion);
        Self { side: Side::Sender, buffers: Buffers::default(), throttle, congestion, closing }
    }

    pub fn receiving(buffers: Buffers, closing: Option<Closing>) -> Self {
        Self { side: Side::Receiver, buffers, throttle: Arc::default(), congestion: Congestion::Eoj, closing }
    }
}

impl Connection {
    pub(super) fn start(path: Path, reader: impl Reader, writer: impl Writer, setup: Setup) -> Self {
        let (Path { transport, address, rtt, reads }, Setup { side, buffers, throttle, closing, .. }) = (path, setup);
        let shared = Arc::new(Shared::new(Mux::new(side, rtt), reads));
        // The credit for batches bounds it.
        let (arrive, arrivals) = mpsc::unbounded_channel();
        let driver = Driver { shared: shared.clone(), began: Instant::now(), buffers, arrivals: arrive, throttle };
        tokio::spawn(last_in_line(driver.run(reader, writer, closing)));
        let connection = Self(Arc::new(Handle { shared, transport, address, arrivals: Mutex::new(arrivals) }));
        // A sender has nothing to fear from the size of what its own receiver sends.
        if side == Side::Sender {
            connection.admit();
        }
        connection
    }

    pub fn transport(&self) -> Transport {
        self.0.transport
    }

    pub async fn round_trip(&self) -> Result<Duration, Error> {
        self.0.poll(|mux, cx| mux.poll_round_trip(cx)).await
    }

    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    pub fn traffic(&self) -> Traffic {
        Traffic { arrivals: self.0.reads.load(Relaxed), ..self.0.mux.lock().traffic() }
    }

    pub fn usage(&self) -> Usage {
        self.0.mux.lock().usage()
    }

    pub async fn open_stream(&self) -> Result<(StreamWriter, StreamReader), Error> {
        self.0.check()?;
        Ok(self.stream(self.0.poll(|mux, cx| mux.control.poll_open(cx)).await?))
    }

    pub async fn accept_stream(&self) -> Result<(StreamWriter, StreamReader), Error> {
        Ok(self.stream(self.0.poll(|mux, cx| mux.control.poll_accept(cx)).await?))
    }

    pub async fn open_batch(&self) -> Result<BatchSender, Error> {
        self.0.check()?;
        self.0.poll(|mux, cx| mux.outgoing.poll_credit(cx)).await?;
        Ok(BatchSender(Some(self.0.clone())))
    }

    pub async fn accept_batch(&self) -> Result<BatchReceiver, Error> {
        let mut arrivals = self.0.arrivals.lock().await;
        tokio::select! {
            biased;
            Some(arrival) = arrivals.recv() => Ok(BatchReceiver(self.0.clone(), arrival)),
            error = self.closed() => Err(error),
        }
    }

    pub fn admit(&self) {
        let mux = &mut *self.0.mux.lock();
        mux.control.raise_own_window(STREAM_WINDOW as usize, &mut mux.output);
    }

    pub fn allow_streams(&self, at_once: u32) {
        let mux = &mut *self.0.mux.lock();
        mux.control.allow(at_once, &mut mux.output);
    }

    pub fn allow_batches(&self, at_once: u32) {
        let mux = &mut *self.0.mux.lock();
        mux.incoming.allow(at_once, &mut mux.output);
    }

    pub fn close(&self, code: CloseCode, reason: &str) {
        self.0.close(Error::closed_here(), code, reason);
    }

    pub async fn hang_up(&self, reason: &str) {
        self.close(CloseCode::Done, reason);
        _ = timeout(Duration::from_millis(50), self.0.written.wait()).await;
    }

    pub async fn closed(&self) -> Error {
        self.0.ended.wait().await.clone()
    }

    fn stream(&self, number: u64) -> (StreamWriter, StreamReader) {
        (StreamWriter(self.0.clone(), number), StreamReader(self.0.clone(), number))
    }
}

impl Deref for Handle {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.close(Error::closed_here(), CloseCode::Done, "");
    }
}

impl StreamWriter {
    pub async fn write(&mut self, mut bytes: Bytes) -> Result<(), Error> {
        let Self(handle, number) = &*self;
        while !bytes.is_empty() {
            handle.check()?;
            let taken = handle.poll(|mux, cx| mux.control.poll_write(cx, *number, &bytes, &mut mux.output)).await??;
            bytes.advance(taken);
        }
        Ok(())
    }
}

impl Drop for StreamWriter {
    fn drop(&mut self) {
        let mux = &mut *self.0.mux.lock();
        if self.0.check().is_ok() {
            mux.control.finish(self.1, &mut mux.output);
        }
    }
}

impl StreamReader {
    /// At least one byte, and no more than `most`.
    pub async fn read(&mut self, most: usize) -> Result<Bytes, Error> {
        self.0.poll(|mux, cx| mux.control.poll_read(cx, self.1, most, &mut mux.output)).await?
    }
}

impl Drop for StreamReader {
    fn drop(&mut self) {
        let mux = &mut *self.0.mux.lock();
        if self.0.check().is_ok() {
            mux.control.stop(self.1, &mut mux.output);
        }
    }
}

impl BatchSender {
    pub fn send(mut self, header: Vec<u8>, data: Bytes, guard: AckGuard) -> Result<(), Error> {
        let handle = self.0.take().ok_or(Error::StreamEnded)?;
        handle.check()?;
        let mux = &mut *handle.mux.lock();
        mux.outgoing.push(header.into(), data, guard, &mut mux.output);
        Ok(())
    }
}

impl Drop for BatchSender {
    fn drop(&mut self) {
        if let Some(handle) = &self.0 {
            handle.mux.lock().outgoing.give_back();
        }
    }
}

impl BatchReceiver {
    /// Call it only once.
    pub async fn read(&mut self, moved: impl Fn()) -> Result<(Buffer, usize), Error> {
        let Self(handle, arrival) = self;
        loop {
            let reads = handle.batch_reads.load(Relaxed);
            match timeout(Duration::from_secs(1), &mut *arrival).await {
                Ok(Ok(batch)) => {
                    moved();
                    return Ok(batch);
                }
                Ok(Err(_)) => return Err(handle.ended.wait().await.clone()),
                Err(_) if handle.batch_reads.load(Relaxed) != reads => moved(),
                Err(_) => {}
            }
        }
    }
}

impl Drop for BatchReceiver {
    fn drop(&mut self) {
        let mux = &mut *self.0.mux.lock();
        mux.incoming.finish(&mut mux.output);
    }
}
