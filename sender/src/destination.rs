//! Where jobs go.

use eoj_agent::State;
use eoj_ledger::{Identity, PartnerRef};
use eoj_protocol::types::{Address, PartnerId, PartnerName, Printable, PublicKey};

use crate::Error;

/// A partner that can be called.
#[derive(Clone, PartialEq)]
pub struct Destination {
    pub name: PartnerName,
    pub id: PartnerId,
    pub key: PublicKey,
    pub addresses: Vec<Address>,
}

impl Destination {
    pub fn find(state: &State, name: &PartnerName) -> Result<Self, Error> {
        let (key, addresses) = key_and_addresses(state, name)?;
        Ok(Self { name: name.clone(), id: identity_of(state, name)?.id, key, addresses })
    }

    pub fn partner(&self) -> PartnerRef {
        PartnerRef { id: self.id, key: self.key }
    }
}

/// Also for a partner that is no longer trusted.
pub fn identity_of(state: &State, name: &PartnerName) -> Result<Identity, Error> {
    if let Some(identity) = state.ledger.read(|tables| tables.partners().identity(name)).map_err(Error::storage)? {
        return Ok(identity);
    }
    key_and_addresses(state, name)?;
    Err(Error::config("the partners have just changed"))
}

fn key_and_addresses(state: &State, name: &PartnerName) -> Result<(PublicKey, Vec<Address>), Error> {
    let partners = state.ledger.read(|tables| tables.partners().all()).map_err(Error::storage)?;
    let folder = Printable::path(&state.folder);
    let Some(partner) = partners.iter().find(|partner| partner.name == *name) else {
        let callable = partners.iter().filter(|partner| !partner.addresses.is_empty());
        let known: Vec<_> = callable.take(10).map(|partner| partner.name.as_str()).collect();
        let known = if known.is_empty() { String::new() } else { format!(" (it has {})", known.join(", ")) };
        return Err(Error::config(format!(
            "there is no partner '{name}' in {folder}{known}; run `eoj invite` on the receiver, and the `eoj join` \
             line that it prints on this host"
        )));
    };
    if partner.addresses.is_empty() {
        return Err(Error::config(format!(
            "the partner '{name}' has no address in {folder}, so it can only send to this host; give it one with \
             `eoj trust {name} {} --accept --address HOST`",
            partner.key
        )));
    }
    Ok((partner.key, partner.addresses.clone()))
}
