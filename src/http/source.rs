//! The data behind the routes. It has handles of its own on the ledger, so that no visitor can hold up a transfer.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use eoj_agent::live::{self, LiveStatus, Snapshot};
use eoj_agent::{State, blocking, spawn_blocking};
use eoj_disk::system;
use eoj_ledger::{Query, Role, Selection, Tables};
use eoj_protocol::types::{JobId, PartnerName, Printable};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{Mutex as Turns, mpsc};

use super::metrics;
use crate::config::command_for;
use crate::failure::Failure;
use crate::output::{CsvReport, records, time};
use crate::proof::Document;
use crate::status::{
    Health, JobState, JobStatus, Overview, Pattern, ProblemKind, all_files, history, last_notes, search_files,
};

/// Ten minutes of them.
const SAMPLES: usize = 600;
const ROWS: usize = 25;
const MOST_FILES: usize = 1000;

pub struct Source {
    live: LiveStatus,
    role: Role,
    folder: Box<Path>,
    /// A long search must not delay the rest.
    retryable: Arc<Turns<State>>,
    for_searches: Arc<Turns<State>>,
    for_reports: Arc<Turns<State>>,
    /// Bytes a second that the host sent and received.
    rates: Mutex<VecDeque<[u64; 2]>>,
}

impl Source {
    pub fn open(folder: &Path, live: LiveStatus, role: Role) -> Result<Self, Failure> {
        let open = || State::open(folder).map(|state| Arc::new(Turns::new(state)));
        Ok(Self {
            live,
            role,
            folder: folder.into(),
            retryable: open()?,
            for_searches: open()?,
            for_reports: open()?,
            rates: Mutex::default(),
        })
    }

    pub async fn sample_rates(self: Arc<Self>) -> Infallible {
        let mut seconds = tokio::time::interval(Duration::from_secs(1));
        loop {
            seconds.tick().await;
            let this = self.clone();
            let processes = read(&self.retryable, move |tables| this.processes(tables)).await;
            let processes = processes.unwrap_or_else(|_| vec![self.live.snapshot(self.role)]);
            let rate = |role| processes.iter().filter(|process| process.role == role).map(|process| process.rate).sum();
            let rates = &mut *self.rates.lock();
            rates.push_back([Role::Sender, Role::Receiver].map(rate));
            rates.drain(..rates.len().saturating_sub(SAMPLES));
        }
    }

    /// A job that is held is no fault of the agent's. A folder or a ledger that it cannot use is.
    pub async fn health(&self) -> Result<(), String> {
        read(&self.retryable, |tables| tables.partners().all()).await?;
        let folders = self.live.snapshot(self.role).folders;
        let faults: Vec<_> = folders
            .iter()
            .filter_map(|folder| Some(format!("{}: {}", Printable::path(&folder.path), folder.paused.as_ref()?)))
            .collect();
        if faults.is_empty() { Ok(()) } else { Err(faults.join("\n")) }
    }

    pub async fn metrics(self: &Arc<Self>) -> Result<String, String> {
        let this = self.clone();
        let gather = move |tables: &Tables| {
            let processes = this.processes(tables)?;
            let health = Health::gather(tables, &processes, ROWS)?;
            let seen = tables
                .partners()
                .all()?
                .into_iter()
                .map(|partner| Ok((tables.audit().last_seen(&partner.name)?, partner)));
            Ok(metrics::write(&processes[0], &health, &seen.collect::<Query<Vec<_>>>()?, &tables.nodes().all()?))
        };
        read(&self.retryable, gather).await?.map_err(|why| why.to_string())
    }

    /// The whole host's, whichever agent is asked.
    pub async fn status(self: &Arc<Self>) -> Result<Value, String> {
        let this = self.clone();
        read(&self.retryable, move |tables| {
            let processes = this.processes(tables)?;
            let health = Health::gather(tables, &processes, ROWS)?;
            let overview = &health.overview;
            let first_in = |state| overview.jobs.iter().filter(move |job| job.state == state).take(2 * ROWS);
            let jobs = JobState::ALL.into_iter().flat_map(first_in);
            let folders =
                || processes.iter().flat_map(|process| process.folders.iter().map(move |folder| (process, folder)));
            let pending = folders().flat_map(|(_, folder)| folder.reasons.iter().take(ROWS));
            let with_free = |(process, folder): (_, &live::FolderStatus)| {
                let mut value = records::folder(process, folder);
                value["free"] = folder.free.into();
                value
            };
            Ok(json!({
                "host": system::host_name().as_str(),
                "version": env!("CARGO_PKG_VERSION"),
                "time": time(system::now().into()),
                "counts": records::counts(&health),
                "problems": health.other_problems().take(4 * ROWS).map(records::problem).collect::<Value>(),
                "jobs": jobs.map(|job| this.with_remedy(job)).collect::<Value>(),
                "folders": folders().map(with_free).collect::<Value>(),
                "pending": pending.map(records::pending).collect::<Value>(),
                "nodes": tables.nodes().all()?.iter().map(records::node).collect::<Value>(),
                "partners": partners(tables, overview)?,
                "rates": this.rates.lock().iter().map(|rates| json!(rates)).collect::<Value>(),
            }))
        })
        .await
    }

    pub async fn history(&self, text: Pattern, below: i64) -> Result<Value, String> {
        let jobs = read(&self.for_searches, move |tables| history(tables, &text, below, ROWS + 1)).await?;
        Ok(json!({"jobs": jobs.iter().take(ROWS).map(records::past).collect::<Value>(), "more": jobs.len() > ROWS}))
    }

    /// The newest `count` that match, each with the last lines of its job.
    pub async fn files(self: &Arc<Self>, text: Pattern, count: usize) -> Result<Value, String> {
        let (this, count) = (self.clone(), count.min(MOST_FILES));
        read(&self.for_searches, move |tables| {
            let files = search_files(tables, &text, count + 1)?;
            let mut rows = Vec::new();
            for of_job in files[..files.len().min(count)].chunk_by(|a, b| a.key == b.key) {
                let log = records::log(&last_notes(tables, &of_job[0].key)?);
                for file in of_job {
                    let verb = if file.receipt_time.is_some() { "receipt" } else { "log --job" };
                    let mut row = records::file(file);
                    row["entry"] = file.entry.into();
                    row["command"] = command_for(&this.folder, &format!("{verb} {}", file.key.job)).into();
                    row["log"] = log.clone();
                    rows.push(row);
                }
            }
            Ok(json!({"files": rows, "more": files.len() > count, "most": MOST_FILES}))
        })
        .await
    }

    /// As `eoj receipt` prints it.
    pub async fn receipt(&self, job: JobId, partner: Option<PartnerName>) -> Result<Option<String>, String> {
        let partner = self.present_name(partner).await?;
        let proofs = read(&self.retryable, move |tables| tables.receipts().proofs_with_id(job)).await?;
        let found = proofs.into_iter().find(|(name, _)| partner.as_ref().is_none_or(|partner| partner == name));
        let document = found.map(|(_, proof)| Document::new(proof)).transpose().map_err(|why| why.to_string())?;
        Ok(document.map(|document| format!("{:#}\n", document.to_json())))
    }

    /// History is kept under the name that a partner has now.
    pub async fn present_name(&self, name: Option<PartnerName>) -> Result<Option<PartnerName>, String> {
        let Some(name) = name else { return Ok(None) };
        read(&self.retryable, move |tables| {
            Ok(Some(tables.partners().named(&name)?.map_or(name, |partner| partner.name)))
        })
        .await
    }

    /// It is written only as fast as it is taken. An error at its end cuts the download short, where a browser sees it.
    pub fn report(&self, wanted: Selection) -> Result<mpsc::Receiver<io::Result<Vec<u8>>>, String> {
        let state =
            self.for_reports.clone().try_lock_owned().map_err(|_| "another report is being downloaded; try again")?;
        let (parts, report) = mpsc::channel(2);
        spawn_blocking(move || {
            let write = || {
                let mut to = Download(&parts);
                // Excel needs this mark to read UTF-8.
                to.write_all("\u{feff}".as_bytes())?;
                let mut report = CsvReport::begin(to)?;
                for file in all_files(&state.ledger, wanted) {
                    report.add(&file.map_err(io::Error::other)?)?;
                }
                report.end()
            };
            if let Err(error) = write() {
                _ = parts.blocking_send(Err(error));
            }
        });
        Ok(report)
    }

    fn with_remedy(&self, job: &JobStatus) -> Value {
        let mut value = records::standing(job);
        let kind = match job.state {
            JobState::Held => ProblemKind::Held,
            JobState::Failing => ProblemKind::Failing,
            JobState::Moving | JobState::Waiting => return value,
        };
        value["advice"] = kind.advice().into();
        value["commands"] =
            json!(["retry", "cancel"].map(|verb| command_for(&self.folder, &format!("{verb} {}", job.key.job))));
        value
    }

    fn processes(&self, tables: &Tables) -> Query<Vec<Snapshot>> {
        live::with_other_nodes(self.live.with_other_processes(self.role), tables)
    }
}

struct Download<'a>(&'a mpsc::Sender<io::Result<Vec<u8>>>);

impl Write for Download<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(bytes.into())).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn partners(tables: &Tables, overview: &Overview) -> Query<Value> {
    let describe = |partner: eoj_ledger::Partner| {
        let is_active =
            overview.jobs.iter().any(|job| job.key.partner == partner.name && job.state == JobState::Moving);
        let seen = if is_active { Some(system::now()) } else { tables.audit().last_seen(&partner.name)? };
        let (addresses, seen) = (&partner.addresses, seen.map(|seen| time(seen.into())));
        Ok(json!({
            "name": partner.name.as_str(), "address": addresses.first(), "addresses": addresses,
            "accept": partner.accepts, "active": is_active, "last_seen": seen,
        }))
    };
    tables.partners().all()?.into_iter().map(describe).collect()
}

/// The turn goes with the thread, so visitors who leave cannot pile up threads behind a slow disk.
async fn read<T: Send + 'static>(
    state: &Arc<Turns<State>>,
    query: impl FnOnce(&Tables) -> Query<T> + Send + 'static,
) -> Result<T, String> {
    let state = state.clone().lock_owned().await;
    blocking(move || state.ledger.check_in_place().and_then(|()| state.ledger.read(query)))
        .await
        .map_err(|why| why.to_string())
}
