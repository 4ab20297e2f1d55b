use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use eoj_protocol::transport::Connection;
use eoj_protocol::wire::CloseCode;
use eoj_store::unblock;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::batches;
use crate::job;
use crate::shared::{Sender, Shared};

/// A connection with no job keeps memory from those that have one.
const LONGEST_IDLE: Duration = Duration::from_secs(20);

/// One connection of a partner.
pub struct Peer {
    pub shared: Arc<Shared>,
    pub connection: Connection,
    pub sender: Sender,
    pub(super) open_batches: AtomicUsize,
    open_jobs: AtomicUsize,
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
    pub async fn serve(shared: Arc<Shared>, connection: Connection, sender: Sender) {
        let now = Instant::now();
        let signs = Signs { packet: now, packets_received: 0, job: now, has_had_no_job: true, batch: None }.into();
        let peer = Arc::new(Self { shared, connection, sender, open_batches: 0.into(), open_jobs: 0.into(), signs });
        let grant = tokio::select! {
            grant = peer.shared.slots.seat() => grant,
            _ = peer.connection.closed() => return,
        };
        peer.connection.admit();
        let admit_jobs = async {
            while let Ok(streams) = peer.connection.accept_control().await {
                job::admit(&peer, streams).await;
            }
        };
        // Each of these ends when the connection does.
        tokio::join!(admit_jobs, batches::receive(&peer, grant), async {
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
        let just_now = |at: Instant| at.elapsed() < self.shared.config.recheck;
        self.open_batches.load(Relaxed) > 0 || self.signs.lock().batch.is_some_and(just_now)
    }

    pub fn job_opened(&self) {
        self.signs.lock().has_had_no_job = false;
        self.open_jobs.fetch_add(1, Relaxed);
        self.sender.inbox.open_jobs.fetch_add(1, Relaxed);
    }

    pub fn job_closed(&self) {
        self.signs.lock().job = Instant::now();
        self.open_jobs.fetch_sub(1, Relaxed);
        self.sender.inbox.open_jobs.fetch_sub(1, Relaxed);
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
        loop {
            for _ in 0..4 {
                sleep(Duration::from_millis(250)).await;
                self.listen();
            }
            // One of several connections may carry only batches, for jobs on another.
            if self.sender.inbox.open_jobs.load(Relaxed) > 0 && self.signs.lock().has_had_no_job {
                self.signs.lock().job = Instant::now();
            }
            if self.open_jobs.load(Relaxed) == 0 && self.signs.lock().job.elapsed() > LONGEST_IDLE {
                return self.connection.close(CloseCode::Done, "the connection was idle");
            }
            let (shared, key) = (self.shared.clone(), self.sender.key);
            match unblock(move || shared.state.ledger.read(|tables| tables.accepted(key))).await {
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
