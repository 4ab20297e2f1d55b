use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::runtime::Runtime;

/// Passes UDP between senders and one receiver, and TCP too if asked. It misbehaves on request.
pub struct Relay {
    pub address: SocketAddr,
    receiver: SocketAddr,
    link: Arc<Link>,
    runtime: Runtime,
}

#[derive(Default)]
struct Link {
    /// Larger UDP packets are dropped.
    largest: AtomicUsize,
    /// Bytes a second of UDP to the receiver, or 0 for no limit.
    udp_rate: AtomicUsize,
    /// Senders seem to come from a new address whenever this changes, which TCP does not survive.
    moves: AtomicUsize,
    drops_answers: AtomicBool,
    stalls_tcp: AtomicBool,
    alters_tcp: AtomicBool,
    /// All that senders have sent.
    bytes: AtomicUsize,
}

impl Relay {
    pub fn start(address: SocketAddr, receiver: SocketAddr) -> Self {
        let link = Arc::new(Link { largest: usize::MAX.into(), ..Link::default() });
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let front = Arc::new(runtime.block_on(UdpSocket::bind(address)).unwrap());
        runtime.spawn(forward(link.clone(), front, receiver));
        Self { address, receiver, link, runtime }
    }

    pub fn with_tcp(self) -> Self {
        let front = self.runtime.block_on(TcpListener::bind(self.address)).unwrap();
        self.runtime.spawn(forward_tcp(self.link.clone(), front, self.receiver));
        self
    }

    pub fn bytes(&self) -> usize {
        self.link.bytes.load(Relaxed)
    }

    pub fn cut(&self) {
        self.block_udp();
        self.stall_tcp();
    }

    pub fn mend(&self) {
        self.drop_larger_than(usize::MAX);
        self.throttle_udp(0);
        self.link.drops_answers.store(false, Relaxed);
        self.link.stalls_tcp.store(false, Relaxed);
    }

    pub fn block_udp(&self) {
        self.drop_larger_than(0);
    }

    pub fn throttle_udp(&self, bytes_per_second: usize) {
        self.link.udp_rate.store(bytes_per_second, Relaxed);
    }

    pub fn stall_tcp(&self) {
        self.link.stalls_tcp.store(true, Relaxed);
    }

    /// Changes one bit of the next bytes to the receiver.
    pub fn alter_tcp(&self) {
        self.link.alters_tcp.store(true, Relaxed);
    }

    pub fn drop_answers(&self) {
        self.link.drops_answers.store(true, Relaxed);
    }

    pub fn drop_larger_than(&self, bytes: usize) {
        self.link.largest.store(bytes, Relaxed);
    }

    pub fn move_senders(&self) {
        self.link.moves.fetch_add(1, Relaxed);
    }
}

async fn forward(link: Arc<Link>, front: Arc<UdpSocket>, receiver: SocketAddr) {
    const BURST: Duration = Duration::from_millis(100);
    let (mut backs, mut packet, mut paid_at) = (HashMap::new(), vec![0; 65_536], Instant::now());
    while let Ok((length, sender)) = front.recv_from(&mut packet).await {
        link.bytes.fetch_add(length, Relaxed);
        let moves = link.moves.load(Relaxed);
        let back = backs.entry((sender, moves)).or_insert_with(|| {
            let back = std::net::UdpSocket::bind((receiver.ip(), 0)).unwrap();
            back.set_nonblocking(true).unwrap();
            let back = Arc::new(UdpSocket::from_std(back).unwrap());
            tokio::spawn(answer(link.clone(), back.clone(), front.clone(), sender, moves));
            back
        });
        if let rate @ 1.. = link.udp_rate.load(Relaxed) {
            if paid_at > Instant::now() + BURST {
                continue;
            }
            paid_at = paid_at.max(Instant::now()) + Duration::from_secs_f64(length as f64 / rate as f64);
        }
        if length <= link.largest.load(Relaxed) {
            _ = back.send_to(&packet[..length], receiver).await;
        }
    }
}

async fn answer(link: Arc<Link>, back: Arc<UdpSocket>, front: Arc<UdpSocket>, sender: SocketAddr, moves: usize) {
    let mut packet = vec![0; 65_536];
    while let Ok(length) = back.recv(&mut packet).await {
        if length <= link.largest.load(Relaxed)
            && moves == link.moves.load(Relaxed)
            && !link.drops_answers.load(Relaxed)
        {
            _ = front.send_to(&packet[..length], sender).await;
        }
    }
}

async fn forward_tcp(link: Arc<Link>, front: TcpListener, receiver: SocketAddr) {
    while let Ok((sender, _)) = front.accept().await {
        let Ok(back) = TcpStream::connect(receiver).await else { continue };
        let ((from_sender, to_sender), (from_receiver, to_receiver)) = (sender.into_split(), back.into_split());
        tokio::spawn(pass_on(link.clone(), from_sender, to_receiver, false));
        tokio::spawn(pass_on(link.clone(), from_receiver, to_sender, true));
    }
}

async fn pass_on(link: Arc<Link>, mut from: OwnedReadHalf, mut to: OwnedWriteHalf, is_answer: bool) {
    to.as_ref().set_nodelay(true).unwrap();
    let (moves, mut bytes) = (link.moves.load(Relaxed), vec![0; 65_536]);
    loop {
        let length = from.read(&mut bytes).await.unwrap_or(0);
        link.bytes.fetch_add(if is_answer { 0 } else { length }, Relaxed);
        while link.stalls_tcp.load(Relaxed) || (is_answer && link.drops_answers.load(Relaxed)) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        if length > 0 && !is_answer && link.alters_tcp.swap(false, Relaxed) {
            bytes[length - 1] ^= 1;
        }
        if length == 0 || moves != link.moves.load(Relaxed) || to.write_all(&bytes[..length]).await.is_err() {
            return;
        }
    }
}
