//! From a new control stream to a job that has its names, its memory and its place.
//!
//! A connection admits one job at a time, in the order offered. An earlier job therefore never
//! waits for something that a later one holds.

use std::sync::Arc;
use std::time::Duration;

use eoj_agent::State;
use eoj_agent::network::KnownHost;
use eoj_disk::{Context, system};
use eoj_ledger::{JobKey, Listing, Proof, Query, Role, Tables};
use eoj_protocol::chunk::Layout;
use eoj_protocol::limits::{MAX_BATCH_DATA, MAX_HASHES_IN_PAGE, SMALL_MESSAGE};
use eoj_protocol::signed::{Receipt, Signed};
use eoj_protocol::types::{Hash, Invalid};
use eoj_protocol::wire::{
    CloseCode, Compare, Findings, Message, Offer, Refusal, RefusalCode, Survey, Verdicts, WaitReason, Waiting,
};
use serde::de::IgnoredAny;
use tokio::time::{sleep, timeout};

use super::abandoned::Abandoned;
use super::channel::JobChannel;
use super::stop::Stop;
use crate::assembly::{Admitted, Chunks, Inspector, JobPlan, Look, Partials, STREAM_STEP};
use crate::error::Failure;
use crate::memory::{Overdraft, Overdrafts, Permit};
use crate::publish::Publisher;
use crate::staging::{NodeFolder, Owner, PartialLock, PartialLocks, PartialName};

/// The message, its entries as bytes, and those entries.
const MEMORY_FOR_COMPARE: u64 = 5 * Compare::MAX_BYTES as u64;

const FEW_ENTRIES: usize = 16;

pub struct Admission {
    /// The receiver's id.
    owner: Hash,
    /// Those of the credit pool, which bound the batches on their way.
    slots: u32,
    overdrafts: Overdrafts,
    state: Arc<State>,
    locks: Arc<PartialLocks>,
    inspector: Inspector,
    publisher: Arc<Publisher>,
}

/// What a control stream turns out to be for.
pub enum Purpose {
    Job { admitted: Box<Admitted>, largest_message: usize },
    Compare(Compare, Permit),
    Survey(Survey, Permit),
    SpeedTest,
}

pub enum Prepared {
    New(Arc<Partials>),
    Published(Signed<Receipt>),
    /// It is not what a get has asked for.
    Unasked(Refusal),
}

/// What the ledger knows of a job that is offered.
struct History {
    is_trusted: bool,
    has_intent: bool,
    proof: Option<Proof>,
    /// The number of the last job of its queue that has been published.
    published: Option<u32>,
    may_be_forgotten: bool,
}

impl Admission {
    pub fn new(
        owner: Hash,
        slots: u32,
        overdrafts: Overdrafts,
        state: Arc<State>,
        locks: Arc<PartialLocks>,
        inspector: Inspector,
        publisher: Arc<Publisher>,
    ) -> Self {
        Self { owner, slots, overdrafts, state, locks, inspector, publisher }
    }

    pub async fn admit(&self, channel: &mut JobChannel) -> Result<Purpose, Stop> {
        let (first, bytes, _memory_for_offer) = read_first(channel).await?;
        let offer = match first {
            Message::Offer(offer) => Arc::new(offer),
            Message::Compare(compare) => {
                let memory = channel.peer().partner_state().jobs.take(MEMORY_FOR_COMPARE).await;
                return Ok(Purpose::Compare(compare, memory));
            }
            Message::Survey(survey) => {
                let memory = channel.peer().partner_state().jobs.take(MEMORY_FOR_COMPARE).await;
                return Ok(Purpose::Survey(survey, memory));
            }
            Message::SpeedTest(_) => return Ok(Purpose::SpeedTest),
            other => return Err(Invalid(format!("a job began with {}, not with an offer", other.name())).into()),
        };
        channel.set_job(offer.job);
        let layout = offer.layout()?;
        let partner = channel.peer().partner().clone();
        self.show(channel, &partner, &offer);

        let names: Vec<_> =
            offer.entries.iter().map(|entry| PartialName::new(&partner.identity, &offer, entry)).collect();
        let largest_message = largest_message(&offer, &layout, bytes);
        let most_arriving = most_arriving(self.slots, &offer);
        let bytes_needed = memory_for(&offer, &layout, bytes, most_arriving) + 2 * largest_message as u64;
        let (lock, overdraft, memory) = self.reserve(channel, &offer, &names, bytes_needed).await?;

        let version = channel.peer().connection().version();
        let admitted = Box::new(Admitted {
            partner,
            version,
            offer,
            layout,
            names,
            most_arriving,
            job_lock: None,
            claim: None,
            lock,
            memory,
            overdraft,
        });
        Ok(Purpose::Job { admitted, largest_message })
    }

    /// Whether [`prepare`](Self::prepare) has little to do, and no server to wait for.
    pub fn is_quick_to_prepare(&self, offer: &Offer) -> bool {
        offer.entries.len() <= FEW_ENTRIES && !self.state.ledger.is_on_server() && self.inspector.is_local()
    }

    /// Jobs need not come here in their order. It blocks. See [`Look`] for which jobs may share `last_look`.
    pub fn prepare(&self, mut admitted: Admitted, last_look: &mut Option<Look>) -> Result<Prepared, Failure> {
        if admitted.overdraft.is_some() {
            system::release_free_memory();
        }
        admitted.job_lock = self.inspector.lock_job(&admitted)?;
        if self.state.node.is_some() {
            // Before the ledger is read: from here on, the node that had the job can make no intent for it.
            let claim = self.state.ledger.claim(job_name(&admitted.partner, &admitted.offer));
            admitted.claim = Some(claim.map_err(|error| Failure::from(error).retryable())?);
        }
        if let Some(receipt) = self.consult_ledger(&admitted)? {
            return Ok(Prepared::Published(receipt));
        }
        if let Err(refusal) = self.inspector.check_asked(&admitted.offer) {
            return Ok(Prepared::Unasked(refusal));
        }
        let partials =
            self.inspector.inspect_targets(admitted, last_look, |name| self.publisher.intents().needs(name))?;
        self.abandoned().make_room(partials.plan()).map_err(|error| Failure::from(error).retryable())?;
        Ok(Prepared::New(Arc::new(partials)))
    }

    /// See [`Partials::set_aside`]. It blocks.
    pub fn set_aside(&self, partials: &Partials, keep: bool) -> Result<(), Failure> {
        let set_aside = partials.set_aside(keep);
        if keep {
            self.abandoned().record(partials.plan())?;
        } else {
            self.remove_earlier_copies(partials.plan())?;
        }
        set_aside
    }

    /// For a job that has ended, and has no more use for what fenced nodes have left. It blocks.
    pub fn remove_earlier_copies(&self, plan: &JobPlan) -> Result<(), Failure> {
        if plan.has_earlier_copies() {
            let needed = self.publisher.intents().needed_partials()?;
            for target in plan.targets.iter().filter(|target| !needed.contains(&target.partial.name)) {
                let remove = |node: &NodeFolder| target.partial.name.remove(&*node.folder);
                target
                    .earlier_copies()
                    .iter()
                    .try_for_each(remove)
                    .context("remove a partial beside", || &plan.staging.path)?;
            }
        }
        Ok(())
    }

    /// It blocks, and reads files only while `is_wanted` says so.
    pub fn compare(
        &self,
        partner: &KnownHost,
        compare: &Compare,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Verdicts, Failure> {
        // What is half published would otherwise be sent again.
        self.publisher.recover(partner.identity.id)?;
        self.inspector.compare(partner, compare, is_wanted)
    }

    /// It blocks, and gives the last page. `send` takes those before, and says whether to go on.
    pub fn survey(
        &self,
        partner: &KnownHost,
        survey: &Survey,
        send: &dyn Fn(Findings) -> bool,
    ) -> Result<Findings, Failure> {
        self.publisher.recover(partner.identity.id)?;
        self.inspector.survey(partner, survey, send)
    }

    fn abandoned(&self) -> Abandoned<'_> {
        Abandoned { state: &self.state, locks: &self.locks, publisher: &self.publisher }
    }

    /// From here on the job can be seen and searched for, under the paths that it was offered with.
    fn show(&self, channel: &mut JobChannel, partner: &KnownHost, offer: &Offer) {
        let key = JobKey { role: Role::Receiver, partner: partner.name.clone(), job: offer.job };
        let folder = self.inspector.folder_for(partner, offer);
        let files = offer.entries.iter().map(|entry| (entry.path.under(&folder), entry.size()));
        let listing = Listing::new(key.clone(), files);
        let reason = "there is no memory for it yet, or another job has the same names";
        channel.set_status(self.state.live.open(key, listing.label.clone(), self.owner, reason));
        self.state.ledger.list(listing);
    }

    /// Waits for the job's names and memory, and tells the sender so meanwhile.
    async fn reserve(
        &self,
        channel: &mut JobChannel,
        offer: &Offer,
        names: &[PartialName],
        bytes: u64,
    ) -> Result<(PartialLock, Option<Overdraft>, Permit), Stop> {
        let peer = channel.peer().clone();
        let evicted = channel.evicted();
        let weak_peer = Arc::downgrade(&peer);
        let owner = Arc::new(Owner {
            job: job_name(peer.partner(), offer),
            is_silent: Box::new(move || weak_peer.upgrade().is_none_or(|peer| peer.is_silent())),
            evict: evicted.clone(),
        });
        // Names first: taking them evicts a dead attempt, which frees its memory.
        let reserving = async {
            let lock = self.locks.take(names.iter().map(|name| name.0).collect(), &owner).await;
            let overdraft = self.overdrafts.take(bytes).await;
            (lock, overdraft, peer.partner_state().jobs.take(bytes).await)
        };
        tokio::pin!(reserving);
        loop {
            tokio::select! {
                reserved = &mut reserving => return Ok(reserved),
                () = evicted.cancelled() => return Err(Stop::evicted()),
                () = sleep(Duration::from_secs(2)) => {
                    channel.send(Message::Waiting(Waiting { reason: WaitReason::ADMISSION })).await?;
                }
            }
        }
    }

    /// Gives the job's receipt if it has one, and otherwise checks that it may go ahead.
    fn consult_ledger(&self, admitted: &Admitted) -> Result<Option<Signed<Receipt>>, Failure> {
        let Admitted { partner: sender, version, offer, .. } = admitted;
        // A half-published job needs its partials, and may be this very job.
        self.publisher.recover(sender.identity.id)?;
        self.publisher.wait_for_other_node(sender, offer.job)?;
        // The job may have a receipt, so its sender must not give it up.
        let read = || {
            let history = self.state.ledger.read(|tables| History::read(tables, sender, offer));
            history.map_err(|error| Failure::from(error).retryable())
        };
        let mut history = read()?;
        if history.has_intent {
            self.publisher.intents().recover_stranded(sender, *version, offer.job)?;
            history = read()?;
        }
        let History { is_trusted, proof, published, may_be_forgotten, .. } = history;
        match proof {
            // The sender hears the reason when it connects again.
            _ if !is_trusted => {
                Err(Failure(Refusal::retryable(RefusalCode::INTERRUPTED, "the receiver's partners have changed")))
            }
            Some(proof) => Ok(Some(proof.receipt)),
            None if may_be_forgotten => {
                let why = "the job is older than the history that is kept there, or this host's clock is behind";
                Err(Failure(Refusal::permanent(RefusalCode::IN_DOUBT, why)))
            }
            None if offer.sequence.zip(published).is_some_and(|(sequence, published)| sequence.number <= published) => {
                Err(crate::publish::out_of_order())
            }
            None => Ok(None),
        }
    }
}

impl History {
    fn read(tables: &Tables, sender: &KnownHost, offer: &Offer) -> Query<Self> {
        let published =
            offer.sequence.map(|sequence| tables.publishing().published_in(sender.identity.id, sequence.queue));
        Ok(Self {
            is_trusted: sender.name_now(tables)?.as_ref() == Some(&sender.name),
            has_intent: tables.publishing().intent_of::<IgnoredAny>(sender.reference(), offer.job)?.is_some(),
            proof: tables.receipts().get(Role::Receiver, sender.reference(), offer.job)?,
            published: published.transpose()?,
            may_be_forgotten: may_be_forgotten(tables, sender, offer)?,
        })
    }
}

fn job_name(partner: &KnownHost, offer: &Offer) -> Hash {
    Hash::of_parts("eoj job", [&partner.identity.id.0[..], &offer.job.0])
}

/// Whether the job may have had a receipt, which has since been removed for its age.
fn may_be_forgotten(tables: &Tables, sender: &KnownHost, offer: &Offer) -> Query<bool> {
    if !tables.receipts().is_before_horizon(sender.reference(), offer.job)? {
        return Ok(false);
    }
    let Some(sequence) = offer.sequence else { return Ok(true) };
    Ok(!tables.publishing().is_next_in(sender.identity.id, sequence)?)
}

async fn read_first(channel: &mut JobChannel) -> Result<(Message, usize, Permit), Stop> {
    const LONGEST_WAIT: Duration = Duration::from_secs(10);
    const SLOWEST_BYTES_PER_SECOND: usize = 1024;
    /// An entry in memory, against the fewest bytes that it can take on the wire.
    const GROWTH: u64 = 16;
    let peer = channel.peer().clone();
    // The streams behind this one would each take their turn to be late.
    let late = |_| {
        let why = "an offer did not come in time";
        peer.connection().close(CloseCode::TryLater, why);
        Failure::interrupted(why)
    };

    let bytes = timeout(LONGEST_WAIT, channel.next_length()).await.map_err(late)??.min(Offer::MAX_BYTES);
    let permit = peer.partner_state().offers.take(bytes as u64 * GROWTH).await;
    let longest_wait = LONGEST_WAIT + Duration::from_secs((bytes / SLOWEST_BYTES_PER_SECOND) as u64);
    Ok((timeout(longest_wait, channel.receive(bytes)).await.map_err(late)??, bytes, permit))
}

/// The manifest or a page of hashes, with room for fields that a later version adds.
fn largest_message(offer: &Offer, layout: &Layout, offer_bytes: usize) -> usize {
    let page = 32 * (layout.chunk_count() as usize).min(MAX_HASHES_IN_PAGE);
    SMALL_MESSAGE + page.max(offer_bytes + 64 * offer.entries.len())
}

fn slices_in_chunk(offer: &Offer) -> u64 {
    offer.chunk_size.bytes().div_ceil(MAX_BATCH_DATA as u64)
}

/// The chunks that may be part-way here. Batches come nearly in order, so they span a few times the slots.
fn most_arriving(slots: u32, offer: &Offer) -> usize {
    (4 * u64::from(slots) / slices_in_chunk(offer)).max(64) as usize
}

/// A generous guess at all that the job will hold: its offer, manifest, intent and chunk lists.
fn memory_for(offer: &Offer, layout: &Layout, offer_bytes: usize, most_arriving: usize) -> u64 {
    let chunks = u64::from(if layout.is_open_ended() { STREAM_STEP } else { layout.chunk_count() });
    let slices_arriving = chunks.min(most_arriving as u64) * slices_in_chunk(offer);
    let lists = 4 * offer_bytes as u64 + 600 * offer.entries.len() as u64;
    let signatures = if offer.hints.wants_delta { offer.memory_for_delta() } else { 0 };
    (16 << 10) + lists + signatures + (chunks + slices_arriving) * Chunks::BYTES_EACH
}
