use clap::Args;
use eoj_agent::State;
use eoj_protocol::types::{JobId, PartnerName};

use super::partners::in_state;
use crate::failure::{Exit, Failure};
use crate::output::Output;
use crate::proof::Document;

/// Print a job's signed receipt, which `eoj verify` checks on any host
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  eoj receipt 0199c82c-c000-7a3e-9d5c-3f1b2a4c5d6e >orders.receipt")]
pub struct Receipt {
    /// Its id, which `eoj status PATH` gives
    job: JobId,
    /// Whose job it is, if two partners have used that id
    #[arg(long, value_name = "NAME")]
    partner: Option<PartnerName>,
}

impl Receipt {
    pub fn run(self, state: &State, output: &Output) -> Result<(), Failure> {
        let Self { job, partner } = self;
        let mut proofs = state.ledger.read(|tables| tables.receipts().proofs_with_id(job))?;
        proofs.retain(|(name, _)| partner.as_ref().is_none_or(|partner| partner == name));
        // A host that is its own partner has the same one twice.
        proofs.dedup_by(|a, b| a.1 == b.1);
        let proof = match proofs.pop() {
            Some((_, proof)) if proofs.is_empty() => proof,
            Some(_) => {
                return Err(Failure::usage(format!("several partners have a job {job}; name one with --partner")));
            }
            None => {
                let why = format!("job {job} has no receipt here; `eoj log --job {job}` shows how far it came");
                return Err(Failure { exit: Exit::NotDelivered, ..in_state(state, why) });
            }
        };
        let document =
            Document::new(proof).map_err(|why| in_state(state, format!("the ledger's copy is damaged: {why}")))?;
        output.answer(&format!("{:#}", document.to_json()), document.to_json())
    }
}
