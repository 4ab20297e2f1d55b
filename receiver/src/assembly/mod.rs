//! A job's files, from the look at its destination until they are ready to publish.

mod adopt;
mod chunks;
mod compare;
mod conflict;
mod copies;
mod duplicates;
mod inspect;
mod likeness;
mod links;
mod old_files;
mod open_files;
mod partials;
mod plan;
mod probe;
mod progress;
mod reach;
mod ready_job;
mod references;
mod reuse;
mod sign;
mod survey;
mod target;
mod target_state;
mod uploads;

pub use chunks::{ChunkState, Chunks};
pub use conflict::{Occupant, conflict, may_overwrite};
pub use inspect::{Admitted, Inspector};
pub use partials::Partials;
pub use plan::{JobPlan, SyncPlan};
pub use probe::check_policy;
pub use progress::{Progress, STREAM_STEP};
pub use reach::version_tag;
pub use ready_job::ReadyJob;
pub use references::CHANGED;
pub use reuse::Reuse;
pub use sign::Segment;
