//! Finds a route's ready files, and queues them. Scans find the work; file events only make it prompt.

mod changes;
mod claim;
mod downloads;
mod inventory;
mod readiness;
mod sets;
mod signals;
mod waits;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub use changes::Changes;
use eoj_disk::source::Use;
use eoj_disk::system;
use eoj_protocol::types::Printable;

use self::changes::Events;
use self::inventory::Inventory;
use self::readiness::{Readiness, ReadyOrder};
use self::sets::Set;
use self::waits::Waits;
use super::Watched;
use super::rules::Rules;
use crate::source::unreadable;
use crate::{Error, Event};

const BETWEEN_SCANS: Duration = Duration::from_secs(5);
/// How often it looks while something is settling, and while nothing is.
const BUSY_TICK: Duration = Duration::from_millis(100);
const IDLE_TICK: Duration = Duration::from_secs(1);
const MOST_IN_COMMIT: usize = 1000;

/// Blocks until the route is stopped.
pub fn run(watched: &Watched) {
    let (mut scanner, mut waits, mut paused) = (None, Waits::default(), None);
    let mut is_announced = false;
    while !watched.stop.is_cancelled() {
        let rules = watched.rules();
        if watched.is_retired.load(Relaxed) {
            (scanner, is_announced) = (None, false);
            watched.show(|folder| (folder.paused, folder.pending, folder.reasons) = (None, 0, Vec::new()));
            std::thread::sleep(BUSY_TICK);
            continue;
        }
        scanner.take_if(|scanner: &mut Scanner| !Arc::ptr_eq(&scanner.rules, &rules));
        let mut pass = || {
            watched.check_present()?;
            let scanner = match &mut scanner {
                Some(scanner) => scanner,
                none => none.insert(Scanner::new(watched, rules.clone())?),
            };
            scanner.scan_if_due()?;
            if !std::mem::replace(&mut is_announced, true) {
                let settings = rules.settings.clone();
                watched.report(Event::Watching {
                    path: settings.path,
                    partner: settings.partner,
                    folder: settings.folder,
                });
            }
            scanner.take(&mut waits)
        };
        let passed = pass();
        let (fault, free) = (passed.as_ref().err().map(Error::to_string), system::free_space(&rules.settings.path));
        watched.show(|folder| (folder.free, folder.paused) = (free.filter(|_| fault.is_none()), fault));
        match passed {
            Ok(rest) => {
                paused = None;
                std::thread::sleep(rest.least);
                watched.changes.wait(rest.most.saturating_sub(rest.least), &watched.stop);
            }
            Err(error) => {
                (scanner, is_announced) = (None, false);
                if paused.replace(error.to_string()) != Some(error.to_string()) {
                    watched.report(Event::Paused { path: rules.settings.path.clone(), reason: error.to_string() });
                }
                std::thread::sleep(IDLE_TICK);
            }
        }
    }
}

/// How long to leave before the next pass, if something happens and if nothing does.
struct Rest {
    least: Duration,
    most: Duration,
}

struct Scanner<'a> {
    watched: &'a Watched,
    rules: Arc<Rules>,
    inventory: Inventory<'a>,
    events: Events,
    /// The soonest that a scan may follow the last, and the latest.
    next_scan: (Instant, Instant),
    wants_scan: bool,
    has_warned_of_leases: bool,
}

impl<'a> Scanner<'a> {
    fn new(watched: &'a Watched, rules: Arc<Rules>) -> Result<Self, Error> {
        Ok(Self {
            inventory: Inventory::load(watched, rules.clone())?,
            events: Events::default(),
            next_scan: (Instant::now(), Instant::now()),
            wants_scan: true,
            has_warned_of_leases: false,
            watched,
            rules,
        })
    }

    fn scan_if_due(&mut self) -> Result<(), Error> {
        self.wants_scan |= self.events.keep_up(self.watched, &self.rules);

        let (began, cpu) = (Instant::now(), system::thread_cpu_time());
        if began >= if self.wants_scan { self.next_scan.0 } else { self.next_scan.1 } {
            self.wants_scan = self.inventory.scan()?;
            // An idle route gets a hundredth of a core, and a slow share is left alone most of the time.
            let soonest = (4 * began.elapsed()).max(self.rules.settle().min(IDLE_TICK));
            let latest = (100 * system::thread_cpu_time().saturating_sub(cpu)).max(BETWEEN_SCANS).max(soonest);
            self.next_scan = (Instant::now() + soonest, Instant::now() + latest);
        }
        Ok(())
    }

    fn take(&mut self, waits: &mut Waits) -> Result<Rest, Error> {
        // With the lock held, no file can be put back between hearing the news and acting on it.
        let queue_lock = self.watched.queue_lock.lock();
        self.wants_scan |= self.inventory.apply(self.watched.changes.take())?;
        self.inventory.save()?;
        let began = Instant::now();
        let mut sets = sets::gather(&self.rules, &self.inventory);
        let gathering = began.elapsed();
        let (mut order, mut used, mut ready) =
            (ReadyOrder::new(began, self.rules.settle(), self.inventory.scanned), HashSet::new(), Vec::new());
        for (index, set) in sets.iter_mut().enumerate() {
            let due = readiness::due(&self.rules, set, &self.inventory);
            if set.lacks.is_some() {
                order.is_busy |= due.is_none_or(|due| due > began);
                set.lacks.take_if(|_| due.is_none_or(|due| due > began));
            } else if ready.len() == MOST_IN_COMMIT || set.paths().any(|path| used.contains(path)) {
                order.hold_back();
            } else if order.judge(due) == Readiness::Now {
                match self.last_look(set)? {
                    true if set.lacks.is_none() => {
                        used.extend(set.paths().cloned());
                        ready.push(index);
                    }
                    true => {}
                    false => order.hold_back(),
                }
            }
        }
        let queued_jobs: Vec<_> = ready.iter().map(|&index| self.inventory.queued_job(&sets[index])).collect();
        claim::enqueue(self.watched, &self.rules, &queued_jobs)?;
        self.inventory.note_queued(&queued_jobs);
        claim::finish(self.watched, &self.rules)?;
        drop(queue_lock);
        waits.update(self.watched, &self.rules, &sets, &self.inventory)?;
        // Many files that wait for signals make each pass dear.
        let least = if queued_jobs.is_empty() { (10 * gathering).min(BETWEEN_SCANS) } else { Duration::ZERO }
            .max(BUSY_TICK / 5);
        let most = if order.is_busy || self.wants_scan {
            BUSY_TICK
        } else {
            (100 * gathering).clamp(IDLE_TICK, 12 * BETWEEN_SCANS)
        };
        Ok(Rest { least, most })
    }

    /// `false` if the set must settle for longer. If a file is not ready for another reason, that becomes what the set lacks.
    fn last_look(&mut self, set: &mut Set) -> Result<bool, Error> {
        for path in set.paths().cloned().collect::<Vec<_>>() {
            let source = self.rules.source(&path);
            let writers = source.writers();
            // A signal says that its files are done, even if one is empty.
            let download = self.inventory.download_for(&path).filter(|_| set.signal.is_none());
            // After those, so that a writer cannot have come and gone unseen.
            if !self.inventory.is_unchanged(&path)? {
                return Ok(false);
            }
            let shown = Printable::path(&path);
            if writers == Use::Open {
                set.lacks = Some(format!("{shown} is open for writing"));
            } else if let Some(download) = download {
                set.lacks = Some(format!("{shown} is empty, and {} is on its way there", Printable::path(&download)));
            } else if writers == Use::Unknown {
                // Its producer may open it up only when it is done, and until then there is no telling.
                if let Err(why) = source.open() {
                    let which = if path == set.first() { String::new() } else { format!("{shown}: ") };
                    set.lacks = Some(which + &unreadable(&why));
                    continue;
                }
                self.warn_of_leases();
                if self.inventory.mark_opaque(&path)
                    && readiness::due(&self.rules, set, &self.inventory).is_none_or(|due| due > Instant::now())
                {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn warn_of_leases(&mut self) {
        if !std::mem::replace(&mut self.has_warned_of_leases, true) {
            let (folder, seconds) =
                (Printable::path(&self.rules.settings.path), readiness::settle_when_opaque(&self.rules).as_secs_f64());
            self.watched.warn(format!(
                "cannot tell whether files in {folder} are open, as on a network share or for another owner's without CAP_LEASE; \
                 one that has no newer signal is taken after {seconds}s without a change (--settle)"
            ));
        }
    }
}
