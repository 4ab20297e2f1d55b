//! `id`, `trust`, `untrust`, `rename` and `partners`.

use clap::Args;
use eoj_agent::State;
use eoj_ledger::{AuditEvent, AuditKind, Partner, PartnerError, Query, Role, Tables};
use eoj_protocol::types::{Address, PartnerName, Printable, PublicKey};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::output::Output;

pub fn id(state: &State, output: &Output) -> Result<(), Failure> {
    let key = state.key().public().to_string();
    output.answer(&key, json!({"event": "id", "key": key}))
}

/// Add a partner by its key, or change its address, rights or key
///
/// Trust runs one way. This host sends to a partner that has an address, and one without may send here.
/// A new key for a known name revokes all its earlier keys, and keeps its queues and receipts.
#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  hq$    eoj trust oslo eoj1...\n  oslo$  eoj trust hq eoj1... --address hq.example.com\n  oslo$  eoj trust hq --address 192.0.2.7      changes only the address"
)]
pub struct Trust {
    /// What this host calls it. Its files land in a folder of this name
    name: PartnerName,
    /// What `eoj id` prints there. Without it, only what is given changes
    #[arg(required_unless_present_any = ["address", "accept"])]
    key: Option<PublicKey>,
    /// Where its receiver listens. Several, with commas between them, are tried side by side
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',', value_parser = |text: &str| text.trim().parse::<Address>())]
    address: Vec<Address>,
    /// With --address: let it send here as well
    #[arg(long)]
    accept: bool,
}

impl Trust {
    pub fn run(self, state: &State, output: &Output) -> Result<(), Failure> {
        let (old, partner) = state.ledger.commit(|tables| self.apply(tables))?.map_err(|why| in_state(state, why))?;
        if let Some(old) = old.as_ref().filter(|old| old.key != partner.key) {
            output.warning(format!("{} had the key {}, which is now revoked", partner.name, old.key));
        }
        if old.is_some_and(|old| {
            (old.accepts && !partner.accepts) || (!old.addresses.is_empty() && partner.addresses.is_empty())
        }) {
            output.warning("this replaces what the partner was allowed before; for both ways, give --address and --accept together");
        }
        output.result(|| format!("trusted {}: {}", partner.name, rights(&partner)), || describe("trusted", &partner));
        Ok(())
    }

    /// Gives the partner as it was, and as it is.
    fn apply(self, tables: &Tables) -> Query<Result<(Option<Partner>, Partner), PartnerError>> {
        let Self { name, key, address, accept } = self;
        let old = tables.partners().named(&name)?;
        let partner = match (old.clone(), key) {
            (Some(old), _) if old.name != name => {
                return Ok(Err(PartnerError::FormerName { former: name, now: old.name }));
            }
            (Some(old), key) if key != Some(old.key) => Partner {
                name,
                key: key.unwrap_or(old.key),
                accepts: old.accepts || accept,
                addresses: if address.is_empty() { old.addresses } else { address },
            },
            (_, Some(key)) => Partner { name, key, accepts: accept || address.is_empty(), addresses: address },
            (_, None) => return Ok(Err(PartnerError::Unknown(name))),
        };
        if let Err(why) = tables.partners().trust_anew(&partner)? {
            return Ok(Err(why));
        }
        let revoked = old.as_ref().filter(|old| old.key != partner.key).map(|old| format!("; {} is revoked", old.key));
        let detail = format!("{}: {}{}", partner.key, rights(&partner), revoked.unwrap_or_default());
        tables.audit().add(&AuditEvent::new(partner.role(), &partner.name, None, AuditKind::Trusted, detail))?;
        Ok(Ok((old, partner)))
    }
}

/// Remove a partner. A running receiver drops it within a second; its files stay
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  eoj untrust oslo")]
pub struct Untrust {
    /// As `eoj partners` lists it
    name: PartnerName,
}

impl Untrust {
    pub fn run(self, state: &State, output: &Output) -> Result<(), Failure> {
        let name = self.name;
        let untrust = |tables: &Tables| {
            let partner = tables.partners().named(&name)?;
            if tables.partners().free_former_name(&name)? {
                return Ok(Some(format!("'{name}' was only a former name, and now stands for no partner")));
            }
            if !tables.partners().untrust(&name)? {
                return Ok(None);
            }
            let (role, detail) = partner
                .map_or((Role::Receiver, "its invites".into()), |partner| (partner.role(), partner.key.to_string()));
            tables.audit().add(&AuditEvent::new(role, &name, None, AuditKind::Untrusted, detail))?;
            Ok(Some(format!("{name} is no longer trusted")))
        };
        let text = state.ledger.commit(untrust)?.ok_or_else(|| in_state(state, PartnerError::Unknown(name.clone())))?;
        output.result(|| text, || json!({"event": "untrusted", "name": name.as_str()}));
        Ok(())
    }
}

/// Give a partner another name, with its queues and history. It is safe while agents run
///
/// Configs and commands that use the old name go on working, with a warning.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  eoj rename oslo oslo-north")]
pub struct Rename {
    /// As `eoj partners` lists it
    old: PartnerName,
    /// What this host will call it
    new: PartnerName,
}

impl Rename {
    pub fn run(self, state: &State, output: &Output) -> Result<(), Failure> {
        let Self { old, new } = self;
        let rename = |tables: &Tables| {
            if let Err(why) = tables.partners().rename(&old, &new)? {
                return Ok(Err(why));
            }
            let role = tables.partners().named(&new)?.map_or(Role::Sender, |partner| partner.role());
            tables.audit().add(&AuditEvent::new(
                role,
                &new,
                None,
                AuditKind::Renamed,
                format!("it was called {old}"),
            ))?;
            Ok(Ok(role))
        };
        let role = state.ledger.commit(rename)?.map_err(|why| in_state(state, why))?;
        output.result(
            || format!("{old} is now called {new}"),
            || json!({"event": "renamed", "old": old.as_str(), "name": new.as_str()}),
        );
        if role == Role::Receiver {
            output.note(format!(
                "Its files now land in a folder '{new}', unless `into` names another. Those in '{old}' stay there."
            ));
        }
        Ok(())
    }
}

pub fn list(state: &State, output: &Output) -> Result<(), Failure> {
    let partners = state.ledger.read(|tables| tables.partners().all())?;
    if partners.is_empty() {
        output
            .note(format!("no partners in {}; pair with `eoj invite` and `eoj join`", Printable::path(&state.folder)));
    }
    let width = partners.iter().map(|partner| partner.name.as_str().len()).max().unwrap_or(0);
    let line = |partner: &Partner| format!("{:width$}  {}  {}", partner.name, partner.key, rights(partner));
    partners.iter().try_for_each(|partner| output.answer(&line(partner), describe("partner", partner)))
}

/// A slip in `--state` is the usual cause of an error about a partner, so each names the folder.
pub fn in_state(state: &State, why: impl std::fmt::Display) -> Failure {
    Failure::usage(format!("{why} (state folder: {})", Printable::path(&state.folder)))
}

pub fn describe(event: &str, partner: &Partner) -> Value {
    let Partner { name, key, addresses, accepts } = partner;
    json!({"event": event, "name": name.as_str(), "key": key.to_string(), "address": addresses.first(), "addresses": addresses, "accept": accepts})
}

fn rights(partner: &Partner) -> String {
    match (partner.address_list(" or "), partner.accepts) {
        (none, _) if none.is_empty() => "may send here".into(),
        (addresses, true) => format!("receives at {addresses}, and may send here"),
        (addresses, false) => format!("receives at {addresses}"),
    }
}
