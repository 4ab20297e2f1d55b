//! TLS 1.3's records (RFC 8446, section 5), after rustls has done the handshake.
//!
//! rustls's own reading and writing copy each byte on its way, and take a call into the kernel for each record that is
//! read. Here the cipher itself moves the bytes between a batch's buffer and the socket's.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use aws_lc_rs::aead::{AES_128_GCM, AES_256_GCM, Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use parking_lot::Mutex;
use rustls::crypto::cipher::{self, Iv};
use rustls::kernel::KernelConnection;
use rustls::{ConnectionTrafficSecrets, ExtractedSecrets};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub const HEADER: usize = 5;
const TAG: usize = 16;
const MOST_CONTENT: usize = 1 << 14;
pub const MOST_CIPHERTEXT: usize = MOST_CONTENT + 256;
const LARGEST_RECORD: usize = HEADER + MOST_CIPHERTEXT;
/// Each call into the kernel moves up to this much. A receiver has a read buffer for each busy connection.
const READ_BUFFER: usize = 4 * LARGEST_RECORD;
const WRITE_BUFFER: usize = 8 * LARGEST_RECORD;
/// Half of what AES-GCM may protect with one key (RFC 8446, section 5.5).
const RECORDS_FOR_A_KEY: u64 = if cfg!(test) { 100 } else { 1 << 23 };

const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;
const KEY_UPDATE: [u8; 5] = [24, 0, 0, 1, 0];
const KEY_UPDATE_WITH_REQUEST: [u8; 5] = [24, 0, 0, 1, 1];

pub struct RecordReader<R> {
    socket: R,
    cipher: Cipher,
    keys: Arc<Keys>,
    buffer: Vec<u8>,
    /// The part of `buffer` that has been opened and not read, and after it the part that has not been opened.
    opened: Range<usize>,
    sealed: Range<usize>,
}

pub struct RecordWriter<W> {
    socket: W,
    cipher: Cipher,
    keys: Arc<Keys>,
    buffer: Vec<u8>,
    filled: usize,
}

struct Cipher {
    key: LessSafeKey,
    iv: Iv,
    sequence: u64,
}

struct Keys {
    schedule: Mutex<Box<dyn KeySchedule>>,
    /// The peer has asked for a new key in our direction too.
    is_update_wanted: AtomicBool,
}

type Secrets = (u64, ConnectionTrafficSecrets);

/// rustls has a type for each side.
pub trait KeySchedule: Send {
    fn next_for_reading(&mut self) -> Result<Secrets, rustls::Error>;
    fn next_for_writing(&mut self) -> Result<Secrets, rustls::Error>;
}

impl<Side: Send> KeySchedule for KernelConnection<Side> {
    fn next_for_reading(&mut self) -> Result<Secrets, rustls::Error> {
        self.update_rx_secret()
    }

    fn next_for_writing(&mut self) -> Result<Secrets, rustls::Error> {
        self.update_tx_secret()
    }
}

pub fn protect<R, W>(
    (read_half, write_half): (R, W),
    secrets: ExtractedSecrets,
    schedule: Box<dyn KeySchedule>,
) -> io::Result<(RecordReader<R>, RecordWriter<W>)> {
    let keys = Arc::new(Keys { schedule: Mutex::new(schedule), is_update_wanted: false.into() });
    let reader = RecordReader {
        socket: read_half,
        cipher: Cipher::new(secrets.rx)?,
        keys: keys.clone(),
        buffer: vec![0; LARGEST_RECORD],
        opened: 0..0,
        sealed: 0..0,
    };
    let cipher = Cipher::new(secrets.tx)?;
    Ok((reader, RecordWriter { socket: write_half, cipher, keys, buffer: Vec::new(), filled: 0 }))
}

impl<R: AsyncRead + Unpin> RecordReader<R> {
    /// Fills all of `to`, and calls `heard` whenever bytes come from the socket. Not safe to cancel.
    pub async fn read_exact(&mut self, mut to: &mut [u8], heard: impl Fn()) -> io::Result<()> {
        if to.len() > MOST_CONTENT {
            self.buffer.resize(READ_BUFFER, 0);
        }
        while !to.is_empty() {
            let length = if !self.opened.is_empty() {
                self.copy_opened(to)
            } else if let Some(record) = self.next_record()? {
                self.open(record, to)?
            } else {
                self.fill().await?;
                heard();
                0
            };
            to = &mut to[length..];
        }
        Ok(())
    }

    /// Reads until the peer closes. Bytes that are left unread would make the kernel reset the connection.
    pub async fn discard_rest(mut self) {
        while let Ok(1..) = self.socket.read(&mut self.buffer).await {}
    }

    fn copy_opened(&mut self, to: &mut [u8]) -> usize {
        let length = self.opened.len().min(to.len());
        to[..length].copy_from_slice(&self.buffer[self.opened.start..][..length]);
        self.opened.start += length;
        length
    }

    /// Its place in the buffer, if all of it has come.
    fn next_record(&mut self) -> io::Result<Option<Range<usize>>> {
        let Some(&[kind, _, _, high, low]) = self.buffer[self.sealed.clone()].first_chunk() else { return Ok(None) };
        let length = usize::from(u16::from_be_bytes([high, low]));
        if kind != APPLICATION_DATA || !(TAG + 1..=MOST_CIPHERTEXT).contains(&length) {
            return Err(altered());
        }
        if self.sealed.len() < HEADER + length {
            return Ok(None);
        }
        let start = self.sealed.start;
        self.sealed.start += HEADER + length;
        Ok(Some(start..self.sealed.start))
    }

    /// Gives how many bytes went to `to`. A record that does not fit there is opened where it is.
    fn open(&mut self, record: Range<usize>, to: &mut [u8]) -> io::Result<usize> {
        let (header, body) = self.buffer[record.clone()].split_at_mut(HEADER);
        let (ciphertext, tag) = body.split_at_mut(body.len() - TAG);
        let (nonce, aad) = (self.cipher.next_nonce(), Aad::from(&*header));
        let fits = ciphertext.len() <= to.len();
        let plaintext = if fits {
            let to = &mut to[..ciphertext.len()];
            self.cipher.key.open_separate_gather(nonce, aad, ciphertext, tag, to).map(|()| to)
        } else {
            self.cipher.key.open_in_place_separate_tag(nonce, aad, tag, ciphertext)
        };
        let plaintext = plaintext.map_err(|_| altered())?;
        // The content is followed by its type, and then by any padding.
        let length = plaintext.iter().rposition(|&byte| byte != 0).ok_or_else(altered)?;
        match (plaintext[length], &plaintext[..length]) {
            (APPLICATION_DATA, _) if fits => return Ok(length),
            (APPLICATION_DATA, _) => self.opened = record.start + HEADER..record.start + HEADER + length,
            (HANDSHAKE, message) if message == KEY_UPDATE || message == KEY_UPDATE_WITH_REQUEST => {
                self.keys.is_update_wanted.fetch_or(message == KEY_UPDATE_WITH_REQUEST, Relaxed);
                self.cipher = Cipher::new(self.keys.schedule.lock().next_for_reading().map_err(io::Error::other)?)?;
            }
            (ALERT, _) => return Err(ErrorKind::UnexpectedEof.into()),
            _ => return Err(io::Error::other("it sent a TLS message that has no place after the handshake")),
        }
        Ok(0)
    }

    async fn fill(&mut self) -> io::Result<()> {
        self.buffer.copy_within(self.sealed.clone(), 0);
        self.sealed = 0..self.sealed.len();
        match self.socket.read(&mut self.buffer[self.sealed.end..]).await? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            length => self.sealed.end += length,
        }
        Ok(())
    }
}

impl<W: AsyncWrite + Unpin> RecordWriter<W> {
    pub fn socket(&self) -> &W {
        &self.socket
    }

    /// Sends the pieces one after another, and gives how many bytes that took on the socket. Not safe to cancel.
    pub async fn write(&mut self, pieces: [&[u8]; 2]) -> io::Result<usize> {
        let mut written = 0;
        for content in pieces.into_iter().flat_map(|piece| piece.chunks(MOST_CONTENT)) {
            if self.filled + content.len() > WRITE_BUFFER {
                written += self.flush().await?;
            }
            if self.cipher.sequence >= RECORDS_FOR_A_KEY || self.keys.is_update_wanted.load(Relaxed) {
                self.keys.is_update_wanted.store(false, Relaxed);
                self.seal(HANDSHAKE, &KEY_UPDATE)?;
                self.cipher = Cipher::new(self.keys.schedule.lock().next_for_writing().map_err(io::Error::other)?)?;
            }
            self.seal(APPLICATION_DATA, content)?;
        }
        Ok(written + self.flush().await?)
    }

    pub async fn shut_down(mut self) -> io::Result<()> {
        const CLOSE_NOTIFY: [u8; 2] = [1, 0];
        self.seal(ALERT, &CLOSE_NOTIFY)?;
        self.flush().await?;
        self.socket.shutdown().await
    }

    fn seal(&mut self, kind: u8, content: &[u8]) -> io::Result<()> {
        let length = content.len() + 1 + TAG;
        let record = self.filled..self.filled + HEADER + length;
        if self.buffer.len() < record.end {
            self.buffer.resize(record.end, 0);
        }
        self.filled = record.end;
        let (header, body) = self.buffer[record].split_at_mut(HEADER);
        let [high, low] = (length as u16).to_be_bytes();
        header.copy_from_slice(&[APPLICATION_DATA, 3, 3, high, low]);
        let (ciphertext, end) = body.split_at_mut(content.len());
        let (nonce, aad) = (self.cipher.next_nonce(), Aad::from(&*header));
        let sealed = self.cipher.key.seal_out_of_place_scatter(nonce, aad, content, ciphertext, &[kind], end);
        sealed.map_err(io::Error::other)
    }

    async fn flush(&mut self) -> io::Result<usize> {
        let length = std::mem::take(&mut self.filled);
        self.socket.write_all(&self.buffer[..length]).await?;
        Ok(length)
    }
}

impl Cipher {
    fn new((sequence, secrets): Secrets) -> io::Result<Self> {
        let (algorithm, key, iv) = match secrets {
            ConnectionTrafficSecrets::Aes128Gcm { key, iv } => (&AES_128_GCM, key, iv),
            ConnectionTrafficSecrets::Aes256Gcm { key, iv } => (&AES_256_GCM, key, iv),
            ConnectionTrafficSecrets::Chacha20Poly1305 { key, iv } => (&CHACHA20_POLY1305, key, iv),
            _ => return Err(io::Error::other("TLS chose a cipher that was not offered")),
        };
        let key = UnboundKey::new(algorithm, key.as_ref()).map_err(io::Error::other)?;
        Ok(Self { key: LessSafeKey::new(key), iv, sequence })
    }

    fn next_nonce(&mut self) -> Nonce {
        self.sequence += 1;
        Nonce::assume_unique_for_key(cipher::Nonce::new(&self.iv, self.sequence - 1).0)
    }
}

fn altered() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "its bytes were altered on the way")
}
