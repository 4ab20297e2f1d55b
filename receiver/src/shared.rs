use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use eoj_protocol::transport::Throttle;
use eoj_protocol::types::{PartnerName, PublicKey};
use eoj_protocol::wire::StrainCause;
use eoj_store::fs::Attributes;
use eoj_store::{Buffers, State, Workers};
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use crate::job::{Budget, Tickets};
use crate::publish::Publisher;
use crate::server::{Share, Slots};
use crate::staging::{Claims, Root};
use crate::{Config, Event};

/// What all of one receiver's connections and jobs have in common.
///
/// Memory is shared out once: half for batches on their way to disk, a quarter for the lists of
/// jobs in hand, a sixteenth for offers that wait, and a seventh for the lists of streams that run to
/// terabytes. Those bounds are generous, which leaves room for the program and its connections.
pub struct Shared {
    pub config: Config,
    pub state: State,
    pub root: Root,
    pub group: Option<u32>,
    pub workers: Workers,
    pub buffers: Buffers,
    /// Batches that have arrived and are not yet written.
    pub unwritten: AtomicUsize,
    pub throttle: Option<Throttle>,
    pub slots: Slots,
    pub jobs: Budget,
    pub lobby: Budget,
    /// Apart from `jobs`, where it would have to queue, and a stream that is under way cannot.
    pub long_streams: Budget,
    pub claims: Arc<Claims>,
    pub tickets: Tickets,
    pub tasks: TaskTracker,
    inboxes: Mutex<HashMap<PublicKey, Arc<Inbox>>>,
    report: Box<dyn Fn(Event) + Send + Sync>,
}

/// What all of one sender's connections have in common.
pub struct Inbox {
    pub publisher: Publisher,
    pub open_jobs: AtomicUsize,
    pub connections: AtomicUsize,
    /// Its share of each of the budgets in [`Shared`], so that no one sender can hold up the rest.
    pub slots: Share,
    pub jobs: Budget,
    pub lobby: Budget,
}

/// A partner that may send to us.
#[derive(Clone)]
pub struct Sender {
    pub name: PartnerName,
    pub key: PublicKey,
    pub inbox: Arc<Inbox>,
}

impl Shared {
    pub fn new(
        config: Config,
        state: State,
        root: Root,
        group: Option<u32>,
        workers: Workers,
        report: Box<dyn Fn(Event) + Send + Sync>,
    ) -> Self {
        Self {
            throttle: config.bandwidth_limit.map(|limit| Throttle::new(limit.get())),
            slots: Slots::new(config.memory / 2),
            jobs: Budget::new(config.memory / 4),
            lobby: Budget::new(config.memory / 16),
            long_streams: Budget::new(config.memory / 7),
            buffers: Buffers::default(),
            unwritten: 0.into(),
            claims: Arc::default(),
            tickets: Tickets::default(),
            tasks: TaskTracker::new(),
            inboxes: Mutex::default(),
            config,
            state,
            root,
            group,
            workers,
            report,
        }
    }

    pub fn report(&self, event: Event) {
        (self.report)(event);
    }

    pub fn warn(&self, message: impl ToString) {
        self.report(Event::Warning { message: message.to_string() });
    }

    pub fn strain(&self) -> StrainCause {
        match &self.throttle {
            Some(throttle) if throttle.blocked_until().is_some() => StrainCause::BANDWIDTH_LIMIT,
            // Hashing is several times faster than the network, so a queue for the workers is one for the disk.
            _ if self.unwritten.load(Relaxed) > 4 * self.workers.count() => StrainCause::DISK,
            _ => StrainCause::NONE,
        }
    }

    pub fn inbox(&self, key: PublicKey) -> Arc<Inbox> {
        let new = || Inbox {
            publisher: Publisher::new(key),
            open_jobs: 0.into(),
            connections: 0.into(),
            slots: self.slots.share(),
            jobs: self.jobs.share(),
            lobby: self.lobby.share(),
        };
        self.inboxes.lock().entry(key).or_insert_with(|| Arc::new(new())).clone()
    }

    /// For a folder that a path passes through, and that no entry describes.
    pub fn new_folder_attributes(&self) -> Attributes {
        Attributes { mode: self.config.folder_mode, modified: None, group: self.group }
    }
}
