use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use eoj_agent::blocking;
use eoj_protocol::wire::CloseCode;
use eoj_transport::Connection;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::batches;
use super::greeting::Greeted;
use crate::job;
use crate::shared::{Sender, Shared};

/// A connection with no job, or with batches that never end, keeps memory from the others.
const LONGEST_IDLE: Duration = Duration::from_secs(20);
const MOST_OFFERS_AHEAD: usize = 24;

/// One connection of a partner.
pub struct Peer {
    pub shared: Arc<Shared>,
    pub connection: Connection,
    pub sender: Sender,
    pub(super) open_batches: AtomicUsize,
    /// Those of the open batches that have not all come, and whether any of their bytes have since the last look.
    pub(super) arriving: AtomicUsize,
    pub(super) has_moved: AtomicBool,
    open_jobs: AtomicUsize,
    /// Control streams that it may open beyond those that are being read.
    offers_ahead: AtomicUsize,
    signs: Mutex<Signs>,
}

/// When the connection last showed each sign of life.
struct Signs {
    packet: Instant,
    packets_received: u64,
    job: Instant,
    has_had_no_job: bool,
    batch: Option<Instant>,
}

impl Peer {
    pub async fn serve(shared: Arc<Shared>, Greeted { connection, sender, welcome }: Greeted) {
        let now = Instant::now();
        let signs = Signs { packet: now, packets_received: 0, job: now, has_had_no_job: true, batch: None }.into();
        let peer = Arc::new(Self {
            shared,
            connection,
            sender,
            open_batches: 0.into(),
            arriving: 0.into(),
            has_moved: false.into(),
            offers_ahead: 1.into(),
            open_jobs: 0.into(),
            signs,
        });
        let grant = tokio::select! {
            grant = peer.shared.slots.seat(&peer.sender.inbox.slots) => grant,
            _ = peer.connection.closed() => return,
        };
        peer.connection.admit();
        peer.allow_jobs();
        let admit_jobs = async {
            while let Ok(streams) = peer.connection.accept_control().await {
                job::admit(&peer, streams).await;
            }
        };
        // Each of these ends when the connection does.
        tokio::join!(welcome.send(), admit_jobs, batches::receive(&peer, grant), async {
            tokio::select! {
                () = peer.watch() => {}
                _ = peer.connection.closed() => {}
            }
        });
    }

    /// A live sender pings several times a second.
    pub fn is_silent(&self) -> bool {
        self.listen().elapsed() > Duration::from_secs(1) + self.connection.traffic().rtt
    }

    pub fn is_busy(&self) -> bool {
        let just_now = |at: Instant| at.elapsed() < self.shared.policies().recheck;
        self.open_batches.load(Relaxed) > 0 || self.signs.lock().batch.is_some_and(just_now)
    }

    pub fn job_opened(&self) {
        self.signs.lock().has_had_no_job = false;
        self.open_jobs.fetch_add(1, Relaxed);
        self.sender.inbox.open_jobs.fetch_add(1, Relaxed);
        self.allow_jobs();
    }

    pub fn job_closed(&self) {
        self.signs.lock().job = Instant::now();
        self.open_jobs.fetch_sub(1, Relaxed);
        self.sender.inbox.open_jobs.fetch_sub(1, Relaxed);
        self.allow_jobs();
    }

    /// Offers wait for their turn inside QUIC, where only their number bounds them. So that follows the slots.
    pub(super) fn set_slots(&self, slots: u32) {
        self.connection.allow_batches(slots);
        let ahead = (slots as usize / 4).clamp(1, MOST_OFFERS_AHEAD);
        if self.offers_ahead.swap(ahead, Relaxed) != ahead {
            self.allow_jobs();
        }
    }

    fn allow_jobs(&self) {
        // The lock keeps an older count from landing after a newer one.
        let _signs = self.signs.lock();
        self.connection.allow_jobs((self.open_jobs.load(Relaxed) + self.offers_ahead.load(Relaxed)) as u32);
    }

    pub(super) fn batch_closed(&self) {
        self.signs.lock().batch = Some(Instant::now());
        self.open_batches.fetch_sub(1, Relaxed);
    }

    /// When a packet was last seen to have come.
    fn listen(&self) -> Instant {
        let received = self.connection.traffic().packets_received;
        let mut signs = self.signs.lock();
        if std::mem::replace(&mut signs.packets_received, received) != received {
            signs.packet = Instant::now();
        }
        signs.packet
    }

    /// Closes the connection when it has gone idle, or its partner is no longer one.
    async fn watch(&self) {
        let mut moved = Instant::now();
        loop {
            for _ in 0..4 {
                sleep(Duration::from_millis(250)).await;
                self.listen();
            }
            if self.has_moved.swap(false, Relaxed) || self.arriving.load(Relaxed) == 0 {
                moved = Instant::now();
            } else if moved.elapsed() > LONGEST_IDLE {
                return self.connection.close(CloseCode::TryLater, "a batch was begun and left idle");
            }
            // One of several connections may carry only batches, for jobs on another.
            if self.sender.inbox.open_jobs.load(Relaxed) > 0 && self.signs.lock().has_had_no_job {
                self.signs.lock().job = Instant::now();
            }
            if self.open_jobs.load(Relaxed) == 0 && self.signs.lock().job.elapsed() > LONGEST_IDLE {
                return self.connection.close(CloseCode::Done, "the connection was idle");
            }
            let (shared, key) = (self.shared.clone(), self.sender.key);
            match blocking(move || shared.state.ledger.read(|tables| tables.partners().accepted(key))).await {
                Ok(None) => return self.connection.close(CloseCode::NotTrusted, "its key is no longer trusted"),
                Ok(Some(partner)) if partner.name != self.sender.name => {
                    return self.connection.close(CloseCode::TryLater, "the receiver has renamed this host");
                }
                Ok(Some(_)) => {}
                Err(error) => tracing::debug!("{error}"),
            }
        }
    }
}
