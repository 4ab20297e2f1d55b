//! Connections through the standard input and output of a login by ssh, which encrypts them.
//!
//! A login may have cost a person a password, so it outlasts any one connection. Each has a number, and the pipe carries
//! records of their bytes. A connection can always read all that its peer may send, so none holds up another for long.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use eoj_protocol::types::{Invalid, PublicKey, Transport};
use eoj_protocol::wire::{Ticket, Version};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{SetOnce, mpsc};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::connection::{Connection, Path, Setup};
use super::driver::{Reader, Writer};
use super::mux::Transmit;
use crate::tls::Proven;
use crate::{Error, Tuning};

/// Each end sends something at least this often.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
/// Long enough for ssh's own connection to get over a cut of half a minute.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const MOST_CONNECTIONS: usize = 32;
const READ_BUFFER: usize = 256 << 10;
const HEADER: usize = 9;

/// Its body is a ticket, or nothing.
const OPEN: u8 = 0;
const DATA: u8 = 1;
const END: u8 = 2;
const NOTHING: u8 = 3;

/// Clones share it. It is closed with the last of them.
#[derive(Clone)]
pub struct Pipe(Arc<Handle>);

struct Handle {
    shared: Arc<Shared>,
    opened: tokio::sync::Mutex<mpsc::Receiver<Opened>>,
    last_number: AtomicU32,
    task: AbortHandle,
}

struct Shared {
    peer: PublicKey,
    address: SocketAddr,
    outgoing: mpsc::Sender<Record>,
    /// Where each open connection's bytes go.
    inputs: Mutex<HashMap<u32, mpsc::Sender<Bytes>>>,
    reads: Arc<AtomicU64>,
    ended: SetOnce<Error>,
}

/// A connection that has been opened, and is not running yet.
pub struct Opened {
    pub ticket: Option<Ticket>,
    reader: PipeReader,
}

struct Record {
    kind: u8,
    number: u32,
    body: [Bytes; 2],
}

struct PipeReader {
    shared: Arc<Shared>,
    number: u32,
    input: mpsc::Receiver<Bytes>,
    bytes: Bytes,
}

struct PipeWriter {
    outgoing: mpsc::Sender<Record>,
    number: u32,
}

impl Pipe {
    /// `peer` has proved its key already. `address` is only for messages.
    pub fn start(
        input: impl AsyncRead + Unpin + Send + 'static,
        output: impl AsyncWrite + Unpin + Send + 'static,
        peer: PublicKey,
        address: SocketAddr,
    ) -> Self {
        let ((outgoing, records), (open, opened)) = (mpsc::channel(1), mpsc::channel(MOST_CONNECTIONS));
        let (inputs, reads, ended) = Default::default();
        let shared = Arc::new(Shared { peer, address, outgoing, inputs, reads, ended });
        let running = shared.clone();
        let task = tokio::spawn(async move {
            let error = tokio::select! {
                Err(error) = running.read(input, open) => error,
                Err(error) = write(output, records) => error.into(),
                () = running.wait_for_silence() => Error::timed_out(),
            };
            running.end(error);
        });
        Self(Arc::new(Handle { shared, opened: opened.into(), last_number: 0.into(), task: task.abort_handle() }))
    }

    /// For the end that has logged in.
    pub(crate) async fn open(&self, tuning: &Tuning) -> Result<(Connection, Proven), Error> {
        let (shared, ticket) = (&self.0.shared, tuning.answer.as_ref().map(|answer| answer.ticket));
        let reader = shared.add(self.0.last_number.fetch_add(1, Relaxed))?;
        let body = [ticket.map(|ticket| Bytes::copy_from_slice(&ticket.0)).unwrap_or_default(), Bytes::new()];
        if shared.outgoing.send(Record { kind: OPEN, number: reader.number, body }).await.is_err() {
            return Err(self.closed().await);
        }
        Ok(Opened { ticket, reader }.start(Setup::dialling(tuning)))
    }

    /// `None` once the pipe has ended. Safe to cancel.
    pub(crate) async fn accept(&self) -> Option<Opened> {
        self.0.opened.lock().await.recv().await
    }

    pub fn is_closed(&self) -> bool {
        self.0.shared.ended.initialized()
    }

    pub async fn closed(&self) -> Error {
        self.0.shared.ended.wait().await.clone()
    }

    /// The other end sees its input end.
    pub fn close(&self) {
        self.0.close();
    }
}

impl Handle {
    fn close(&self) {
        self.task.abort();
        self.shared.end(Error::closed_here());
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.close();
    }
}

impl Opened {
    pub fn address(&self) -> SocketAddr {
        self.reader.shared.address
    }

    pub fn start(self, setup: Setup) -> (Connection, Proven) {
        let (shared, number) = (self.reader.shared.clone(), self.reader.number);
        let path = Path { transport: Transport::Ssh, address: shared.address, rtt: None, reads: shared.reads.clone() };
        let writer = PipeWriter { outgoing: shared.outgoing.clone(), number };
        (Connection::start(path, self.reader, writer, setup), Proven { key: shared.peer, version: Version::V2 })
    }
}

impl Shared {
    fn add(self: &Arc<Self>, number: u32) -> Result<PipeReader, Error> {
        let mut inputs = self.inputs.lock();
        if let Some(error) = self.ended.get() {
            return Err(error.clone());
        }
        if inputs.len() >= MOST_CONNECTIONS || inputs.contains_key(&number) {
            return Err(Invalid::new("the pipe has too many connections, or one twice").into());
        }
        let (sender, input) = mpsc::channel(4);
        inputs.insert(number, sender);
        Ok(PipeReader { shared: self.clone(), number, input, bytes: Bytes::new() })
    }

    fn end(&self, error: Error) {
        _ = self.ended.set(error);
        self.inputs.lock().clear();
    }

    async fn read(
        self: &Arc<Self>,
        mut input: impl AsyncRead + Unpin,
        open: mpsc::Sender<Opened>,
    ) -> Result<Infallible, Error> {
        let buffer = &mut BytesMut::new();
        loop {
            self.fill(&mut input, buffer, HEADER).await?;
            let (kind, number, length) = (buffer.get_u8(), buffer.get_u32_le(), buffer.get_u32_le() as usize);
            match (kind, length) {
                (OPEN, 0 | 8) => {
                    self.fill(&mut input, buffer, length).await?;
                    let ticket = buffer.split_to(length).first_chunk().copied().map(Ticket);
                    // The count of connections keeps this from waiting.
                    _ = open.send(Opened { ticket, reader: self.add(number)? }).await;
                }
                (DATA, _) => self.pass_on(&mut input, buffer, number, length).await?,
                (END, 0) => _ = self.inputs.lock().remove(&number),
                (NOTHING, 0) => {}
                _ => return Err(Invalid::new("something else than eoj has written to its output").into()),
            }
        }
    }

    /// The bytes of a connection that has ended here are dropped.
    async fn pass_on(
        &self,
        input: &mut (impl AsyncRead + Unpin),
        buffer: &mut BytesMut,
        number: u32,
        mut length: usize,
    ) -> io::Result<()> {
        let connection = self.inputs.lock().get(&number).cloned();
        while length > 0 {
            self.fill(input, buffer, 1).await?;
            let bytes = buffer.split_to(length.min(buffer.len())).freeze();
            length -= bytes.len();
            if let Some(connection) = &connection {
                _ = connection.send(bytes).await;
            }
        }
        Ok(())
    }

    async fn fill(&self, input: &mut (impl AsyncRead + Unpin), buffer: &mut BytesMut, wanted: usize) -> io::Result<()> {
        while buffer.len() < wanted {
            if buffer.capacity() < READ_BUFFER / 8 {
                buffer.reserve(READ_BUFFER);
            }
            if input.read_buf(buffer).await? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            self.reads.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    /// It counts its own waits, so that a process which was suspended does not take that for the peer's silence.
    async fn wait_for_silence(&self) {
        let (mut reads, mut silence) = (0, Duration::ZERO);
        while silence < LONGEST_SILENCE {
            sleep(KEEP_ALIVE).await;
            let now = self.reads.load(Relaxed);
            silence = if now == reads { silence + KEEP_ALIVE } else { Duration::ZERO };
            reads = now;
        }
    }
}

async fn write(mut output: impl AsyncWrite + Unpin, mut records: mpsc::Receiver<Record>) -> io::Result<Infallible> {
    loop {
        let nothing = Record { kind: NOTHING, number: 0, body: Default::default() };
        let Record { kind, number, body: [first, second] } =
            timeout(KEEP_ALIVE, records.recv()).await.ok().flatten().unwrap_or(nothing);
        let length = (first.len() + second.len()) as u32;
        let header = [&[kind][..], &number.to_le_bytes(), &length.to_le_bytes()].concat();
        output.write_all_buf(&mut Bytes::from(header).chain(first).chain(second)).await?;
    }
}

impl Reader for PipeReader {
    async fn read_exact(&mut self, mut to: &mut [u8], heard: impl Fn() + Send) -> io::Result<()> {
        while !to.is_empty() {
            if self.bytes.is_empty() {
                self.bytes = self.input.recv().await.ok_or(ErrorKind::UnexpectedEof)?;
                heard();
            }
            let length = self.bytes.len().min(to.len());
            self.bytes.copy_to_slice(&mut to[..length]);
            to = &mut to[length..];
        }
        Ok(())
    }

    async fn discard_rest(self) {}
}

impl Drop for PipeReader {
    fn drop(&mut self) {
        self.shared.inputs.lock().remove(&self.number);
    }
}

impl Writer for PipeWriter {
    async fn write(&mut self, Transmit { frames, data }: Transmit) -> io::Result<usize> {
        let body = [Bytes::from(frames), data.unwrap_or_default()];
        let length = body.iter().map(Bytes::len).sum();
        self.outgoing
            .send(Record { kind: DATA, number: self.number, body })
            .await
            .map_err(|_| ErrorKind::BrokenPipe)?;
        Ok(length)
    }

    /// Dropping it does that, so that the peer also hears of a connection whose last frames were given up.
    async fn shut_down(self) -> io::Result<()> {
        Ok(())
    }

    fn socket(&self) -> Option<&TcpStream> {
        None
    }
}

impl Drop for PipeWriter {
    fn drop(&mut self) {
        let (outgoing, end) =
            (self.outgoing.clone(), Record { kind: END, number: self.number, body: Default::default() });
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { _ = outgoing.send(end).await });
        }
    }
}
