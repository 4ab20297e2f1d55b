//! The data behind the routes. It has handles of its own on the ledger, so that no visitor can hold up a transfer.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use eoj_agent::live::{self, LiveStatus, Snapshot};
use eoj_agent::{State, blocking};
use eoj_disk::system;
use eoj_ledger::{Query, Role, Tables};
use eoj_protocol::types::Printable;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Mutex as Turns;

use super::metrics;
use crate::failure::Failure;
use crate::output::{records, time};
use crate::status::{JobState, Overview, Pattern, Scope, history};

/// Ten minutes of them.
const SAMPLES: usize = 600;
const ROWS: usize = 25;

pub struct Source {
    live: LiveStatus,
    role: Role,
    folder: Box<Path>,
    /// A long search must not delay the rest.
    retryable: Arc<Turns<State>>,
    for_searches: Arc<Turns<State>>,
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
            rates: Mutex::default(),
        })
    }

    pub async fn sample_rates(self: Arc<Self>) -> Infallible {
        let mut seconds = tokio::time::interval(Duration::from_secs(1));
        loop {
            seconds.tick().await;
            let this = self.clone();
            let processes = blocking(move || this.processes()).await;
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
        let own = self.live.snapshot(self.role);
        let gather = move |tables: &Tables| {
            let overview = Overview::gather(tables, std::slice::from_ref(&own), Scope::First(0))?;
            let seen = tables
                .partners()
                .all()?
                .into_iter()
                .map(|partner| Ok((tables.audit().last_seen(&partner.name)?, partner)));
            Ok(metrics::write(&own, &overview, &seen.collect::<Query<Vec<_>>>()?))
        };
        read(&self.retryable, gather).await?.map_err(|why| why.to_string())
    }

    /// The whole host's, whichever agent is asked.
    pub async fn status(self: &Arc<Self>) -> Result<Value, String> {
        let this = self.clone();
        read(&self.retryable, move |tables| {
            let processes = this.processes();
            let overview = Overview::gather(tables, &processes, Scope::First(ROWS))?;
            let folders = || processes.iter().flat_map(|process| process.folders.iter().map(move |folder| (process, folder)));
            let with_free = |(process, folder): (_, &live::FolderStatus)| {
                let mut value = records::folder(process, folder);
                value["free"] = folder.free.into();
                value
            };
            Ok(json!({
                "host": system::host_name().as_str(),
                "version": env!("CARGO_PKG_VERSION"),
                "time": time(system::now().into()),
                "counts": records::counts(&overview),
                "jobs": overview.jobs.iter().take(8 * ROWS).map(records::standing).collect::<Value>(),
                "folders": folders().map(with_free).collect::<Value>(),
                "pending": folders().flat_map(|(_, folder)| folder.reasons.iter().take(ROWS)).map(records::pending).collect::<Value>(),
                "partners": partners(tables, &overview)?,
                "rates": this.rates.lock().iter().map(|rates| json!(rates)).collect::<Value>(),
            }))
        })
        .await
    }

    pub async fn history(&self, text: Pattern, below: i64) -> Result<Value, String> {
        let jobs = read(&self.for_searches, move |tables| history(tables, &text, below, ROWS + 1)).await?;
        Ok(json!({"jobs": jobs.iter().take(ROWS).map(records::past).collect::<Value>(), "more": jobs.len() > ROWS}))
    }

    /// Our own comes straight from the board, which works on a full disk too.
    fn processes(&self) -> Vec<Snapshot> {
        let own = self.live.snapshot(self.role);
        let mut all = live::read_all(&self.folder).unwrap_or_default();
        all.retain(|other| (other.process, other.role) != (own.process, own.role));
        all.insert(0, own);
        all
    }
}

fn partners(tables: &Tables, overview: &Overview) -> Query<Value> {
    let describe = |partner: eoj_ledger::Partner| {
        let is_active =
            overview.jobs.iter().any(|job| job.key.partner == partner.name && job.state == JobState::Moving);
        let seen = if is_active { Some(system::now()) } else { tables.audit().last_seen(&partner.name)? };
        let (addresses, seen) = (&partner.addresses, seen.map(|seen| time(seen.into())));
        Ok(
            json!({"name": partner.name.as_str(), "address": addresses.first(), "addresses": addresses, "accept": partner.accepts, "active": is_active, "last_seen": seen}),
        )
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
