use eoj_agent::steps::notice::Notice;
use eoj_protocol::types::RelativePath;
use serde::{Deserialize, Serialize};

use crate::policy::Destination;

/// What the steps after a receipt know of its job. It is kept in the ledger as a record.
#[derive(Clone, Serialize, Deserialize)]
pub struct FollowUp {
    /// As the sender named it.
    pub folder: RelativePath,
    pub destination: Destination,
    /// The final path of each file, under the job's folder.
    pub files: Vec<RelativePath>,
    /// Whether the sender asked to overwrite, and was allowed to.
    pub may_replace: bool,
    pub notice: Notice,
}
