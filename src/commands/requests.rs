//! `retry` and `cancel`. They leave a request in the ledger, where the agent finds it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use clap::Args;
use eoj_agent::{State, live};
use eoj_ledger::{OpenJob, OperatorRequest, Query, Tables};
use eoj_protocol::types::{Hash, JobId, PartnerName, Printable};
use eoj_sender::{Moved, UnwatchedQueue};
use serde_json::json;

use super::partners::in_state;
use super::report::present_name;
use crate::config::values;
use crate::failure::Failure;
use crate::output::Output;
use crate::status::resolve;

/// Of an id. Fewer would more likely be a file's name.
const SHORTEST_START: usize = 4;
const MOST_LISTED: usize = 20;

/// Try a held job again, or a failing step of one, now
#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  eoj retry orders.csv\n  eoj retry 0199c82c-c0\n  eoj retry --all --partner hq\n  \
                        eoj retry --all --to hq:new      for a queue whose route is gone"
)]
pub struct Retry {
    #[command(flatten)]
    jobs: Jobs,
    /// Move jobs whose route is gone to the one that now takes their folder there
    #[arg(long, value_name = "PARTNER:[FOLDER]")]
    to: Option<OsString>,
}

/// Take a job out of its queue, or skip a failing step of one. No file is removed
#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  eoj cancel orders.csv\n  eoj cancel 0199c82c-c0\n  eoj cancel --all")]
pub struct Cancel {
    #[command(flatten)]
    jobs: Jobs,
    /// If no watcher runs, take the jobs' route for gone, and cancel them at once
    #[arg(long)]
    now: bool,
}

#[derive(Debug, Args)]
struct Jobs {
    /// Its id or the start of that, as `eoj status` shows it, or the name or path of one of its files
    #[arg(required_unless_present = "all")]
    job: Option<PathBuf>,
    /// Every job that is held, has a failing step, or whose route is gone. With JOB, every job that it fits
    #[arg(long)]
    all: bool,
    /// Only this partner's
    #[arg(long, value_name = "NAME")]
    partner: Option<PartnerName>,
}

/// The queues whose routes are gone, each found out when it is first asked for.
struct GoneQueues<'a> {
    state: &'a State,
    /// If not, a route that nothing watches may only be waiting for its watcher's next start.
    has_watcher: bool,
    known: HashMap<Hash, Option<UnwatchedQueue<'a>>>,
}

impl Retry {
    pub fn run(self, state: &State, output: &Output) -> Result<(), Failure> {
        let mut gone = GoneQueues::new(state, false)?;
        let jobs = self.jobs.find(state, &mut gone, output)?;
        match self.to {
            Some(to) => move_jobs(jobs, &to, gone, output),
            None => ask(&jobs, OperatorRequest::Retry, state, output),
        }
    }
}

/// It moves none unless all have a route to go to.
fn move_jobs(mut jobs: Vec<OpenJob>, to: &OsStr, mut gone: GoneQueues, output: &Output) -> Result<(), Failure> {
    let (partner, folder) = values::destination(to).map_err(Failure::usage)?;
    let partner: PartnerName = partner.parse().map_err(Failure::usage)?;
    jobs.retain(|job| gone.queue_of(job).is_ok_and(|queue| queue.is_some()));
    if jobs.is_empty() {
        return Err(in_state(
            gone.state,
            "only jobs whose route is gone can be moved; start the watcher without it first",
        ));
    }
    let mut targets = HashMap::new();
    for job in &jobs {
        if let (Some(queue), Entry::Vacant(target)) = (gone.queue_of(job)?, targets.entry(job.route)) {
            target.insert(queue.find_route(&partner, &folder)?);
        }
    }
    for job in jobs {
        let (Some(queue), id) = (gone.queue_of(&job)?, job.key.job) else { continue };
        let to = format!("{partner}:{}", Printable::path(&folder));
        let (text, held) = match queue.move_to(&job.key, &targets[&job.route])? {
            Moved::Queued => (format!("moved job {id} to {to}"), None),
            Moved::Held(why) => {
                (format!("moved job {id} to {to}, where it is held: {}", Printable::text(&why)), Some(why))
            }
            Moved::LeftInFolder => (format!("ended job {id}; the route to {to} finds its files by itself"), None),
        };
        output.result(
            || text,
            || json!({"event": "job_moved", "job": id.to_string(), "partner": partner.as_str(), "held": held}),
        );
    }
    Ok(())
}

impl Cancel {
    pub fn run(self, state: &State, output: &Output) -> Result<(), Failure> {
        let (mut gone, mut watched) = (GoneQueues::new(state, self.now)?, Vec::new());
        for job in self.jobs.find(state, &mut gone, output)? {
            let (Some(queue), id) = (gone.queue_of(&job)?, job.key.job) else {
                watched.push(job);
                continue;
            };
            let is_in_doubt = queue.cancel(&job.key)?;
            let doubt = if is_in_doubt {
                format!("; {} may have published it all the same", job.key.partner)
            } else {
                String::new()
            };
            output.result(
                || format!("cancelled job {id}, whose files are in their folder{doubt}"),
                || json!({"event": "cancelled", "job": id.to_string(), "in_doubt": is_in_doubt}),
            );
        }
        ask(&watched, OperatorRequest::Cancel, state, output)
    }
}

fn ask(jobs: &[OpenJob], request: OperatorRequest, state: &State, output: &Output) -> Result<(), Failure> {
    state
        .ledger
        .commit(|tables| jobs.iter().try_for_each(|job| tables.requests().ask(job.key.job, request).map(drop)))?;
    let verb = if request == OperatorRequest::Retry { "retry" } else { "cancel" };
    for job in jobs.iter().map(|job| job.key.job) {
        output.result(
            || format!("the agent will {verb} job {job}: within a second, or when it next runs"),
            || json!({"event": "requested", "job": job.to_string(), "request": verb}),
        );
    }
    Ok(())
}

impl Jobs {
    /// It fails if what was typed fits none, or several when one was meant.
    fn find(self, state: &State, gone: &mut GoneQueues, output: &Output) -> Result<Vec<OpenJob>, Failure> {
        let partner = self.partner.map(|name| present_name(state, name, output)).transpose()?;
        let mut jobs = state.ledger.read(|tables| match &self.job {
            Some(typed) => matching(tables, typed),
            None => all_with(tables, b"", |_| Ok(true)),
        })?;
        jobs.retain(|job| partner.as_ref().is_none_or(|partner| job.key.partner == *partner));
        let Some(typed) = &self.job else {
            jobs.retain(|job| job.is_stuck || gone.queue_of(job).is_ok_and(|queue| queue.is_some()));
            if jobs.is_empty() {
                output.note("no job is held, has a failing step, or has lost its route");
            }
            return Ok(jobs);
        };
        // Later versions of a file often wait behind the one that is held.
        if !self.all && jobs.iter().filter(|job| job.is_stuck).count() == 1 {
            jobs.retain(|job| job.is_stuck);
        }
        let typed = Printable::path(typed);
        if jobs.is_empty() {
            let mut failure =
                in_state(state, format!("{typed} is not queued or held, and has no step that is failing"));
            if typed.to_string().len() < SHORTEST_START {
                failure.message += &format!("; the start of an id needs {SHORTEST_START} characters");
            }
            for (job, reason) in state.ledger.read(|tables| tables.requests().stuck_jobs())?.iter().take(MOST_LISTED) {
                failure.message += &format!("\n  job {job} is stuck: {}", Printable::text(reason));
            }
            return Err(failure);
        }
        if jobs.len() > 1 && !self.all {
            let mut message = format!("{typed} fits {} jobs; name one, or add --all:", jobs.len());
            for OpenJob { key, .. } in jobs.iter().take(MOST_LISTED) {
                let listing = state.ledger.read(|tables| tables.listings().get(key))?;
                let name = listing.map(|listing| listing.label.name).unwrap_or_default();
                message += &format!("\n  {}  {}  {}", key.job, key.partner, Printable::path(&name));
            }
            return Err(Failure::usage(message));
        }
        Ok(jobs)
    }
}

/// Those whose id starts so, and those with a file whose path ends so.
fn matching(tables: &Tables, typed: &Path) -> Query<Vec<OpenJob>> {
    let text = typed.to_string_lossy();
    let start = text.parse().map_or(text.to_lowercase(), |id: JobId| id.to_string());
    let is_start = |job: &OpenJob| start.len() >= SHORTEST_START && job.key.job.to_string().starts_with(&start);
    let mut jobs = all_with(tables, b"", |job| Ok(is_start(job)))?;
    let whole = resolve(typed);
    let has_file = |job: &OpenJob| {
        let is_it = |path: &Path| path == whole || path.ends_with(typed);
        Ok(!is_start(job) && tables.listings().get(&job.key)?.is_some_and(|listing| listing.paths().any(is_it)))
    };
    if let Some(name) = typed.file_name() {
        jobs.extend(all_with(tables, name.as_encoded_bytes(), has_file)?);
    }
    Ok(jobs)
}

fn all_with(tables: &Tables, name: &[u8], is_wanted: impl Fn(&OpenJob) -> Query<bool>) -> Query<Vec<OpenJob>> {
    let mut jobs = Vec::new();
    tables.requests().each_open(name, |job| is_wanted(&job).map(|is_wanted| jobs.extend(is_wanted.then_some(job))))?;
    Ok(jobs)
}

impl<'a> GoneQueues<'a> {
    /// With `is_sure`, any route that nothing watches is gone.
    fn new(state: &'a State, is_sure: bool) -> Result<Self, Failure> {
        let has_watcher = is_sure || live::read_all(&state.folder)?.iter().any(live::Snapshot::is_watcher);
        Ok(Self { state, has_watcher, known: HashMap::new() })
    }

    fn queue_of(&mut self, job: &OpenJob) -> Result<Option<&UnwatchedQueue<'a>>, Failure> {
        let Some(route) = job.route else { return Ok(None) };
        if !self.known.contains_key(&route) {
            let is_partner = self.state.ledger.read(|tables| tables.partners().named(&job.key.partner))?.is_some();
            let queue = if self.has_watcher || !is_partner { UnwatchedQueue::open(self.state, route)? } else { None };
            self.known.insert(route, queue);
        }
        Ok(self.known[&route].as_ref())
    }
}
