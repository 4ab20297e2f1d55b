//! Where jobs go.

use std::sync::Arc;

use eoj_agent::State;
use eoj_agent::network::KnownHost;
use eoj_ledger::{Identity, Partner, PartnerRef};
use eoj_protocol::types::{Address, Hash, PartnerId, PartnerName, Printable, PublicKey};
use eoj_transport::{Connect, Direct};

use crate::Error;

/// A receiver.
#[derive(Clone, PartialEq)]
pub struct Destination {
    pub name: PartnerName,
    pub id: PartnerId,
    pub key: PublicKey,
    pub addresses: Vec<Address>,
    /// What its sealed jobs are kept under. That is its id, unless jobs with the same paths may be for other folders there.
    scope: PartnerId,
}

/// The far end of a login by ssh. Not part of the stable interface.
#[doc(hidden)]
pub struct FarHost {
    pub host: KnownHost,
    /// Stands for the folder that it receives into.
    pub target: Hash,
    pub connect: Arc<dyn Connect>,
}

impl Destination {
    pub fn find(state: &State, name: &PartnerName) -> Result<Self, Error> {
        let (Partner { name, key, addresses, .. }, id) = (find_partner(state, name)?, identity_of(state, name)?.id);
        Ok(Self { name, id, key, addresses, scope: id })
    }

    /// Its name may have gone to another partner since the route was started.
    pub fn of_route(state: &State, route: Hash) -> Result<Self, Error> {
        let name = state.ledger.read(|tables| tables.routes().partner_of(route)).map_err(Error::storage)?;
        Self::find(state, &name.ok_or_else(|| Error::config("the ledger has lost the route"))?)
    }

    /// For a one-off receiver, which has `target` for its folder.
    pub fn one_off(host: &KnownHost, target: Hash) -> Self {
        let id = host.identity.id;
        let scope = PartnerId::derive("eoj target", [&id.0[..], &target.0]);
        Self { name: host.name.clone(), id, key: host.key, addresses: Vec::new(), scope }
    }

    pub fn partner(&self) -> PartnerRef {
        PartnerRef { id: self.id, key: self.key }
    }

    pub fn scope(&self) -> PartnerRef {
        PartnerRef { id: self.scope, key: self.key }
    }

    /// The way to it, if this host is to dial.
    pub fn direct(&self, state: &State) -> Result<Arc<dyn Connect>, Error> {
        let Self { name, key, addresses, .. } = self;
        if addresses.is_empty() {
            return Err(Error::config(format!(
                "the partner '{name}' has no address in {}, so it can only send to this host; give it one with \
                 `eoj trust {name} --address HOST`, or let it call `eoj watch --listen`",
                Printable::path(&state.folder)
            )));
        }
        Ok(Arc::new(Direct::new(state.keys.clone(), *key, addresses.clone())))
    }
}

/// Also for a partner that is no longer trusted.
pub fn identity_of(state: &State, name: &PartnerName) -> Result<Identity, Error> {
    if let Some(identity) = state.ledger.read(|tables| tables.partners().identity(name)).map_err(Error::storage)? {
        return Ok(identity);
    }
    find_partner(state, name)?;
    Err(Error::config("the partners have just changed"))
}

fn find_partner(state: &State, name: &PartnerName) -> Result<Partner, Error> {
    if let Some(partner) = state.ledger.read(|tables| tables.partners().named(name)).map_err(Error::storage)? {
        return Ok(partner);
    }
    let partners = state.ledger.read(|tables| tables.partners().all()).map_err(Error::storage)?;
    let callable = partners.iter().filter(|partner| !partner.addresses.is_empty());
    let known: Vec<_> = callable.take(10).map(|partner| partner.name.as_str()).collect();
    let known = if known.is_empty() { String::new() } else { format!(" (it has {})", known.join(", ")) };
    Err(Error::config(format!(
        "there is no partner '{name}' in {}{known}; run `eoj invite` on the receiver, and the `eoj join` line that it \
         prints on this host. To reach a host by ssh, write USER@{name}: or add --ssh",
        Printable::path(&state.folder)
    )))
}
