use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use tokio::net::UdpSocket;
use tokio::runtime::Runtime;

/// Passes UDP between senders and one receiver, and misbehaves on request.
pub struct Relay {
    pub address: SocketAddr,
    link: Arc<Link>,
    _runtime: Runtime,
}

struct Link {
    /// Larger packets are dropped.
    largest: AtomicUsize,
    /// Senders seem to come from a new address whenever this changes.
    moves: AtomicUsize,
    drops_answers: AtomicBool,
}

impl Relay {
    pub fn start(address: SocketAddr, receiver: SocketAddr) -> Self {
        let link = Arc::new(Link { largest: usize::MAX.into(), moves: 0.into(), drops_answers: false.into() });
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_io().build().unwrap();
        let front = Arc::new(runtime.block_on(UdpSocket::bind(address)).unwrap());
        runtime.spawn(forward(link.clone(), front, receiver));
        Self { address, link, _runtime: runtime }
    }

    pub fn cut(&self) {
        self.drop_larger_than(0);
    }

    pub fn mend(&self) {
        self.drop_larger_than(usize::MAX);
        self.link.drops_answers.store(false, Relaxed);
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
    let (mut backs, mut packet) = (HashMap::new(), vec![0; 65_536]);
    while let Ok((length, sender)) = front.recv_from(&mut packet).await {
        let moves = link.moves.load(Relaxed);
        let back = backs.entry((sender, moves)).or_insert_with(|| {
            let back = std::net::UdpSocket::bind((receiver.ip(), 0)).unwrap();
            back.set_nonblocking(true).unwrap();
            let back = Arc::new(UdpSocket::from_std(back).unwrap());
            tokio::spawn(answer(link.clone(), back.clone(), front.clone(), sender, moves));
            back
        });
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
