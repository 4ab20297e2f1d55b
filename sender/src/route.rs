use std::path::{Path, PathBuf};
use std::sync::Arc;

use eoj_agent::Workers;
use eoj_agent::live::JobResult;
use eoj_disk::Filter;
use eoj_ledger::{AuditEvent, AuditKind, Identity, PartnerRef, Role};
use eoj_protocol::types::{Address, Hash, JobId, Metadata, PartnerId, PartnerName, Printable, PublicKey, RelativePath};
use eoj_protocol::wire::{OnConflict, encode};

use crate::agent::Shared;
use crate::bottleneck::Gauges;
use crate::job::Compressor;
use crate::tally::Tally;
use crate::{Error, Event, Request};

/// A checked request: where its jobs go, and on what terms.
pub struct Route {
    pub shared: Arc<Shared>,
    pub partner: PartnerName,
    pub partner_id: PartnerId,
    pub key: PublicKey,
    pub address: Address,
    pub folder: RelativePath,
    pub filter: Filter,
    pub meta: Metadata,
    pub on_conflict: OnConflict,
    pub remove_sources: bool,
    /// The same for every run of one command. It names the lock that shows whether a sealed job still has its owner.
    pub identity: Hash,
    pub workers: Workers,
    pub tally: Tally,
    pub gauges: Arc<Gauges>,
    pub compressor: Compressor,
}

impl Route {
    pub fn new(shared: Arc<Shared>, request: &Request) -> Result<Self, Error> {
        let partner: PartnerName = request.partner.parse().map_err(Error::config)?;
        let folder = RelativePath::from_typed(request.folder.as_os_str().as_encoded_bytes()).map_err(|why| {
            Error::config(format!("cannot send to the folder '{}': {why}", Printable::path(&request.folder)))
        })?;
        let meta = Metadata::new(request.meta.clone()).map_err(Error::config)?;
        let filter = Filter::new(&request.include, &request.exclude).map_err(Error::config)?;
        let (key, address) = find_partner(&shared, &partner)?;

        let partner_id = identity_of(&shared, &partner)?.id;

        let on_conflict = request.on_conflict.on_wire();
        let terms =
            encode(&(key, &folder, &meta, on_conflict, request.remove_sources, &request.include, &request.exclude));
        let sources: Vec<_> =
            request.sources.iter().map(|path| std::path::absolute(path).unwrap_or_else(|_| path.clone())).collect();
        let parts = std::iter::once(&terms[..]).chain(sources.iter().map(|path| path.as_os_str().as_encoded_bytes()));
        let identity = Hash::of_parts("eoj send", parts);
        let compressor = Compressor::new(shared.config.compress, shared.workers.count());
        let (remove_sources, tally) = (request.remove_sources, Tally::default());
        Ok(Self {
            workers: shared.workers.clone(),
            shared,
            partner,
            partner_id,
            key,
            address,
            folder,
            filter,
            meta,
            on_conflict,
            remove_sources,
            identity,
            tally,
            gauges: Arc::default(),
            compressor,
        })
    }

    pub fn peer(&self) -> PartnerRef {
        PartnerRef { id: self.partner_id, key: self.key }
    }

    pub fn report(&self, event: Event) {
        self.shared.report(event);
    }

    pub fn count(&self, outcome: JobResult) {
        self.shared.state.live.count_job(&self.partner, outcome);
    }

    pub fn fail(&self, source: &Path, reason: impl ToString) {
        self.fail_in(None, source, reason);
    }

    pub fn fail_in(&self, job: Option<JobId>, source: &Path, reason: impl ToString) {
        let full: PathBuf = std::path::absolute(source).unwrap_or_else(|_| source.into()).components().collect();
        let detail = format!("{}: {}", Printable::path(&full), reason.to_string());
        self.shared.state.ledger.note(AuditEvent::new(Role::Sender, &self.partner, job, AuditKind::Failed, detail));
        self.tally.count(|summary| summary.failed += 1);
        self.report(Event::Failed { source: source.into(), reason: reason.to_string() });
    }

    pub fn note(&self, job: JobId, kind: AuditKind, detail: impl ToString) {
        self.shared.state.ledger.note(AuditEvent::new(Role::Sender, &self.partner, Some(job), kind, detail));
    }
}

/// Also for a partner that is no longer trusted.
pub fn identity_of(shared: &Shared, name: &PartnerName) -> Result<Identity, Error> {
    match shared.state.ledger.read(|tables| tables.partners().identity(name)).map_err(Error::storage)? {
        Some(identity) => Ok(identity),
        None => {
            Err(find_partner(shared, name).err().unwrap_or_else(|| Error::config("the partners have just changed")))
        }
    }
}

pub fn find_partner(shared: &Shared, name: &PartnerName) -> Result<(PublicKey, Address), Error> {
    let partners = shared.state.ledger.read(|tables| tables.partners().all()).map_err(Error::storage)?;
    let state = Printable::path(&shared.state.folder);
    match partners.iter().find(|partner| partner.name == *name) {
        Some(partner) => partner.address.clone().map(|address| (partner.key, address)).ok_or_else(|| {
            Error::config(format!(
                "the partner '{name}' has no address in {state}, so it can only send to this host; give it one with `eoj trust {name} {} --accept --address HOST`",
                partner.key
            ))
        }),
        None => {
            let known: Vec<_> = partners.iter().filter(|partner| partner.address.is_some()).take(10).map(|p| p.name.as_str()).collect();
            let known = if known.is_empty() { String::new() } else { format!(" (it has {})", known.join(", ")) };
            Err(Error::config(format!(
                "there is no partner '{name}' in {state}{known}; run `eoj invite` on the receiver, and the `eoj join` line that it prints on this host"
            )))
        }
    }
}
