use std::time::Duration;

use clap::Args;
use eoj_agent::State;
use eoj_protocol::invite;
use eoj_protocol::types::{Address, PartnerName};
use serde_json::json;

use crate::config::units;
use crate::failure::Failure;
use crate::invites::{issue, listen_addresses, own_addresses, without_repeats};
use crate::output::{Output, time};

/// On a receiver: print an `eoj join` line that lets one host send here
///
/// Whoever has the line can use it, once, until it expires. Pass it on as you would a password.
#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  eoj invite oslo\n  eoj invite oslo --advertise hq.example.com --expires 7d")]
pub struct Invite {
    /// What this host will call the sender [default: the sender's host name]
    name: Option<PartnerName>,
    /// Where the sender can reach this host; may be repeated [default: this host's addresses]
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Vec<String>,
    /// How long the invite is good for
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = units::duration)]
    expires: Duration,
}

impl Invite {
    pub fn run(self, state: &State, output: &Output) -> Result<(), Failure> {
        let listen = listen_addresses(state)?;
        let on_each_port = |text| listen.iter().map(move |listen| Address::parse(text, listen.port()));
        let advertised: Result<Vec<_>, _> = self.advertise.iter().map(String::as_str).flat_map(on_each_port).collect();
        let addresses = match without_repeats(advertised.map_err(Failure::usage)?) {
            none if none.is_empty() => own_addresses(&listen),
            many if many.len() > invite::Invite::MAX_ADDRESSES => {
                return Err(Failure::usage(format!(
                    "an invite holds at most {} addresses",
                    invite::Invite::MAX_ADDRESSES
                )));
            }
            some => some,
        };
        if let Some(name) = &self.name
            && state.ledger.read(|tables| tables.partners().named(name))?.is_some()
        {
            output.warning(format!("'{name}' is a partner already, so only that same host can use this; for another, run `eoj untrust {name}` first"));
        }

        let (invite, expires) = issue(state, self.name.as_ref(), addresses, self.expires)?;
        let (line, expires) = (format!("eoj join {invite}"), time(expires));
        let addresses: Vec<_> = invite.addresses.iter().map(Address::to_string).collect();
        output.note(format!(
            "Run this on the other host, while `eoj receive` or `eoj watch --listen` runs here at {}.",
            addresses.join(" or ")
        ));
        output.note(format!("It works once, until {expires}.\n"));
        output.answer(&line, json!({"event": "invite", "invite": invite.to_string(), "command": line, "addresses": addresses, "expires": expires}))
    }
}
