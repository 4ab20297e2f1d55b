//! Writes that wait for the next commit, since none of them is worth a flush of its own.

use eoj_protocol::types::PartnerName;

use crate::audit::{AuditEvent, AuditLog};
use crate::listings::{Listing, Listings};
use crate::sql::{Query, Sql};

/// Past this, the ledger has failed for a while, or a partner is flooding it. Later writes are dropped.
const MOST_BYTES: usize = 4 << 20;

pub enum DeferredWrite {
    Event(AuditEvent),
    Listing(Listing),
    Seen(PartnerName),
}

#[derive(Default)]
pub struct DeferredWrites {
    writes: Vec<DeferredWrite>,
    bytes: usize,
}

impl DeferredWrites {
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    pub fn add(&mut self, write: DeferredWrite) {
        if self.bytes >= MOST_BYTES {
            return;
        }
        self.bytes += match &write {
            DeferredWrite::Event(event) => event.detail.len() + 128,
            DeferredWrite::Listing(listing) => listing.weight(),
            DeferredWrite::Seen(_) => 128,
        };
        self.writes.push(write);
    }

    pub fn append(&mut self, later: Self) {
        for write in later.writes {
            self.add(write);
        }
    }

    pub fn write(&self, sql: Sql) -> Query<()> {
        self.writes.iter().try_for_each(|write| match write {
            DeferredWrite::Event(event) => AuditLog(sql).add(event),
            DeferredWrite::Listing(listing) => Listings(sql).add(listing),
            DeferredWrite::Seen(partner) => AuditLog(sql).set_seen(partner),
        })
    }
}
