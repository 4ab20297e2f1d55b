//! The task that moves a connection's frames to and from its socket.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use eoj_disk::{Buffers, socket};
use eoj_protocol::limits::MAX_BATCH;
use eoj_protocol::wire::CloseCode;
use futures_util::future::OptionFuture;
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::frame::{Header, Kind, PIECE};
use super::mux::Transmit;
use super::rate_cap::RateCap;
use super::records::{RecordReader, RecordWriter};
use super::shared::{Arrival, Shared};
use crate::tuning::{IDLE_TIMEOUT, KEEP_ALIVE};
use crate::{Error, Throttle};

/// After its end, a connection has this long to send its last frames and to see the peer leave.
const LINGER: Duration = Duration::from_secs(2);
/// Their sockets count toward no other limit, so only this many may wait for their peer.
static LINGERING: Semaphore = Semaphore::const_new(16);
/// A part of a batch should hold up other frames for no longer than this.
const LONGEST_PART: Duration = Duration::from_millis(100);
/// At what the kernel knows of the connection.
const BETWEEN_LOOKS: Duration = Duration::from_millis(20);
const SMALLEST_PART: usize = 1 << 10;
/// A packet of 1,500 bytes carries 1,448, and a rate limit counts whole packets.
const WIRE_SHARE: f64 = 1500.0 / 1448.0;

/// Where frames come from.
pub trait Reader: Send + 'static {
    /// Fills all of `to`, and calls `heard` whenever bytes come. Not safe to cancel.
    fn read_exact(&mut self, to: &mut [u8], heard: impl Fn() + Send) -> impl Future<Output = io::Result<()>> + Send;
    /// Reads until the peer closes.
    fn discard_rest(self) -> impl Future<Output = ()> + Send;
}

/// Where they go.
pub trait Writer: Send + Sync + 'static {
    /// Gives how many bytes that took on the way. Not safe to cancel.
    fn write(&mut self, transmit: Transmit) -> impl Future<Output = io::Result<usize>> + Send;
    fn shut_down(self) -> impl Future<Output = io::Result<()>> + Send;
    /// `None` if the socket is another program's.
    fn socket(&self) -> Option<&TcpStream>;
}

/// It gives the reason, once a listener closes all of its connections.
pub type Closing = watch::Receiver<String>;

pub struct Driver {
    pub shared: Arc<Shared>,
    pub began: Instant,
    pub buffers: Buffers,
    pub arrivals: mpsc::UnboundedSender<Arrival>,
    pub throttle: Arc<Throttle>,
}

impl Driver {
    pub async fn run(self, reader: impl Reader, writer: impl Writer, closing: Option<Closing>) {
        let time_is_up = async {
            tokio::select! {
                () = self.keep_alive() => self.shared.end(Error::timed_out()),
                _ = self.shared.ended.wait() => {}
            }
            match LINGERING.try_acquire() {
                Ok(_permit) => sleep(LINGER).await,
                Err(_) => _ = timeout(LINGER / 40, self.shared.written.wait()).await,
            }
        };
        tokio::select! {
            _ = async { tokio::join!(self.read(reader), self.write(writer, closing)) } => {}
            () = time_is_up => {}
        }
        _ = self.shared.written.set(());
    }

    /// Returns if the peer has been silent for too long.
    async fn keep_alive(&self) {
        let (mut reads, mut heard) = (0, Instant::now());
        while heard.elapsed() < IDLE_TIMEOUT {
            self.shared.mux.lock().ping(self.began.elapsed());
            sleep(KEEP_ALIVE).await;
            if self.shared.reads.load(Relaxed) != reads {
                reads = self.shared.reads.load(Relaxed);
                heard = Instant::now();
            }
        }
    }

    async fn read(&self, mut reader: impl Reader) {
        tokio::select! {
            Err(error) = self.read_frames(&mut reader) => match &error {
                Error::Protocol(why) => self.shared.close(error.clone(), CloseCode::BrokeProtocol, &why.0),
                _ => self.shared.end(error),
            },
            _ = self.shared.ended.wait() => {}
        }
        reader.discard_rest().await;
    }

    async fn read_frames(&self, reader: &mut impl Reader) -> Result<Infallible, Error> {
        let shared = &*self.shared;
        let heard = || _ = shared.reads.fetch_add(1, Relaxed);
        let batch_moved = || {
            heard();
            shared.batch_reads.fetch_add(1, Relaxed);
        };
        let (mut header, mut body, mut batch) = ([0; Header::SIZE], Vec::new(), None);
        loop {
            reader.read_exact(&mut header, heard).await?;
            let header = Header::parse(header)?;
            if header.kind != Kind::Batch {
                body.resize(header.length, 0);
                reader.read_exact(&mut body, heard).await?;
                shared.mux.lock().receive(header, &body, self.began.elapsed())?;
                continue;
            }
            let part = shared.mux.lock().incoming.on_header(header)?;
            if part.is_first {
                let (arrived, arrival) = oneshot::channel();
                _ = self.arrivals.send(arrival);
                batch = Some((self.buffers.take(), arrived));
            }
            if let Some((buffer, _)) = &mut batch {
                reader.read_exact(&mut buffer[part.offset..][..header.length], batch_moved).await?;
            }
            if let Some((buffer, arrived)) = batch.take_if(|_| part.is_last) {
                _ = arrived.send((buffer, part.offset + header.length));
            }
            // A small part may have come with its header.
            shared.batch_reads.fetch_add(u64::from(header.length > 0), Relaxed);
            let mux = &mut *shared.mux.lock();
            mux.incoming.on_body(header.length, &mut mux.output);
        }
    }

    /// A failure is left for the reader to find, since the peer's reason may still be on its way.
    async fn write(&self, mut writer: impl Writer, mut closing: Option<Closing>) {
        let close_with_listener = async {
            if let Some(reason) = OptionFuture::from(closing.as_mut().map(reason_to_close)).await {
                self.shared.close(Error::closed_here(), CloseCode::TryLater, &reason);
            }
            std::future::pending::<Infallible>().await
        };
        let written = tokio::select! {
            written = self.write_frames(&mut writer) => written,
            never = close_with_listener => match never {},
        };
        if written.is_ok() {
            _ = writer.shut_down().await;
        }
        _ = self.shared.written.set(());
    }

    async fn write_frames(&self, writer: &mut impl Writer) -> io::Result<()> {
        let (mut part_size, mut paid_at) = (PIECE, None);
        let (mut rate_cap, mut next_look) = (RateCap::default(), Instant::now());
        while self.shared.check().is_ok() {
            // While the rate limit holds batches back, the other frames must still go.
            let most = paid_at.is_none().then(|| self.within_rate_limit(part_size));
            let transmit = tokio::select! {
                biased;
                Some(()) = OptionFuture::from(paid_at.map(sleep_until)) => {
                    paid_at = None;
                    continue;
                }
                transmit = self.shared.poll(|mux, cx| mux.poll_transmit(cx, most)) => match transmit {
                    Ok(transmit) => transmit,
                    Err(_) => break,
                },
            };
            let began = Instant::now();
            if let Some(socket) = writer.socket().filter(|_| began >= next_look) {
                self.look_at_socket(socket, &mut rate_cap);
                next_look = began + BETWEEN_LOOKS;
            }
            let has_data = transmit.data.is_some();
            let written = writer.write(transmit).await?;
            let spent = self.throttle.spend((written as f64 * WIRE_SHARE) as usize);
            if has_data {
                paid_at = spent.filter(|&at| at > Instant::now());
                part_size = next_part_size(part_size, written, began.elapsed());
            }
        }
        let frames = self.shared.mux.lock().output.take();
        writer.write(Transmit { frames, data: None }).await.map(drop)
    }

    fn within_rate_limit(&self, part_size: usize) -> usize {
        let in_its_time = |limit: u64| (limit as f64 * LONGEST_PART.as_secs_f64()) as usize;
        self.throttle.limit().map_or(part_size, in_its_time).clamp(SMALLEST_PART, part_size)
    }

    fn look_at_socket(&self, socket: &TcpStream, rate_cap: &mut RateCap) {
        let info = socket::tcp_info(socket);
        let cap = rate_cap.update(Instant::now().into(), info);
        socket::set_rate_cap(socket, cap);
        self.shared.mux.lock().set_kernel_info(info, cap.is_some());
    }
}

impl Reader for RecordReader<OwnedReadHalf> {
    async fn read_exact(&mut self, to: &mut [u8], heard: impl Fn() + Send) -> io::Result<()> {
        Self::read_exact(self, to, heard).await
    }

    async fn discard_rest(self) {
        Self::discard_rest(self).await;
    }
}

impl Writer for RecordWriter<OwnedWriteHalf> {
    async fn write(&mut self, Transmit { frames, data }: Transmit) -> io::Result<usize> {
        Self::write(self, [&frames, data.as_deref().unwrap_or_default()]).await
    }

    async fn shut_down(self) -> io::Result<()> {
        Self::shut_down(self).await
    }

    fn socket(&self) -> Option<&TcpStream> {
        Some(Self::socket(self).as_ref())
    }
}

pub async fn reason_to_close(closing: &mut Closing) -> String {
    _ = closing.changed().await;
    closing.borrow().clone()
}

/// From the bytes of the last write, and the time that it took.
fn next_part_size(last: usize, written: usize, took: Duration) -> usize {
    let at_that_rate = written as f64 * LONGEST_PART.div_duration_f64(took.max(Duration::from_micros(1)));
    (at_that_rate as usize).min(2 * last).clamp(SMALLEST_PART, MAX_BATCH)
}
