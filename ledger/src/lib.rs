//! A host's record of partners, jobs and receipts, in SQLite. No SQL is anywhere else.
//!
//! **Internal to eoj.** Any release may change this interface; embed `eoj-sender` or `eoj-receiver`.
//!
//! Every change goes through [`Ledger::commit`], and is on disk when that returns. All calls block.

mod abandoned;
mod alerts;
mod audit;
pub mod backup;
mod chunk_jobs;
mod deferred;
mod expiring;
mod follow_ups;
mod hash_cache;
mod invites;
mod keys;
mod ledger;
mod listings;
mod partner_keys;
mod partners;
mod places;
mod pruning;
mod publishing;
mod readers;
mod receipts;
mod record;
mod requests;
mod routes;
mod schema;
mod scratch;
mod sealed;
mod sql;
mod summaries;
mod tables;
mod upgrade;
mod writer;

pub use abandoned::AbandonedPartial;
pub use audit::{AuditEvent, AuditKind, Selection};
pub use expiring::{ExpiringFile, ExpiryScope};
pub use follow_ups::{Step, Task};
pub use hash_cache::{CacheKey, HashCache};
pub use keys::{JobKey, PartnerRef, Role};
pub use ledger::{Fault, Ledger};
pub use listings::{Label, Listing};
pub use partner_keys::FormerKey;
pub use partners::{Identity, Partner, PartnerError};
pub use places::MountRecord;
pub use pruning::Pruning;
pub use publishing::StoredSequence;
pub use receipts::Proof;
pub use requests::{OpenJob, OperatorRequest};
pub use routes::{Queued, SeenFile, Stage};
pub use scratch::{Entries, Scratch, ScratchMap};
pub use sql::Query;
pub use summaries::{QueueEntry, QueueSummary};
pub use tables::Tables;
