//! `retry` and `cancel`. They leave a request in the ledger, where the agent finds it.

use clap::Args;
use eoj_agent::State;
use eoj_ledger::OperatorRequest;
use eoj_protocol::types::{JobId, Printable};
use serde_json::json;

use super::partners::in_state;
use crate::failure::Failure;
use crate::output::Output;

#[derive(Debug, Args)]
pub struct Job {
    /// Its id, as `eoj status` shows it
    job: JobId,
}

impl Job {
    pub fn ask(self, request: OperatorRequest, state: &State, output: &Output) -> Result<(), Failure> {
        let Self { job } = self;
        if !state.ledger.commit(|tables| tables.requests().ask(job, request))? {
            let mut failure =
                in_state(state, format!("job {job} is not queued or held, and has no step that is failing"));
            for (job, reason) in state.ledger.read(|tables| tables.requests().stuck_jobs())? {
                failure.message += &format!("\n  job {job} is held: {}", Printable::text(&reason));
            }
            return Err(failure);
        }
        let verb = if request == OperatorRequest::Retry { "retry" } else { "cancel" };
        output.result(
            || format!("the agent will {verb} job {job}: within a second, or when it next runs"),
            || json!({"event": "requested", "job": job.to_string(), "request": verb}),
        );
        Ok(())
    }
}
