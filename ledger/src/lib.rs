//! A host's record of partners, jobs and receipts, in SQLite. No SQL is anywhere else.
//!
//! **Internal to eoj.** Any release may change this interface; embed `eoj-sender` or `eoj-receiver`.
//!
//! Every change goes through [`Ledger::commit`], and is on disk when that returns. All calls block.

mod audit;
pub mod backup;
mod chunk_jobs;
mod deferred;
mod expiring;
mod follow_ups;
mod keys;
mod ledger;
mod listings;
mod partners;
mod places;
mod publishing;
mod readers;
mod receipts;
mod record;
mod requests;
mod routes;
mod schema;
mod sealed;
mod sql;
mod summaries;
mod tables;
mod upgrade;
mod writer;

pub use audit::{Note, NoteKind, Selection};
pub use expiring::{Placed, Scope};
pub use follow_ups::{Step, Task};
pub use keys::{JobKey, Peer, Role};
pub use ledger::{Fault, Ledger};
pub use listings::{Label, Listing};
pub use partners::{Identity, Partner, PartnerError};
pub use places::Volume;
pub use publishing::StoredPlace;
pub use receipts::Proof;
pub use requests::Request;
pub use routes::{Queued, Stage, Taken};
pub use sql::Query;
pub use summaries::{InLine, Line};
pub use tables::Tables;
