use std::num::NonZeroUsize;
use std::ops::ControlFlow;

use clap::Args;
use eoj_protocol::types::{JobId, PartnerName, Timestamp};
use eoj_store::State;
use eoj_store::ledger::Selection;
use eoj_store::status::{Pattern, each_entry};
use serde_json::json;

use crate::config::units;
use crate::failure::Failure;
use crate::output::{Output, count, time};

const AFTER_HELP: &str = "\
WHEN is a time ago (90m, 7d), a local date or time (2026-03-01, '2026-03-01 14:30'), or one with a zone.

Examples:
  eoj log --since 1h
  eoj log --partner oslo --name '*.pdf' --last 20
  eoj log --prune 90d";

/// Show the audit trail, oldest first, or prune it
#[derive(Debug, Args)]
#[command(after_help = AFTER_HELP)]
pub struct Log {
    /// Only this partner's
    #[arg(long, value_name = "NAME")]
    partner: Option<PartnerName>,
    /// Only this job's
    #[arg(long)]
    job: Option<JobId>,
    /// Only jobs with a file whose path has this text, or matches this glob, in any case
    #[arg(long, value_name = "TEXT")]
    name: Option<Pattern>,
    /// Only from then on
    #[arg(long, value_name = "WHEN", value_parser = units::moment)]
    since: Option<Timestamp>,
    /// Only up to then. A date alone means its start
    #[arg(long, value_name = "WHEN", value_parser = units::moment)]
    until: Option<Timestamp>,
    /// Only the last so many lines
    #[arg(long, value_name = "N")]
    last: Option<NonZeroUsize>,
    /// Remove all that is older. Receipts and queues stay, so no job can come twice
    #[arg(long, value_name = "WHEN", value_parser = units::moment, conflicts_with_all = ["partner", "job", "name", "since", "until", "last"])]
    prune: Option<Timestamp>,
}

impl Log {
    pub fn run(self, state: &State, output: &Output) -> Result<(), Failure> {
        let Self { partner, job, name, since, until, last, prune } = self;
        if let Some(before) = prune {
            return self::prune(before, state, output);
        }
        let wanted = Selection { partner, job, since, until, newest_first: last.is_some() };
        let (mut trail, mut kept, mut shown) = (output.trail(), Vec::new(), Ok(()));
        state.ledger.read(|tables| {
            each_entry(tables, &wanted, name.as_ref(), |entry| {
                match last {
                    Some(_) => kept.push(entry),
                    None => shown = trail.show(&entry),
                }
                let is_enough = shown.is_err() || last.is_some_and(|last| kept.len() == last.get());
                if is_enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })
        })?;
        shown.and_then(|()| kept.iter().rev().try_for_each(|entry| trail.show(entry)))?;
        trail.end(&state.folder);
        Ok(())
    }
}

/// In small commits, so that the agents are never held up for long.
fn prune(before: Timestamp, state: &State, output: &Output) -> Result<(), Failure> {
    let mut lines = 0;
    while let (removed, listings) = state.ledger.commit(|tables| tables.prune(before))?
        && removed + listings > 0
    {
        lines += removed;
    }
    let before = time(before.into());
    output.result(
        || format!("removed {} from before {before}", count(lines, "line")),
        || json!({"event": "pruned", "lines": lines, "before": before}),
    );
    Ok(())
}
