use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use eoj_agent::{Buffers, NetworkLoad, State, Workers};
use eoj_disk::Stat;
use eoj_disk::source::{self, Links};
use eoj_ledger::{Identity, Peer};
use eoj_protocol::types::{PartnerId, PartnerName, PublicKey, RelativePath};
use eoj_protocol::wire::{StrainCause, Version};
use eoj_transport::ReceiveBuffer;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;

use crate::job::{Budget, Tickets};
use crate::outbox::Forwards;
use crate::policy::{Quotas, Rulebook};
use crate::publish::Publisher;
use crate::server::{Share, Slots};
use crate::staging::{Claims, Root};
use crate::{Config, Event};

/// What all of one receiver's connections and jobs have in common.
///
/// Memory is shared out once: half for batches on their way to disk, a quarter for the lists of
/// jobs in hand, a sixteenth for offers that wait, and a seventh for the lists of streams that run to
/// terabytes. Those bounds are generous, which leaves room for the program, its connections and forwarding.
pub struct Shared {
    /// As it was at the start. What can change since is in the rulebook.
    pub config: Config,
    rulebook: RwLock<Arc<Rulebook>>,
    pub state: State,
    /// To know it by, should it lie where a partner may write.
    pub state_folder: Option<Stat>,
    pub root: Root,
    pub quotas: Quotas,
    /// Held from choosing final names until they have their receipts, and exclusively to remove an old file.
    pub naming: RwLock<()>,
    pub outbox_news: Notify,
    pub workers: Workers,
    pub buffers: Buffers,
    /// Batches that have arrived and are not yet written.
    pub unwritten: AtomicUsize,
    load: Mutex<NetworkLoad>,
    /// Weak, so that the port is free as soon as the receiver has stopped.
    receive_buffer: Weak<ReceiveBuffer>,
    pub slots: Slots,
    pub jobs: Budget,
    pub lobby: Budget,
    /// Apart from `jobs`, where it would have to queue, and a stream that is under way cannot.
    pub long_streams: Budget,
    pub forwards: Forwards,
    pub claims: Arc<Claims>,
    pub tickets: Tickets,
    pub tasks: TaskTracker,
    inboxes: Mutex<HashMap<PartnerId, Arc<Inbox>>>,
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
    pub identity: Identity,
    /// Of its connection.
    pub version: Version,
    pub inbox: Arc<Inbox>,
}

impl Sender {
    pub fn peer(&self) -> Peer {
        Peer { id: self.identity.id, key: self.key }
    }
}

impl Shared {
    pub fn new(
        config: Config,
        state: State,
        root: Root,
        rulebook: Rulebook,
        workers: Workers,
        receive_buffer: Weak<ReceiveBuffer>,
        report: Box<dyn Fn(Event) + Send + Sync>,
    ) -> Self {
        Self {
            rulebook: RwLock::new(rulebook.into()),
            quotas: Quotas::new(root.disk.clone()),
            state_folder: source::stat(&state.folder, Links::Follow).ok(),
            naming: RwLock::default(),
            outbox_news: Notify::new(),
            slots: Slots::new(config.memory / 2),
            jobs: Budget::new(config.memory / 4),
            lobby: Budget::new(config.memory / 16),
            long_streams: Budget::new(config.memory / 7),
            forwards: Forwards::new(config.memory / 4),
            buffers: Buffers::default(),
            unwritten: 0.into(),
            load: NetworkLoad::new(&tokio::runtime::Handle::current()).into(),
            claims: Arc::default(),
            tickets: Tickets::default(),
            tasks: TaskTracker::new(),
            inboxes: Mutex::default(),
            config,
            state,
            root,
            workers,
            receive_buffer,
            report,
        }
    }

    pub fn rulebook(&self) -> Arc<Rulebook> {
        self.rulebook.read().clone()
    }

    pub fn set_rulebook(&self, rulebook: Rulebook) {
        *self.rulebook.write() = rulebook.into();
    }

    pub fn report(&self, event: Event) {
        (self.report)(event);
    }

    pub fn warn(&self, message: impl ToString) {
        self.report(Event::Warning { message: message.to_string() });
    }

    pub fn strain(&self, partner: &PartnerName, folder: &RelativePath) -> StrainCause {
        let has_small_buffer = self.receive_buffer.upgrade().is_some_and(|buffer| buffer.is_too_small());
        match self.rulebook().throttles(partner, folder) {
            throttles if throttles.iter().any(|throttle| throttle.blocked_until().is_some()) => {
                StrainCause::BANDWIDTH_LIMIT
            }
            // Hashing is several times faster than the network, so a queue for the workers is one for the disk.
            _ if self.unwritten.load(Relaxed) > 4 * self.workers.count() => StrainCause::DISK,
            _ if self.load.lock().is_saturated(self.slots.connections()) => StrainCause::CPU,
            _ if has_small_buffer => StrainCause::SOCKET_BUFFER,
            _ => StrainCause::NONE,
        }
    }

    pub fn inbox(&self, partner: PartnerId) -> Arc<Inbox> {
        let new = || Inbox {
            publisher: Publisher::new(partner),
            open_jobs: 0.into(),
            connections: 0.into(),
            slots: self.slots.share(),
            jobs: self.jobs.share(),
            lobby: self.lobby.share(),
        };
        self.inboxes.lock().entry(partner).or_insert_with(|| Arc::new(new())).clone()
    }
}
