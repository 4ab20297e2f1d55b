//! What the ledger keeps of a job that is being published. A change here is a change of the ledger's format.

use eoj_protocol::signed::{Manifest, Outcome, Signed};
use eoj_protocol::types::{JobId, PartnerName, RelativePath, Timestamp};
use eoj_protocol::wire::Place;
use serde::{Deserialize, Serialize};

use eoj_store::steps::expiry::Mark;

use crate::policy::Landing;
use crate::staging::{Marker, PartialName};

#[derive(Debug, Serialize, Deserialize)]
pub struct Intent {
    pub partner: PartnerName,
    pub job: JobId,
    pub place: Option<Place>,
    /// As the sender named it.
    pub folder: RelativePath,
    pub landing: Landing,
    /// The staging folder in which the partials were.
    pub marker: Marker,
    pub manifest: Signed<Manifest>,
    /// One for each entry.
    pub steps: Vec<Step>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Step {
    /// The final path, under the job's folder.
    pub path: RelativePath,
    pub action: Action,
    /// What the receipt will say, if the action works.
    pub outcome: Outcome,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    None,
    Move { partial: PartialName, replace: bool, has_record: bool, mark: Mark },
    MakeFolder { mode: u16, modified: Timestamp },
}

impl Intent {
    pub fn pins(&self, name: PartialName) -> bool {
        self.steps.iter().any(|step| matches!(step.action, Action::Move { partial, .. } if partial == name))
    }
}
