//! Decides when to scan, and queues the sets that are ready.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use eoj_agent::State;
use eoj_disk::source::FolderCache;
use eoj_disk::{Links, Use, Users, system};
use eoj_ledger::{Scratch, SeenFile};
use eoj_protocol::types::Printable;

use super::events::Events;
use super::gather::{Candidate, Gatherer};
use super::inventory::{Found, Inventory};
use super::keys::uptime;
use super::readiness::{self, Readiness, ReadyOrder};
use super::waits::Waits;
use crate::Error;
use crate::report::Reporter;
use crate::source::unreadable;
use crate::watch::changes::Changes;
use crate::watch::queue::{LockedQueue, RouteQueue};
use crate::watch::queued_job::{QueuedFile, QueuedJob};
use crate::watch::rules::Rules;

const BETWEEN_SCANS: Duration = Duration::from_secs(5);
/// How often it looks while something is settling, and while nothing is.
pub const BUSY_TICK: Duration = Duration::from_millis(100);
pub const IDLE_TICK: Duration = Duration::from_secs(1);

/// For one version of a route's rules.
pub struct Scanner<'a> {
    rules: Arc<Rules>,
    queue: &'a RouteQueue,
    changes: &'a Arc<Changes>,
    reporter: &'a Reporter,
    inventory: Inventory<'a>,
    gatherer: Gatherer,
    events: Events,
    soonest_scan: Instant,
    latest_scan: Instant,
    wants_scan: bool,
    has_warned_of_leases: bool,
}

/// How long to leave before the next pass, if something happens and if nothing does.
pub struct Rest {
    pub least: Duration,
    pub most: Duration,
}

enum LastLook {
    Ready(QueuedJob),
    Lacks(String),
    Unsettled,
}

impl<'a> Scanner<'a> {
    pub fn new(
        scratch: &Scratch,
        rules: Arc<Rules>,
        state: &'a State,
        queue: &'a RouteQueue,
        changes: &'a Arc<Changes>,
        reporter: &'a Reporter,
    ) -> Result<Self, eoj_disk::Error> {
        Ok(Self {
            inventory: Inventory::new(scratch, rules.clone(), state, queue, reporter)?,
            gatherer: Gatherer::new(scratch)?,
            events: Events::default(),
            soonest_scan: Instant::now(),
            latest_scan: Instant::now(),
            wants_scan: true,
            has_warned_of_leases: false,
            rules,
            queue,
            changes,
            reporter,
        })
    }

    pub fn rules(&self) -> &Arc<Rules> {
        &self.rules
    }

    /// A long scan ends early, and the scanner is then of no more use, once `is_wanted` fails.
    pub fn scan_if_due(&mut self, is_wanted: &dyn Fn() -> bool) -> Result<(), Error> {
        self.wants_scan |= self.events.keep_up(&self.rules, self.changes, self.reporter);
        let (began, cpu) = (Instant::now(), system::thread_cpu_time());
        if began < if self.wants_scan { self.soonest_scan } else { self.latest_scan } {
            return Ok(());
        }
        self.inventory.scan(is_wanted)?;
        self.wants_scan = self.inventory.has_unconfirmed();
        // An idle route gets a hundredth of a core, and a slow share is left alone most of the time. But a backlog
        // waits for the second scan, which confirms it.
        let pause = if self.inventory.scans() == 1 { Duration::ZERO } else { 4 * began.elapsed() };
        let soonest = pause.max(self.rules.settle().min(IDLE_TICK));
        let latest = (100 * system::thread_cpu_time().saturating_sub(cpu)).max(BETWEEN_SCANS).max(soonest);
        self.soonest_scan = Instant::now() + soonest;
        self.latest_scan = Instant::now() + latest;
        Ok(())
    }

    /// Gathers once, and queues all that is ready, so that the time is in step with the files.
    pub fn queue_ready(
        &mut self,
        waits: &mut Waits,
        files_in_page: usize,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Rest, Error> {
        let until_scan = self.soonest_scan.saturating_duration_since(Instant::now());
        self.catch_up(&self.queue.lock())?;
        if self.inventory.scans() == 1 && self.inventory.has_unconfirmed() {
            self.queue.lock().finish_claims()?;
            return Ok(Rest { least: until_scan, most: until_scan });
        }
        let began = uptime();
        let mut candidates = self.gatherer.gather(&self.rules, &self.inventory)?;
        let gathering = uptime() - began;
        let mut order = ReadyOrder::new(began, self.rules.settle(), self.inventory.scanned());
        let mut has_queued = false;
        waits.begin(&self.inventory)?;
        while is_wanted() {
            let mut page = candidates.next_page(files_in_page)?;
            if self.queue_page(&mut page, &mut order)? {
                has_queued = true;
                // The runner is about to need as much again for a set that is larger than a page.
                if page.iter().any(|candidate| candidate.set.work.len() > files_in_page) {
                    system::release_free_memory();
                }
            }
            if page.is_empty() {
                waits.show();
                break;
            }
            waits.add(&self.rules, &page)?;
        }
        // Many files that wait for signals make each pass dear.
        let mut least = if has_queued { Duration::ZERO } else { (10 * gathering).min(BETWEEN_SCANS) };
        if self.wants_scan {
            least = least.min(until_scan);
        }
        let is_busy = order.is_busy() || self.wants_scan;
        let most = if is_busy { BUSY_TICK } else { (100 * gathering).clamp(IDLE_TICK, 12 * BETWEEN_SCANS) };
        Ok(Rest { least: least.max(BUSY_TICK / 5), most })
    }

    /// With the lock held, no file can be put back between hearing of changes and acting on them.
    fn catch_up(&mut self, queue: &LockedQueue) -> Result<(), Error> {
        self.wants_scan |= self.inventory.apply(self.changes.take())?;
        self.inventory.save(queue)
    }

    /// Returns whether it has queued any. Those that are to be reported as waiting are left with what they lack.
    fn queue_page(&mut self, page: &mut [Candidate], order: &mut ReadyOrder) -> Result<bool, Error> {
        let queue = self.queue.lock();
        self.catch_up(&queue)?;
        let (mut jobs, mut used, mut folders) = (Vec::new(), HashSet::<PathBuf>::new(), FolderCache::default());
        let records = self.records_of(page)?;
        for candidate in page {
            // The next pass gathers it anew.
            if !candidate.refresh(&self.inventory)? || candidate.set.paths().any(|path| used.contains(path)) {
                candidate.set.lacks = None;
                order.hold_back();
                continue;
            }
            let due = readiness::due(&self.rules, candidate);
            if candidate.set.lacks.is_some() {
                if !order.has_settled(due) {
                    candidate.set.lacks = None;
                }
            } else if order.judge(due) == Readiness::Now {
                match self.last_look(candidate, &records, &mut folders)? {
                    LastLook::Ready(job) => {
                        used.extend(candidate.set.paths().cloned());
                        jobs.push(job);
                    }
                    LastLook::Lacks(what) => candidate.set.lacks = Some(what),
                    LastLook::Unsettled => order.hold_back(),
                }
            }
        }
        let has_queued = !jobs.is_empty();
        queue.enqueue(jobs)?;
        for path in used {
            self.inventory.remove_fresh(&path)?;
        }
        queue.finish_claims()?;
        Ok(has_queued)
    }

    /// What the ledger has for the files of those that lack nothing, from one read.
    fn records_of(&self, page: &[Candidate]) -> Result<HashMap<PathBuf, SeenFile>, Error> {
        let paths = || {
            page.iter().filter(|candidate| candidate.set.lacks.is_none()).flat_map(|candidate| candidate.set.paths())
        };
        let records = self.queue.seen().get_all(paths().map(PathBuf::as_path))?;
        Ok(paths().zip(records).filter_map(|(path, record)| record.map(|record| (path.clone(), record))).collect())
    }

    fn last_look(
        &mut self,
        candidate: &mut Candidate,
        records: &HashMap<PathBuf, SeenFile>,
        folders: &mut FolderCache,
    ) -> Result<LastLook, Error> {
        let (mut job, mut lacks) = (QueuedJob::default(), None);
        for (index, path) in candidate.set.paths().cloned().collect::<Vec<_>>().into_iter().enumerate() {
            let (source, expected) =
                (self.rules.source(&path), candidate.files[index].as_ref().map(|file| file.version));
            let folder = folders.folder_of(&source);
            let writers = folder.map_or(Use::Unknown, |folder| folder.use_of(source.name(), Users::Writers));
            // A signal says that its files are done, even if one is empty.
            let download = match expected {
                Some(version) if candidate.set.signal.is_none() => self.inventory.download_for(&path, version)?,
                _ => None,
            };
            // After those, so that a writer cannot have come and gone unseen.
            let version = match self.inventory.look_at(&path, records.get(&path).copied(), folders)? {
                Found::Fresh(version) if Some(version) == expected => version,
                Found::Seen(version) if expected.is_none() => version,
                _ => return Ok(LastLook::Unsettled),
            };
            let shown = Printable::path(&path);
            if writers == Use::Open {
                lacks = Some(format!("{shown} is open for writing"));
            } else if let Some(download) = download {
                lacks = Some(format!("{shown} is empty, and {} is on its way there", Printable::path(&download)));
            } else if writers == Use::Unknown {
                // Its producer may open it up only when it is done, and until then there is no telling.
                if let Err(why) = source.open(Links::Keep) {
                    let which = if path == candidate.set.first() { String::new() } else { format!("{shown}: ") };
                    lacks = Some(which + &unreadable(&why));
                } else if !self.has_settled_as_opaque(candidate, index, &path)? {
                    return Ok(LastLook::Unsettled);
                }
            }
            let is_signal = candidate.set.signal.as_ref() == Some(&path);
            job.files.push(QueuedFile { at: path.clone(), path, version, is_signal });
        }
        Ok(lacks.map_or(LastLook::Ready(job), LastLook::Lacks))
    }

    /// For a file of which there is no telling whether it is open.
    fn has_settled_as_opaque(
        &mut self,
        candidate: &mut Candidate,
        index: usize,
        path: &std::path::Path,
    ) -> Result<bool, Error> {
        if !self.has_warned_of_leases {
            self.has_warned_of_leases = true;
            let folder = Printable::path(&self.rules.settings.path);
            let seconds = readiness::settle_when_opaque(&self.rules).as_secs_f64();
            self.reporter.warn(format!(
                "cannot tell whether files in {folder} are open, as on a network share or for another owner's without CAP_LEASE; \
                 one that has no newer signal is taken after {seconds}s without a change (--settle)"
            ));
        }
        if let Some(file) = candidate.files[index].as_mut().filter(|file| !file.is_opaque) {
            file.is_opaque = true;
            self.inventory.set_fresh(path, file)?;
        }
        Ok(readiness::due(&self.rules, candidate).is_some_and(|due| due <= uptime()))
    }
}
