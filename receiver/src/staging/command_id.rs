use eoj_protocol::types::{Hash, LedgerId};
use serde::{Deserialize, Serialize};

/// The same for every run of one command for which a one-off receiver is started.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandId(u64);

impl CommandId {
    pub fn new(hash: Hash) -> Self {
        Self(u64::from_le_bytes(std::array::from_fn(|i| hash.0[i])))
    }

    /// Of its staging folder, under `.eoj-staging`.
    pub fn folder_name(self, ledger: LedgerId) -> String {
        format!("{ledger}.{:016x}", self.0)
    }

    pub fn of_folder(ledger: LedgerId, name: &[u8]) -> Option<Self> {
        let digits = str::from_utf8(name).ok()?.strip_prefix(&format!("{ledger}."))?;
        u64::from_str_radix(digits, 16).ok().map(Self)
    }
}
