use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use eoj_agent::{Buffers, NetworkLoad, State, Workers};
use eoj_disk::Stat;
use eoj_disk::source::{self, Links};
use eoj_ledger::{Identity, PartnerRef};
use eoj_protocol::types::{PartnerId, PartnerName, PublicKey, RelativePath};
use eoj_protocol::wire::{BackpressureCause, Version};
use eoj_transport::ReceiveBuffer;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;

use crate::follow_ups::Forwards;
use crate::job::{ActiveJobs, Budget};
use crate::policy::{Policies, Quotas};
use crate::publish::Publisher;
use crate::server::{BatchCredit, Share};
use crate::staging::{PartialLocks, Root};
use crate::{Config, Event};

/// What all of one receiver's connections and jobs have in common.
///
/// Memory is shared out once: half for batches on their way to disk, a quarter for the lists of
/// jobs in hand, a sixteenth for offers that wait, and a seventh for the lists of streams that run to
/// terabytes. Those bounds are generous, which leaves room for the program, its connections and forwarding.
pub struct Shared {
    /// As it was at the start. What can change since is in the policies.
    pub config: Config,
    policies: RwLock<Arc<Policies>>,
    pub state: State,
    /// To know it by, should it lie where a partner may write.
    pub state_folder: Option<Stat>,
    pub root: Root,
    pub quotas: Quotas,
    /// Held from choosing final names until they have their receipts, and exclusively to remove an old file.
    pub naming: RwLock<()>,
    pub follow_ups_added: Notify,
    pub workers: Workers,
    pub buffers: Buffers,
    /// Batches that have arrived and are not yet written.
    pub unwritten: AtomicUsize,
    load: Mutex<NetworkLoad>,
    /// Weak, so that the port is free as soon as the receiver has stopped.
    receive_buffer: Weak<ReceiveBuffer>,
    pub slots: BatchCredit,
    pub jobs: Budget,
    pub lobby: Budget,
    /// Apart from `jobs`, where it would have to queue, and a stream that is under way cannot.
    pub long_streams: Budget,
    pub forwards: Forwards,
    pub claims: Arc<PartialLocks>,
    pub active_jobs: ActiveJobs,
    pub tasks: TaskTracker,
    inboxes: Mutex<HashMap<PartnerId, Arc<PartnerState>>>,
    report: Box<dyn Fn(Event) + Send + Sync>,
}

/// What all of one sender's connections have in common.
pub struct PartnerState {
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
    pub inbox: Arc<PartnerState>,
}

impl Sender {
    pub fn peer(&self) -> PartnerRef {
        PartnerRef { id: self.identity.id, key: self.key }
    }
}

impl Shared {
    pub fn new(
        config: Config,
        state: State,
        root: Root,
        policies: Policies,
        workers: Workers,
        receive_buffer: Weak<ReceiveBuffer>,
        report: Box<dyn Fn(Event) + Send + Sync>,
    ) -> Self {
        Self {
            policies: RwLock::new(policies.into()),
            quotas: Quotas::new(root.disk.clone()),
            state_folder: source::stat(&state.folder, Links::Follow).ok(),
            naming: RwLock::default(),
            follow_ups_added: Notify::new(),
            slots: BatchCredit::new(config.memory / 2),
            jobs: Budget::new(config.memory / 4),
            lobby: Budget::new(config.memory / 16),
            long_streams: Budget::new(config.memory / 7),
            forwards: Forwards::new(config.memory / 4),
            buffers: Buffers::default(),
            unwritten: 0.into(),
            load: NetworkLoad::new(&tokio::runtime::Handle::current()).into(),
            claims: Arc::default(),
            active_jobs: ActiveJobs::default(),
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

    pub fn policies(&self) -> Arc<Policies> {
        self.policies.read().clone()
    }

    pub fn set_policies(&self, policies: Policies) {
        *self.policies.write() = policies.into();
    }

    pub fn report(&self, event: Event) {
        (self.report)(event);
    }

    pub fn warn(&self, message: impl ToString) {
        self.report(Event::Warning { message: message.to_string() });
    }

    pub fn backpressure(&self, partner: &PartnerName, folder: &RelativePath) -> BackpressureCause {
        let has_small_buffer = self.receive_buffer.upgrade().is_some_and(|buffer| buffer.is_too_small());
        match self.policies().throttles(partner, folder) {
            throttles if throttles.iter().any(|throttle| throttle.blocked_until().is_some()) => {
                BackpressureCause::BANDWIDTH_LIMIT
            }
            // Hashing is several times faster than the network, so a queue for the workers is one for the disk.
            _ if self.unwritten.load(Relaxed) > 4 * self.workers.count() => BackpressureCause::DISK,
            _ if self.load.lock().is_saturated(self.slots.connections()) => BackpressureCause::CPU,
            _ if has_small_buffer => BackpressureCause::SOCKET_BUFFER,
            _ => BackpressureCause::NONE,
        }
    }

    pub fn inbox(&self, partner: PartnerId) -> Arc<PartnerState> {
        let new = || PartnerState {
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
