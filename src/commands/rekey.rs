use clap::Args;
use eoj_agent::State;
use eoj_disk::system;
use eoj_ledger::{AuditEvent, AuditKind, Role};
use serde_json::json;

use crate::failure::Failure;
use crate::output::Output;

/// Give this host a new key, and keep all else. It is safe while agents run
///
/// The old key signs the new one, and each partner takes that up at its next connection. Until then the old key goes on
/// serving it.
#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  eoj rekey\n  eoj rekey --leaked")]
pub struct Rekey {
    /// Someone else may have the old key. It signs nothing, and every partner must be told of the new one by hand
    #[arg(long)]
    leaked: bool,
}

impl Rekey {
    pub fn run(self, state: &State, output: &Output) -> Result<(), Failure> {
        let partners = state.ledger.read(|tables| tables.partners().all())?;
        let old = state.replace_key(self.leaked)?;
        let (new, host) = (state.key().public(), system::host_name());
        let fate = if self.leaked { "has leaked" } else { "has signed it" };
        let role = if partners.iter().any(|partner| partner.accepts) { Role::Receiver } else { Role::Sender };
        let detail = format!("this host has the key {new}; its last key {old} {fate}");
        state.ledger.note(AuditEvent::new(role, &host, None, AuditKind::NewKey, detail));
        state.ledger.commit_deferred();

        let event =
            json!({"event": "rekeyed", "key": new.to_string(), "old_key": old.to_string(), "leaked": self.leaked});
        output.answer(&format!("this host's key is now {new}"), event)?;
        if self.leaked {
            output.note(format!(
                "\nPartners trust the old key until they are told. Run this at each, with the name that \
                 `eoj partners` there has for this host in place of '{host}':\n"
            ));
            let command = format!("eoj trust {host} {new}");
            for partner in &partners {
                let event = json!({"event": "trust_needed", "partner": partner.name.as_str(), "command": command});
                output.answer(&format!("  {}$ {command}", partner.name), event)?;
            }
        }
        output.note("\nMake a new backup with `eoj backup-state`. An earlier one lacks this key.");
        Ok(())
    }
}
