//! Clears away what is left in the staging folders.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use eoj_agent::{State, blocking};
use eoj_disk::{Context, Folder, if_present, system};
use eoj_protocol::limits::STAGING_FOLDER;
use eoj_protocol::types::{Hash, LedgerId, Printable};
use tokio::time::{Instant, sleep};

use crate::error::Failure;
use crate::policy::CurrentPolicies;
use crate::publish::Publisher;
use crate::report::Reporter;
use crate::staging::{ForwardLink, Owner, PartialLocks, PartialName, Root};

pub struct Sweeper {
    root: Arc<Root>,
    state: Arc<State>,
    policies: CurrentPolicies,
    locks: Arc<PartialLocks>,
    publisher: Arc<Publisher>,
    reporter: Reporter,
}

impl Sweeper {
    pub fn new(
        root: Arc<Root>,
        state: Arc<State>,
        policies: CurrentPolicies,
        locks: Arc<PartialLocks>,
        publisher: Arc<Publisher>,
        reporter: Reporter,
    ) -> Self {
        Self { root, state, policies, locks, publisher, reporter }
    }

    /// Returns only if the ledger is gone, after which no receipt could be kept.
    pub async fn run(self) -> eoj_disk::Error {
        let sweeper = Arc::new(self);
        let mut last_sweep: Option<Instant> = None;
        loop {
            sleep(Duration::from_secs(1)).await;
            let keep = sweeper.policies.get().keep_partials;
            let between_sweeps = (keep / 2).clamp(Duration::from_secs(1), Duration::from_secs(3600));
            let is_first = last_sweep.is_none();
            let is_due = last_sweep.is_none_or(|last| last.elapsed() >= between_sweeps);
            if is_due {
                last_sweep = Some(Instant::now());
            }
            let sweeper = sweeper.clone();
            match blocking(move || sweeper.tick(is_due, is_first)).await {
                Err(error) if error.is_permanent() => return error,
                _ => {}
            }
        }
    }

    fn tick(&self, is_sweep_due: bool, is_first: bool) -> Result<(), eoj_disk::Error> {
        self.state.ledger.check_in_place()?;
        self.state.ledger.commit_deferred();
        self.root.show_volumes();
        if is_sweep_due && let Err(failure) = self.publisher.recover_all().and_then(|()| self.sweep()) {
            self.reporter.warn(failure.0);
        }
        if is_first && let Err(failure) = self.warn_of_other_ledgers() {
            self.reporter.warn(failure.0);
        }
        Ok(())
    }

    /// Removes partials that nothing has touched for as long as they are to be kept, and links for forwards that a crash left behind.
    fn sweep(&self) -> Result<(), Failure> {
        let owner = Arc::new(Owner { job: Hash::default(), is_silent: Box::new(|| false), evict: Default::default() });
        for (path, staging) in self.root.stagings()? {
            let (mut names, mut links) = (BTreeSet::new(), Vec::new());
            let mut sort = |file: &[u8]| {
                names.extend(parse(file));
                links.extend(ForwardLink::job_of(file).map(|job| (job, file.to_vec())));
            };
            staging.list(&mut sort).context("list", || &path)?;
            for (job, link) in links {
                if !self.state.ledger.read(|tables| tables.follow_ups().may_yet_forward(job))? {
                    if_present(staging.remove(&link)).context("remove a file from", || &path)?;
                }
            }
            for name in names {
                let Ok(_lock) = self.locks.try_take(vec![name], &owner) else { continue };
                if !self.has_expired(&*staging, PartialName(name)).context("examine", || &path)? {
                    continue;
                }
                // An intent reads a missing partial as published. Asking with the lock in hand leaves no race.
                if !self.publisher.intents().needs(PartialName(name))? {
                    PartialName(name).remove(&*staging).context("remove a partial from", || &path)?;
                }
            }
        }
        Ok(())
    }

    /// Only its own ledger knows whether a partial is half published, so those of a ledger that is lost are left to a person.
    fn warn_of_other_ledgers(&self) -> Result<(), Failure> {
        for (own, _) in self.root.stagings()? {
            let Some(common) = own.ancestors().find(|folder| folder.ends_with(STAGING_FOLDER)) else { continue };
            let mut others = vec![common.to_owned()];
            let mut add = |name: &[u8]| {
                let id = str::from_utf8(name).ok().filter(|name| name.parse::<LedgerId>().is_ok());
                others.extend(id.map(|id| common.join(id)));
            };
            self.root.disk().open(common).and_then(|common| common.list(&mut add)).context("list", || common)?;
            for path in others.into_iter().filter(|path| *path != own) {
                let Ok(other) = self.root.disk().open(&path) else { continue };
                let mut has_old_partial = false;
                let mut look = |file: &[u8]| {
                    has_old_partial |=
                        parse(file).is_some_and(|name| self.has_expired(&*other, PartialName(name)).unwrap_or(false));
                };
                if other.list(&mut look).is_ok() && has_old_partial {
                    self.reporter.warn(format!(
                    "{} has old unfinished files of another state folder; remove them if that state is gone for good",
                    Printable::path(&path)
                ));
                }
            }
        }
        Ok(())
    }

    fn has_expired(&self, staging: &dyn Folder, name: PartialName) -> std::io::Result<bool> {
        // The time of the last change, since a finished partial has its source's time of modification.
        let partial = if_present(staging.stat(&name.file()))?;
        Ok(partial.is_none_or(|stat| system::now().since(stat.changed) >= self.policies.get().keep_partials))
    }
}

fn parse(file: &[u8]) -> Option<Hash> {
    let hex = file.strip_suffix(PartialName::RECORD_SUFFIX.as_bytes()).unwrap_or(file);
    blake3::Hash::from_hex(hex).ok().map(|hash| Hash(hash.into()))
}
