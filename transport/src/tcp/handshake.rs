//! From a TCP socket to a connection whose peer has proved its key.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use eoj_disk::socket;
use eoj_protocol::types::{KeyPair, PublicKey, Transport};
use eoj_protocol::wire::Ticket;
use rustls::client::{ClientConnectionData, UnbufferedClientConnection};
use rustls::pki_types::ServerName;
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{ConnectionState, UnbufferedStatus};
use rustls::{CommonState, ExtractedSecrets, PeerIncompatible, ServerConfig};
use socket2::{Domain, Protocol, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;

use super::connection::{Connection, Path, Setup};
use super::driver::{Closing, reason_to_close};
use super::mux::Side;
use super::records::{self, HEADER, KeySchedule, MOST_CIPHERTEXT, RecordReader, RecordWriter};
use crate::error::ConnectError;
use crate::tls::{self, Proven};
use crate::tuning::SHORT_PATH;
use crate::{Congestion, Tuning};

/// Ours takes under 2 KiB each way. This leaves room for the certificates of whatever else may answer.
const LONGEST_HANDSHAKE: usize = 32 << 10;
/// What the kernel may hold that it has not sent yet. Other frames wait behind it.
const UNSENT: u32 = 256 << 10;
/// There it leaves at once, and less would only have the writer woken more often.
const UNSENT_ON_A_SHORT_PATH: u32 = 2 << 20;
/// As much as a sender with the usual buffers can have on its way.
const FIRST_RECEIVE_BUFFER: u32 = 3 << 20;

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = socket2::Socket::new(Domain::for_address(address), Type::STREAM, Some(Protocol::TCP))?;
    if address.is_ipv6() {
        listener.set_only_v6(false)?;
    }
    socket::allow_rebinding(&listener)?;
    listener.set_nonblocking(true)?;
    listener.bind(&address.into())?;
    listener.listen(1024)?;
    TcpListener::from_std(listener.into())
}

/// `host` is named in the handshake if it is no IP address, for firewalls and load balancers that go by that.
pub async fn connect(
    mut socket: TcpStream,
    host: &str,
    key: &KeyPair,
    peer: PublicKey,
    tuning: &Tuning,
) -> Result<(Connection, Proven), ConnectError> {
    let wrong = tls::WrongKey::default();
    let config = tls::client_for_tcp(key, peer, tuning.answer.is_some(), wrong.clone());
    let address = socket.peer_addr()?;
    let name = ServerName::try_from(host.to_owned()).unwrap_or(ServerName::IpAddress(address.ip().into()));
    let mut client = UnbufferedClientConnection::new(config, name).map_err(io::Error::other)?;
    let shaken = shake_hands(&mut socket, &mut client, || {}).await;
    let rtt = shaken.map_err(|error| wrong.lock().map_or(error, ConnectError::WrongKey))?;
    let mut secured = Secured::new(socket, client, rtt)?;
    if let Some(answer) = &tuning.answer {
        secured.writer.write([&answer.ticket.0, &[]]).await?;
    }
    Ok(secured.start(Setup::dialling(tuning)))
}

/// It also gives the ticket, if the peer has dialled to be the receiver.
pub async fn accept(
    mut socket: TcpStream,
    config: Arc<ServerConfig>,
    mut closing: Closing,
    begun: impl FnOnce(),
) -> Result<(Secured, Option<Ticket>), ConnectError> {
    let mut server = UnbufferedServerConnection::new(config).map_err(io::Error::other)?;
    let rtt = tokio::select! {
        rtt = shake_hands(&mut socket, &mut server, begun) => rtt?,
        reason = reason_to_close(&mut closing) => return Err(ConnectError::Failed(reason)),
    };
    let mut ticket = (server.alpn_protocol() == Some(tls::CALL_BACK)).then_some(Ticket([0; 8]));
    let mut secured = Secured::new(socket, server, rtt)?;
    if let Some(Ticket(bytes)) = &mut ticket {
        secured.reader.read_exact(bytes, || {}).await?;
    }
    Ok((secured, ticket))
}

/// A socket whose handshake is over.
pub struct Secured {
    reader: RecordReader<OwnedReadHalf>,
    writer: RecordWriter<OwnedWriteHalf>,
    address: SocketAddr,
    rtt: Duration,
    proven: Proven,
}

impl Secured {
    fn new(socket: TcpStream, handshaker: impl Handshaker, rtt: Duration) -> Result<Self, ConnectError> {
        let (state, address) = (handshaker.state(), socket.peer_addr()?);
        let proven = Proven::new(state.peer_certificates(), state.alpn_protocol())?;
        let (secrets, schedule) = handshaker.into_keys().map_err(io::Error::other)?;
        let (reader, writer) = records::protect(socket.into_split(), secrets, schedule)?;
        Ok(Self { reader, writer, address, rtt, proven })
    }

    pub fn start(self, setup: Setup) -> (Connection, Proven) {
        let Self { reader, writer, address, rtt, proven } = self;
        let socket: &TcpStream = writer.socket().as_ref();
        // Each of these is only a wish, which a kernel may refuse. On a short path, BBR's pacing would only cost time.
        _ = socket::set_unsent_limit(socket, if rtt < SHORT_PATH { UNSENT_ON_A_SHORT_PATH } else { UNSENT });
        _ = match setup.congestion {
            Congestion::Eoj if rtt < SHORT_PATH => Ok(()),
            Congestion::Eoj => socket::set_congestion_control(socket, "bbr"),
            Congestion::Cubic => socket::set_congestion_control(socket, "cubic"),
            Congestion::Background => socket::set_congestion_control(socket, "lp"),
        };
        // The kernel enlarges it as data is read, which loss holds up.
        if setup.side == Side::Receiver && rtt >= SHORT_PATH {
            socket::enlarge_receive_buffer(socket, FIRST_RECEIVE_BUFFER);
        }
        let path = Path { transport: Transport::Tcp, address, rtt: Some(rtt), reads: Arc::default() };
        (Connection::start(path, reader, writer, setup), proven)
    }
}

/// Gives the round trip's time, and calls `first_sent` once it has had something to say. It reads one record at a time, so that rustls takes none that follows the handshake.
pub(super) async fn shake_hands(
    socket: &mut TcpStream,
    tls: &mut impl Handshaker,
    first_sent: impl FnOnce(),
) -> Result<Duration, ConnectError> {
    socket.set_nodelay(true)?;
    let (mut incoming, mut outgoing, mut received) = (Vec::new(), Vec::new(), 0);
    let (mut sent_at, mut rtt) = (None::<Instant>, None);
    let mut first_sent = Some(first_sent);
    loop {
        let UnbufferedStatus { discard, state } = tls.process(&mut incoming);
        let is_blocked = match state.map_err(explain)? {
            ConnectionState::EncodeTlsData(mut data) => {
                let mut record = vec![0; HEADER + MOST_CIPHERTEXT];
                let length = data.encode(&mut record).map_err(io::Error::other)?;
                outgoing.extend_from_slice(&record[..length]);
                false
            }
            ConnectionState::TransmitTlsData(data) => {
                data.done();
                false
            }
            ConnectionState::BlockedHandshake | ConnectionState::WriteTraffic(_) => true,
            _ => return Err(ConnectError::NotEoj("it broke off the handshake".into())),
        };
        incoming.drain(..discard);
        if !is_blocked {
            continue;
        }
        if !outgoing.is_empty() {
            socket.write_all(&std::mem::take(&mut outgoing)).await?;
            if let Some(first_sent) = first_sent.take() {
                sent_at = Some(Instant::now());
                first_sent();
            }
        }
        if !tls.state().is_handshaking() {
            return Ok(rtt.unwrap_or_default());
        }
        received += read_record(socket, &mut incoming).await?;
        if received > LONGEST_HANDSHAKE {
            return Err(ConnectError::NotEoj("its handshake is too long".into()));
        }
        rtt = rtt.or(sent_at.map(|at| at.elapsed()));
    }
}

/// Adds it to `incoming`, and gives its length.
async fn read_record(socket: &mut TcpStream, incoming: &mut Vec<u8>) -> Result<usize, ConnectError> {
    let mut header = [0; HEADER];
    socket.read_exact(&mut header).await?;
    let [kind, major, _, high, low] = header;
    let length = usize::from(u16::from_be_bytes([high, low]));
    if !(20..=23).contains(&kind) || major != 3 || length > MOST_CIPHERTEXT {
        return Err(ConnectError::NotEoj(format!(
            "it does not speak TLS, and began with \"{}\"",
            header.escape_ascii()
        )));
    }
    let start = incoming.len() + HEADER;
    incoming.extend(header);
    incoming.resize(start + length, 0);
    socket.read_exact(&mut incoming[start..]).await?;
    Ok(HEADER + length)
}

fn explain(error: rustls::Error) -> ConnectError {
    match error {
        rustls::Error::PeerIncompatible(PeerIncompatible::IncorrectCertificateTypeExtension) => {
            ConnectError::Certificate
        }
        other => ConnectError::NotEoj(format!("its TLS handshake failed: {other}")),
    }
}

/// What rustls's two sides have in common, though it has no trait for that.
pub(super) trait Handshaker {
    type Data;

    fn process<'c, 'i>(&'c mut self, incoming: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data>;
    fn state(&self) -> &CommonState;
    fn into_keys(self) -> Result<(ExtractedSecrets, Box<dyn KeySchedule>), rustls::Error>;
}

macro_rules! handshaker {
    ($connection:ty, $data:ty) => {
        impl Handshaker for $connection {
            type Data = $data;

            fn process<'c, 'i>(&'c mut self, incoming: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, $data> {
                self.process_tls_records(incoming)
            }

            fn state(&self) -> &CommonState {
                self
            }

            fn into_keys(self) -> Result<(ExtractedSecrets, Box<dyn KeySchedule>), rustls::Error> {
                let (secrets, schedule) = self.dangerous_into_kernel_connection()?;
                Ok((secrets, Box::new(schedule)))
            }
        }
    };
}

handshaker!(UnbufferedClientConnection, ClientConnectionData);
handshaker!(UnbufferedServerConnection, ServerConnectionData);
