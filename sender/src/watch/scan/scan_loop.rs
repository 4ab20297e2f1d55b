//! Keeps a scanner going, across reloads, faults and volumes that are away.

use std::sync::Arc;
use std::thread::sleep;

use eoj_agent::State;
use eoj_agent::live::FolderEntry;
use eoj_ledger::Scratch;
use eoj_protocol::types::Hash;
use tokio_util::sync::CancellationToken;

use super::limits::ScanLimits;
use super::scanner::{BUSY_TICK, IDLE_TICK, Rest, Scanner};
use super::waits::Waits;
use crate::report::Reporter;
use crate::watch::changes::Changes;
use crate::watch::queue::RouteQueue;
use crate::watch::rules::CurrentRules;
use crate::{Error, Event};

/// What it takes to start a scanner. Fill it in, and call [`run`](Self::run).
pub struct ScanLoop {
    pub state: Arc<State>,
    pub route: Hash,
    pub rules: Arc<CurrentRules>,
    pub queue: Arc<RouteQueue>,
    pub changes: Arc<Changes>,
    pub reporter: Arc<Reporter>,
    pub status: FolderEntry,
    pub limits: ScanLimits,
    pub stop: CancellationToken,
}

/// What outlasts a scanner.
struct Memory<'a> {
    scratch: Scratch,
    waits: Waits<'a>,
}

impl ScanLoop {
    /// Blocks until the route is stopped.
    pub fn run(self) {
        let (mut memory, mut scanner, mut paused) = (None, None, None);
        let mut is_announced = false;
        while !self.stop.is_cancelled() {
            if self.rules.is_retired() {
                scanner = None;
                is_announced = false;
                self.status.update(|folder| {
                    folder.paused = None;
                    folder.pending = 0;
                    folder.overdue = 0;
                    folder.reasons.clear();
                });
                sleep(BUSY_TICK);
                continue;
            }
            let path = self.rules.get().settings.path.clone();
            let passed = self.pass(&mut memory, &mut scanner, &mut is_announced);
            let fault = passed.as_ref().err().map(Error::to_string);
            let free = self
                .state
                .disk
                .open(&path)
                .and_then(|folder| folder.volume())
                .ok()
                .and_then(|volume| volume.free)
                .filter(|_| fault.is_none());
            self.status.update(|folder| {
                folder.set_free(free);
                folder.paused.clone_from(&fault);
            });
            if let Some(reason) = fault.clone().filter(|_| fault != paused) {
                self.reporter.emit(Event::Paused { path, reason });
            }
            paused = fault;
            if let Ok(rest) = passed {
                sleep(rest.least);
                self.changes.wait(rest.most.saturating_sub(rest.least), &self.stop);
            } else {
                scanner = None;
                is_announced = false;
                memory = memory.filter(|memory: &Memory| !memory.scratch.has_failed());
                sleep(IDLE_TICK);
            }
        }
    }

    fn pass<'a>(
        &'a self,
        memory: &mut Option<Memory<'a>>,
        scanner: &mut Option<Scanner<'a>>,
        is_announced: &mut bool,
    ) -> Result<Rest, Error> {
        self.queue.check_present()?;
        let Memory { scratch, waits } = match memory {
            Some(memory) => memory,
            None => memory.insert(self.new_memory().map_err(Error::storage)?),
        };
        if scanner.as_ref().is_some_and(|scanner| !self.rules.are(scanner.rules())) {
            *scanner = None;
        }
        let scanner = match scanner {
            Some(scanner) => scanner,
            None => {
                let new =
                    Scanner::new(scratch, self.rules.get(), &self.state, &self.queue, &self.changes, &self.reporter);
                scanner.insert(new.map_err(Error::storage)?)
            }
        };
        let rules = scanner.rules().clone();
        let is_wanted = || !self.stop.is_cancelled() && self.rules.are(&rules);
        scanner.scan_if_due(&is_wanted)?;
        if !*is_announced {
            *is_announced = true;
            let settings = rules.settings.clone();
            self.reporter.emit(Event::Watching {
                path: settings.path,
                partner: settings.partner,
                folder: settings.folder,
            });
        }
        scanner.queue_ready(waits, self.limits.files_in_page, &is_wanted)
    }

    fn new_memory(&self) -> Result<Memory<'_>, eoj_disk::Error> {
        let path = self.state.folder.join(format!("{}.scan", self.route));
        let scratch = Scratch::create(&path, self.limits.cache_bytes)?;
        let waits = Waits::new(&scratch, &self.queue, &self.reporter, &self.status, self.limits.files_in_page)?;
        Ok(Memory { scratch, waits })
    }
}
