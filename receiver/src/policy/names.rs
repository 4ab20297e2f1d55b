use std::collections::HashMap;
use std::sync::{Arc, Weak};

use eoj_agent::State;
use eoj_protocol::types::PartnerName;
use parking_lot::RwLock;

/// The names that each partner has had, so that its policy holds whichever of them the config uses.
#[derive(Default)]
pub struct PartnerNames {
    state: Weak<State>,
    /// From any of a partner's names to all of them, with the present one first.
    known: RwLock<HashMap<PartnerName, Arc<[PartnerName]>>>,
}

impl PartnerNames {
    pub fn new(state: &Arc<State>) -> Self {
        Self { state: Arc::downgrade(state), known: RwLock::default() }
    }

    /// It reads the ledger for a name that it has not seen, since that may have been given just now.
    pub fn of(&self, name: &PartnerName) -> Arc<[PartnerName]> {
        if !self.known.read().contains_key(name) {
            self.refresh();
        }
        self.known.read().get(name).cloned().unwrap_or_default()
    }

    /// It blocks.
    pub fn refresh(&self) {
        let Some(state) = self.state.upgrade() else { return };
        let Ok(partners) = state.ledger.read(|tables| tables.partners().names()) else { return };
        let mut known = HashMap::new();
        for names in partners.into_iter().map(Arc::<[_]>::from) {
            known.extend(names.iter().map(|name| (name.clone(), names.clone())));
        }
        *self.known.write() = known;
    }
}
