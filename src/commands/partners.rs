//! `id`, `trust`, `untrust` and `partners`.

use clap::Args;
use eoj_agent::State;
use eoj_ledger::Partner;
use eoj_protocol::types::{Address, PartnerName, Printable, PublicKey};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::output::Output;

pub fn id(state: &State, output: &Output) -> Result<(), Failure> {
    let key = state.key.public().to_string();
    output.answer(&key, json!({"event": "id", "key": key}))
}

/// Add a partner by its key, or change its address and rights
///
/// Trust runs one way. This host sends to a partner that has an address, and one without may send here.
#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  hq$    eoj trust oslo eoj1...\n  oslo$  eoj trust hq eoj1... --address hq.example.com"
)]
pub struct Trust {
    /// What this host calls it. Its files land in a folder of this name
    name: PartnerName,
    /// What `eoj id` prints there
    key: PublicKey,
    /// Where its receiver listens. Several, with commas between them, are tried side by side
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',', value_parser = |text: &str| text.trim().parse::<Address>())]
    address: Vec<Address>,
    /// With --address: let it send here as well
    #[arg(long)]
    accept: bool,
}

impl Trust {
    pub fn run(self, state: &State, output: &Output) -> Result<(), Failure> {
        let Self { name, key, address, accept } = self;
        let partner = Partner { name, key, accepts: accept || address.is_empty(), addresses: address };
        let (old, trusted) = state
            .ledger
            .commit(|tables| Ok((tables.partners().named(&partner.name)?, tables.partners().trust(&partner)?)))?;
        trusted.map_err(|why| in_state(state, why))?;
        if old.is_some_and(|old| {
            (old.accepts && !partner.accepts) || (!old.addresses.is_empty() && partner.addresses.is_empty())
        }) {
            output.warning("this replaces what the partner was allowed before; for both ways, give --address and --accept together");
        }
        output.result(|| format!("trusted {}: {}", partner.name, rights(&partner)), || describe("trusted", &partner));
        Ok(())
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
        if !state.ledger.commit(|tables| tables.partners().untrust(&name))? {
            return Err(in_state(state, format!("there is no partner '{name}'; `eoj partners` lists them")));
        }
        output
            .result(|| format!("{name} is no longer trusted"), || json!({"event": "untrusted", "name": name.as_str()}));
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
