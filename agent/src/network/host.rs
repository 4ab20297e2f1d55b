use std::sync::Arc;

use eoj_ledger::{Identity, Partner, PartnerRef, Query, Tables};
use eoj_protocol::types::{PartnerName, PublicKey};
use eoj_protocol::wire::CloseCode;

use crate::{State, blocking};

/// A host that this one deals with.
#[derive(Clone)]
pub struct KnownHost {
    pub name: PartnerName,
    pub key: PublicKey,
    pub identity: Identity,
    pub trust: Trust,
}

/// Why it is dealt with, and so what would put an end to that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    /// It is a partner that may send here.
    Accepted,
    /// It is a partner, and a command or setting names it.
    Named,
    /// It is at the other end of a login by ssh.
    Login,
}

impl KnownHost {
    pub fn of_login(name: PartnerName, key: PublicKey) -> Self {
        Self { name, key, identity: Identity::of_login(key), trust: Trust::Login }
    }

    pub fn of_partner(tables: &Tables, partner: &Partner, trust: Trust) -> Query<Option<Self>> {
        let identity = tables.partners().identity(&partner.name)?;
        Ok(identity.map(|identity| Self { name: partner.name.clone(), key: partner.key, identity, trust }))
    }

    pub fn reference(&self) -> PartnerRef {
        PartnerRef { id: self.identity.id, key: self.key }
    }

    /// `None` if it is no longer trusted.
    pub fn name_now(&self, tables: &Tables) -> Query<Option<PartnerName>> {
        let partner = match self.trust {
            Trust::Accepted => tables.partners().accepted(self.key)?,
            Trust::Named => tables.partners().named(&self.name)?.filter(|partner| partner.key == self.key),
            Trust::Login => return Ok(Some(self.name.clone())),
        };
        Ok(partner.map(|partner| partner.name))
    }

    /// Why its connection must end, if it has been removed or renamed.
    pub async fn check_again(&self, state: &Arc<State>) -> Option<(CloseCode, &'static str)> {
        let (state, host) = (state.clone(), self.clone());
        match blocking(move || state.ledger.read(|tables| host.name_now(tables))).await {
            Ok(None) => Some((CloseCode::NotTrusted, "its key is no longer trusted")),
            Ok(Some(name)) if name != self.name => Some((CloseCode::TryLater, "the receiver has renamed this host")),
            Ok(Some(_)) => None,
            Err(error) => {
                tracing::debug!("{error}");
                None
            }
        }
    }
}
