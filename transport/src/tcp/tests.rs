//! Two muxes against each other, one against made-up frames, and the records against rustls's own.

use std::io::{ErrorKind, Read, Write};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use eoj_protocol::limits::MAX_BATCH;
use eoj_protocol::types::KeyPair;
use fastrand::Rng;
use rustls::client::UnbufferedClientConnection;
use rustls::{ServerConnection, StreamOwned};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::frame::{Header, Kind, PIECE};
use super::handshake::{Handshaker, shake_hands};
use super::mux::{Mux, Side};
use super::records::{RecordReader, RecordWriter, protect};
use crate::{Error, tls};

const CX: &Context = &Context::from_waker(Waker::noop());

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |text| text.parse().unwrap())
}

fn bytes(random: &mut Rng, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    random.fill(&mut bytes);
    bytes
}

/// A mux, with what its driver would keep.
struct End {
    mux: Mux,
    partial_batch: Vec<u8>,
    batches: Vec<Vec<u8>>,
}

impl End {
    fn new(side: Side) -> Self {
        Self { mux: Mux::new(side, Some(Duration::ZERO)), partial_batch: Vec::new(), batches: Vec::new() }
    }

    fn transmit(&mut self, part_size: usize) -> Vec<u8> {
        let Poll::Ready(transmit) = self.mux.poll_transmit(CX, Some(part_size)) else { return Vec::new() };
        [&transmit.frames, &*transmit.data.unwrap_or_default()].concat()
    }

    /// It stops at a frame that is cut short.
    fn receive(&mut self, mut frames: &[u8]) -> Result<(), Error> {
        while let Some((&header, rest)) = frames.split_first_chunk() {
            let header = Header::parse(header)?;
            let Some((body, rest)) = rest.split_at_checked(header.length) else { break };
            frames = rest;
            if header.kind != Kind::Batch {
                self.mux.receive(header, body, Duration::from_secs(1))?;
                continue;
            }
            let part = self.mux.incoming.on_header(header)?;
            assert!(part.offset == self.partial_batch.len() && part.offset + body.len() <= MAX_BATCH);
            self.partial_batch.extend_from_slice(body);
            self.mux.incoming.on_body(body.len(), &mut self.mux.output);
            if part.is_last {
                self.batches.push(std::mem::take(&mut self.partial_batch));
            }
        }
        Ok(())
    }

    fn write(&mut self, stream: u64, bytes: &[u8]) -> usize {
        match self.mux.control.poll_write(CX, stream, bytes, &mut self.mux.output) {
            Poll::Ready(Ok(taken)) => taken,
            _ => 0,
        }
    }

    fn read(&mut self, stream: u64, most: usize) -> Bytes {
        match self.mux.control.poll_read(CX, stream, most, &mut self.mux.output) {
            Poll::Ready(Ok(bytes)) => bytes,
            _ => Bytes::new(),
        }
    }
}

fn frame(kind: Kind, number: u64, body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    Header { kind, number, length: body.len() }.write_to(&mut bytes);
    [&bytes, body].concat()
}

#[test]
fn a_frame_has_the_bytes_that_the_specification_gives() {
    assert_eq!(frame(Kind::Data, 258, b"hi"), b"\x05\x02\x01\0\0\0\0\0\0\x02\0\0\0hi");
    assert_eq!(Kind::ALL.map(|kind| kind as u8), std::array::from_fn(|index| index as u8));
}

#[test]
fn streams_and_batches_arrive_whole_in_any_order_of_events_and_an_unread_stream_holds_up_nothing() {
    for seed in 0..20 {
        let random = &mut Rng::with_seed(seed);
        let (mut sender, mut receiver) = (End::new(Side::Sender), End::new(Side::Receiver));
        let (unread, stream) = (0, 1);
        assert_eq!([(); 2].map(|()| sender.mux.control.poll_open(CX)), [unread, stream].map(Poll::Ready));
        assert!(sender.mux.control.poll_open(CX).is_pending());
        receiver.mux.incoming.allow(2, &mut receiver.mux.output);
        let (message, guards) = (bytes(random, 200_000), Arc::new(()));
        let batches = [1, MAX_BATCH, 30, 70_000, 8, MAX_BATCH].map(|length| bytes(random, length));
        let (mut written, mut read, mut pushed, mut finished) = (0, Vec::new(), 0, 0);
        for _ in 0..5000 {
            match random.u8(..7) {
                0 => _ = sender.write(unread, &message),
                1 => written += sender.write(stream, &message[written..]),
                2 => read.extend(receiver.read(stream, random.usize(1..30_000))),
                3 if pushed < batches.len() && sender.mux.outgoing.poll_credit(CX).is_ready() => {
                    let (head, data) = batches[pushed].split_at(batches[pushed].len().min(20));
                    let (head, data) = (Bytes::copy_from_slice(head), Bytes::copy_from_slice(data));
                    sender.mux.outgoing.push(head, data, Box::new(guards.clone()), &mut sender.mux.output);
                    pushed += 1;
                }
                4 if finished < receiver.batches.len() => {
                    receiver.mux.incoming.finish(&mut receiver.mux.output);
                    finished += 1;
                }
                5 => receiver.receive(&sender.transmit(random.usize(1..40_000))).unwrap(),
                _ => sender.receive(&receiver.transmit(1)).unwrap(),
            }
            assert!(pushed <= finished + 2 && receiver.mux.control.bytes_held() <= 4 * PIECE);
            assert!(Arc::strong_count(&guards) + receiver.batches.len() > pushed, "one was let go before it came");
        }
        assert!(read == message && receiver.batches == batches && Arc::strong_count(&guards) == 1, "{seed}");
    }
}

#[test]
fn a_stranger_that_takes_more_than_it_was_given_is_refused() {
    let piece = frame(Kind::Data, 0, &[0; PIECE]);
    for (frames, words) in [
        (piece.repeat(3), "past the end or the window"),
        ([frame(Kind::Finish, 0, &[]), piece.clone()].concat(), "past the end"),
        (frame(Kind::Data, 2, b"x"), "no credit"),
        (frame(Kind::Stop, u64::MAX, &[]), "no credit"),
        (frame(Kind::Batch, 1, b"x"), "no credit"),
        (frame(Kind::Batch, u64::MAX, b"x"), "over the limit"),
        (frame(Kind::Data, 0, &[0; PIECE + 1]), "over the limit"),
        (frame(Kind::Ping, 0, b"x"), "over the limit"),
        (frame(Kind::BatchAck, 1, &[]), "not sent"),
        (frame(Kind::Consumed, 0, &[]), "more than was sent"),
        (vec![12; Header::SIZE], "unknown kind"),
    ] {
        let error = End::new(Side::Receiver).receive(&frames).unwrap_err();
        assert!(matches!(&error, Error::Protocol(why) if why.0.contains(words)), "{words}: {error}");
    }
}

#[test]
fn a_peer_that_sends_and_never_reads_cannot_fill_the_memory() {
    let mut receiver = End::new(Side::Receiver);
    let piece = frame(Kind::Data, 0, &[0; PIECE]);
    let refusal = (0..20_000).find_map(|_| {
        receiver.read(0, PIECE);
        receiver.receive(&piece).err()
    });
    assert!(refusal.unwrap().to_string().contains("reads nothing"));
}

#[test]
fn nor_can_one_that_grants_everything_and_acknowledges_nothing() {
    let mut sender = End::new(Side::Sender);
    sender.receive(&frame(Kind::BatchLimit, u64::MAX, &[])).unwrap();
    assert_eq!((0..10_000).take_while(|_| sender.mux.outgoing.poll_credit(CX).is_ready()).count(), 4096);
}

/// `EOJ_ROUNDS` makes it longer, and `EOJ_SEED` another run.
#[test]
fn made_up_frames_cause_no_panic_and_hold_no_more_than_was_granted() {
    let random = &mut Rng::with_seed(setting("EOJ_SEED", 1));
    let numbers = [0, 0, 1, 1, 2, 3, 4, 100, PIECE as u64, MAX_BATCH as u64, MAX_BATCH as u64 + 1, u64::MAX];
    let (rounds, mut taken) = (setting("EOJ_ROUNDS", 5000), 0);
    for _ in 0..rounds {
        let mut end = End::new(if random.bool() { Side::Sender } else { Side::Receiver });
        end.mux.control.allow(4, &mut end.mux.output);
        end.mux.incoming.allow(3, &mut end.mux.output);
        end.transmit(PIECE);
        for _ in 0..100 {
            let (kind, number) = (random.choice(Kind::ALL).unwrap(), random.choice(numbers).unwrap());
            let has_body = matches!(kind, Kind::Data | Kind::Batch | Kind::Close);
            let length = if has_body { random.choice([0, 1, 2, 100, PIECE]).unwrap() } else { 0 };
            let mut frame = frame(kind, number, &vec![0; length]);
            if random.u8(..20) == 0 {
                frame[random.usize(..Header::SIZE)] = random.u8(..);
            }
            // A real connection would end at an error. Going on gets deeper.
            taken += u64::from(end.receive(&frame).is_ok());
            let (stream, End { mux, .. }) = (random.u64(..4), &mut end);
            match random.u8(..8) {
                0 => _ = mux.control.poll_accept(CX),
                1 => _ = mux.control.poll_read(CX, stream, 100, &mut mux.output),
                2 => _ = mux.control.poll_write(CX, stream, &[0; 100], &mut mux.output),
                3 => mux.control.finish(stream, &mut mux.output),
                4 => mux.control.stop(stream, &mut mux.output),
                5 => _ = mux.poll_transmit(CX, Some(PIECE)),
                _ => _ = (mux.traffic(), mux.usage()),
            }
            assert!(end.mux.control.bytes_held() <= 4 * 2 * PIECE && end.batches.len() <= 3);
        }
    }
    assert!((rounds * 20..rounds * 80).contains(&taken), "{taken} were taken, so mostly one side was tried");
}

type Records = (RecordReader<tokio::net::tcp::OwnedReadHalf>, RecordWriter<tokio::net::tcp::OwnedWriteHalf>);

/// Our records, against a rustls server that does as `serve` says.
async fn against_rustls(serve: fn(StreamOwned<ServerConnection, std::net::TcpStream>)) -> Records {
    let (key, listener) = (KeyPair::generate(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let mut socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let server = ServerConnection::new(tls::server_for_tcp(crate::HostKeys::only(&key))).unwrap();
    std::thread::spawn(move || serve(StreamOwned::new(server, listener.accept().unwrap().0)));
    let config = tls::client_for_tcp(&key, key.public(), false, Arc::default());
    let mut client = UnbufferedClientConnection::new(config, "hq".try_into().unwrap()).unwrap();
    shake_hands(&mut socket, &mut client, || {}).await.unwrap();
    let (secrets, schedule) = client.into_keys().unwrap();
    protect(socket.into_split(), secrets, schedule).unwrap()
}

#[tokio::test]
async fn records_of_any_size_and_new_keys_are_those_of_rustls() {
    let (mut reader, mut writer) = against_rustls(|mut tls| {
        let (mut random, mut bytes) = (Rng::with_seed(1), vec![0; 100_000]);
        while let length @ 1.. = tls.read(&mut bytes).unwrap() {
            if random.u8(..50) == 0 {
                tls.conn.refresh_traffic_keys().unwrap();
            }
            tls.write_all(&bytes[..length]).unwrap();
        }
        tls.conn.send_close_notify();
        tls.flush().unwrap();
    })
    .await;
    let random = &mut Rng::with_seed(2);
    for _ in 0..300 {
        let length = random.choice([1, 13, PIECE - 1, PIECE, PIECE + 1, 3 * PIECE, MAX_BATCH]).unwrap();
        // Zeros at the end must not be taken for padding.
        let sent = if random.bool() { bytes(random, length) } else { vec![0; length] };
        let ((first, second), mut back) = (sent.split_at(random.usize(..=length)), vec![1; length]);
        let (start, end) = back.split_at_mut(random.usize(..=length));
        let read = async { reader.read_exact(start, || {}).await.and(reader.read_exact(end, || {}).await) };
        tokio::try_join!(writer.write([first, second]), read).unwrap();
        assert!(back == sent);
    }
    writer.shut_down().await.unwrap();
    assert_eq!(reader.read_exact(&mut [0], || {}).await.unwrap_err().kind(), ErrorKind::UnexpectedEof);
}

#[tokio::test]
async fn a_record_that_is_altered_repeated_or_left_out_is_not_read() {
    fn send_two(mut tls: StreamOwned<ServerConnection, std::net::TcpStream>, tamper: fn([Vec<u8>; 2]) -> Vec<u8>) {
        tls.conn.complete_io(&mut tls.sock).unwrap();
        let records = [b"one", b"two"].map(|content| {
            let mut record = Vec::new();
            tls.conn.writer().write_all(content).unwrap();
            tls.conn.write_tls(&mut record).unwrap();
            record
        });
        tls.sock.write_all(&tamper(records)).unwrap();
    }
    fn flipped([one, mut two]: [Vec<u8>; 2], at: usize) -> Vec<u8> {
        two[at] ^= 1;
        [one, two].concat()
    }
    let read =
        async |serve| against_rustls(serve).await.0.read_exact(&mut [0; 6], || {}).await.map_err(|why| why.kind());
    assert_eq!(read(|tls| send_two(tls, |records| records.concat())).await, Ok(()));
    let tamperings: [fn(_); 6] = [
        |tls| send_two(tls, |[one, _]| one.repeat(2)),
        |tls| send_two(tls, |[_, two]| two),
        |tls| send_two(tls, |records| flipped(records, 0)),
        |tls| send_two(tls, |records| flipped(records, 2)),
        |tls| send_two(tls, |records| flipped(records, 6)),
        |tls| send_two(tls, |records| flipped(records, 24)),
    ];
    for serve in tamperings {
        assert_eq!(read(serve).await, Err(ErrorKind::InvalidData));
    }
}

#[tokio::test]
async fn a_handshake_that_is_damaged_anywhere_fails_cleanly() {
    let (key, listener) = (KeyPair::generate(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let config = tls::client_for_tcp(&key, key.public(), false, Arc::default());
    let mut hello = Vec::new();
    rustls::ClientConnection::new(config, "hq".try_into().unwrap()).unwrap().write_tls(&mut hello).unwrap();
    let (random, closing) = (&mut Rng::with_seed(setting("EOJ_SEED", 1)), watch::Sender::default());
    for _ in 0..setting("EOJ_ROUNDS", 5000) / 20 {
        let mut damaged = hello.repeat(random.usize(1..3));
        damaged[random.usize(..200)] = random.u8(..);
        damaged.truncate(random.usize(..3 * hello.len()));
        let mut stranger = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        stranger.write_all(&damaged).await.unwrap();
        stranger.shutdown().await.unwrap();
        let (socket, config) = (listener.accept().await.unwrap().0, tls::server_for_tcp(crate::HostKeys::only(&key)));
        assert!(super::accept(socket, config, closing.subscribe(), || {}).await.is_err());
    }
}
