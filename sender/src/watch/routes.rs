//! Puts each route's parts together, and starts and stops them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use eoj_agent::network::{Ports, former_name_warning};
use eoj_agent::{Lock, State, Workers, blocking};
use eoj_disk::Context;
use eoj_ledger::Role;
use eoj_protocol::chunk::ChunkSize;
use eoj_protocol::types::{Hash, PartnerId, PartnerName};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::callers::Callers;
use super::changes::Changes;
use super::config::WatchedFolder;
use super::expiry;
use super::hooks::Hooks;
use super::memory::RouteMemory;
use super::queue::RouteQueue;
use super::rules::{CurrentRules, Rules};
use super::run::Runner;
use super::scan::{ScanLimits, ScanLoop};
use super::siblings::{Sibling, Siblings};
use crate::destination::{Destination, identity_of};
use crate::dispatcher::Dispatchers;
use crate::report::{Callback, Reporter};
use crate::{Error, ErrorKind, Event};

pub struct Routes {
    state: Arc<State>,
    callback: Callback,
    dispatchers: Arc<Dispatchers>,
    callers: Arc<Callers>,
    threads: Option<NonZeroUsize>,
    chunk_size: Option<ChunkSize>,
    memory: RouteMemory,
    /// Taken before `running`.
    unpaired: Mutex<Unpaired>,
    running: Mutex<HashMap<Hash, RunningRoute>>,
    /// By the folder that they watch.
    siblings: Mutex<HashMap<PathBuf, Arc<Siblings>>>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

/// A receiver that calls pairs with the running watcher, so until then its routes wait.
#[derive(Default)]
struct Unpaired {
    partners: BTreeSet<PartnerName>,
    /// Those of all routes.
    folders: Vec<WatchedFolder>,
}

/// What a reload needs of a route.
struct RunningRoute {
    rules: Arc<CurrentRules>,
    changes: Arc<Changes>,
    queue: Arc<RouteQueue>,
}

/// A route for which all that can fail has been done.
struct OpenedRoute {
    id: Hash,
    partner: PartnerId,
    rules: Arc<Rules>,
    /// Its own, so that a share that hangs holds up no other route.
    workers: Workers,
    lock: Lock,
}

impl Routes {
    pub fn new(
        state: Arc<State>,
        callback: Callback,
        dispatchers: Arc<Dispatchers>,
        callers: Arc<Callers>,
        threads: Option<NonZeroUsize>,
        chunk_size: Option<ChunkSize>,
        memory: RouteMemory,
    ) -> Self {
        let (tasks, stop) = (TaskTracker::new(), CancellationToken::new());
        tasks.spawn(callers.clone().run(stop.clone()));
        let (unpaired, running, siblings) = Default::default();
        Self {
            state,
            callback,
            dispatchers,
            callers,
            threads,
            chunk_size,
            memory,
            unpaired,
            running,
            siblings,
            tasks,
            stop,
        }
    }

    /// Each partner that a route goes to, with whether it has called and is on the line. It blocks.
    pub(super) fn destinations(&self) -> Vec<(Destination, bool)> {
        let routes: Vec<_> =
            self.running.lock().iter().filter(|(_, route)| !route.rules.is_retired()).map(|(id, _)| *id).collect();
        let found = routes.into_iter().filter_map(|route| Destination::of_route(&self.state, route).ok());
        let by_name: BTreeMap<_, _> = found.map(|destination| (destination.name.clone(), destination)).collect();
        by_name
            .into_values()
            .map(|destination| {
                let has_called = self.callers.has_line_from(destination.key);
                (destination, has_called)
            })
            .collect()
    }

    pub(super) fn state(&self) -> &Arc<State> {
        &self.state
    }

    pub(super) fn ports(&self) -> &Ports {
        self.callers.ports()
    }

    /// Makes all of the change, or none. It blocks.
    pub(super) fn set(&self, folders: &[WatchedFolder]) -> Result<(), Error> {
        let mut unpaired = self.unpaired.lock();
        *unpaired = Unpaired { partners: self.apply(folders)?, folders: folders.into() };
        if let Some(warning) = self.memory.warning(folders.len()) {
            self.warn(warning);
        }
        for name in &unpaired.partners {
            self.warn(format!(
                "there is no partner '{name}' yet, so its files wait; run `eoj invite {name}` here, and the `eoj join` \
                 line that it prints there"
            ));
        }
        Ok(())
    }

    /// Gives the partners whose routes must wait.
    fn apply(&self, folders: &[WatchedFolder]) -> Result<BTreeSet<PartnerName>, Error> {
        let mut running = self.running.lock();
        let (mut wanted, mut opened, mut unpaired) = (HashMap::new(), Vec::new(), BTreeSet::new());
        let mut by_folder: HashMap<PathBuf, Vec<Sibling>> = HashMap::new();
        for rules in Rules::of_all(folders, &self.state.disk, Some(&self.state.folder))? {
            let siblings = by_folder.entry(rules.settings.path.clone()).or_default();
            if !self.ports().is_empty() && !self.knows(&rules.partner)? {
                self.check_folders(&rules)?;
                unpaired.insert(rules.partner.clone());
                siblings.push(Sibling::Unpaired(rules.into()));
                continue;
            }
            let partner = identity_of(&self.state, &rules.partner)?;
            self.warn_of_name(&rules.partner)?;
            let (id, rules) = (rules.id(&partner), Arc::new(rules));
            if wanted.contains_key(&id) {
                return Err(Error::config(format!("the route {} is there under two names of its partner", rules.name)));
            }
            if !running.contains_key(&id) {
                opened.push(self.open(id, partner.id, rules.clone())?);
            }
            siblings.push(Sibling::Running(id, rules.clone()));
            wanted.insert(id, rules);
        }
        for (&id, route) in running.iter().filter(|(id, _)| !wanted.contains_key(id)) {
            by_folder.entry(route.rules.get().settings.path.clone()).or_default().push(Sibling::Retired(id));
        }
        for (folder, siblings) in by_folder {
            self.siblings_in(&folder).set(siblings);
        }
        for (id, route) in running.iter() {
            route.rules.set(wanted.remove(id));
            route.changes.rescan();
            route.queue.wake();
        }
        for route in opened {
            running.insert(route.id, self.start(route, self.memory.for_scanner(folders.len())));
        }
        Ok(unpaired)
    }

    fn siblings_in(&self, folder: &Path) -> Arc<Siblings> {
        let mut all = self.siblings.lock();
        all.entry(folder.into()).or_insert_with(|| Siblings::new(self.state.clone()).into()).clone()
    }

    fn warn_of_name(&self, name: &PartnerName) -> Result<(), Error> {
        match self.state.ledger.read(|tables| tables.partners().named(name)).map_err(Error::storage)? {
            None => self.warn(format!("there is a route to '{name}', which is not a partner now, so its files wait")),
            Some(partner) if partner.name != *name => self.warn(former_name_warning(name, &partner.name)),
            Some(_) => {}
        }
        Ok(())
    }

    fn knows(&self, partner: &PartnerName) -> Result<bool, Error> {
        Ok(self.state.ledger.read(|tables| tables.partners().identity(partner)).map_err(Error::storage)?.is_some())
    }

    /// It blocks.
    fn start_newly_paired(&self) -> Result<(), Error> {
        let mut unpaired = self.unpaired.lock();
        if unpaired.partners.iter().any(|partner| self.knows(partner).unwrap_or(false)) {
            unpaired.partners = self.apply(&unpaired.folders)?;
        }
        Ok(())
    }

    /// It looks at the ledger, since `eoj trust` can add a partner too.
    async fn keep_starting_newly_paired(self: &Arc<Self>) -> Infallible {
        let mut last_failure = None;
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let routes = self.clone();
            let failure = blocking(move || routes.start_newly_paired()).await.err().map(|why| why.to_string());
            if let Some(why) = failure.as_ref().filter(|_| failure != last_failure) {
                self.warn(why);
            }
            last_failure = failure;
        }
    }

    /// Such a route's files may have been renamed aside, where nothing else would find them.
    pub(super) fn warn_of_backlogs(&self) -> Result<(), Error> {
        for (id, name, count) in self.state.ledger.read(|tables| tables.routes().backlogs()).map_err(Error::storage)? {
            if self.state.try_lock(id).map_err(Error::storage)?.is_some() {
                self.warn(format!(
                    "nothing watches {name}, which has {count} queued; watch it again to finish them, or see \
                     `eoj status` for how to cancel or move them"
                ));
            }
        }
        Ok(())
    }

    pub(super) fn warn(&self, message: impl ToString) {
        (self.callback)(Event::Warning { message: message.to_string() });
    }

    pub(super) async fn run_until(self: &Arc<Self>, stop: impl Future<Output = ()>) {
        tokio::select! {
            () = stop => {}
            never = self.state.live.keep_written(Role::Sender) => match never {},
            never = self.keep_starting_newly_paired(), if !self.ports().is_empty() => match never {},
        }
        self.stop();
        self.tasks.close();
        // A call into a dead mount may never return, and the ledger has all that matters.
        let longest_hook = self.running.lock().values().map(|route| route.rules.get().settings.hook_timeout).max();
        let limit = longest_hook.unwrap_or_default().saturating_add(Duration::from_secs(5));
        _ = tokio::time::timeout(limit, self.tasks.wait()).await;
        let state = self.state.clone();
        blocking(move || state.ledger.commit_deferred()).await;
    }

    pub(super) fn stop(&self) {
        self.stop.cancel();
    }

    fn open(&self, id: Hash, partner: PartnerId, rules: Arc<Rules>) -> Result<OpenedRoute, Error> {
        let ledger = &self.state.ledger;
        // A route that has run before waits for what it lacks. For a new one, that is more likely a slip.
        if ledger.read(|tables| tables.routes().queue_of(id)).map_err(Error::storage)?.is_none() {
            self.callers.connect_to(&Destination::find(&self.state, &rules.partner)?)?;
            self.check_folders(&rules)?;
        }
        let Some(lock) = self.state.try_lock(id).map_err(Error::storage)? else {
            let message = format!("another process is watching {}; stop it first", rules.name);
            return Err(Error::new(ErrorKind::Temporary, message));
        };
        ledger.commit(|tables| tables.routes().add(id, &rules.name, partner)).map_err(Error::storage)?;
        Ok(OpenedRoute { id, partner, rules, workers: Workers::new(self.threads).map_err(Error::no_threads)?, lock })
    }

    fn check_folders(&self, rules: &Rules) -> Result<(), Error> {
        for root in rules.roots() {
            self.state.disk.open(root).context("watch", || root).map_err(Error::config)?;
        }
        Ok(())
    }

    fn start(
        &self,
        OpenedRoute { id, partner, rules, workers, lock }: OpenedRoute,
        limits: ScanLimits,
    ) -> RunningRoute {
        let (state, stop) = (&self.state, &self.stop);
        let reporter = Arc::new(Reporter::new(state.clone(), self.callback.clone(), rules.partner.clone(), id));
        let status = state.live.open_folder(id, &rules.settings.path);
        let siblings = self.siblings_in(&rules.settings.path);
        let (rules, changes) = (Arc::new(CurrentRules::new(rules)), Arc::new(Changes::new(limits.touched_paths)));
        let hooks = Arc::new(Hooks::new(state.clone(), id, partner, rules.clone(), reporter.clone()));
        let queue = RouteQueue::new(state.clone(), id, rules.clone(), changes.clone(), hooks.clone(), reporter.clone());
        let queue = Arc::new(queue);
        let scan_loop = ScanLoop {
            state: state.clone(),
            route: id,
            rules: rules.clone(),
            queue: queue.clone(),
            changes: changes.clone(),
            reporter: reporter.clone(),
            status: status.clone(),
            limits,
            stop: stop.clone(),
        };
        let runner = Runner {
            state: state.clone(),
            route: id,
            rules: rules.clone(),
            queue: queue.clone(),
            hooks: hooks.clone(),
            siblings,
            dispatchers: self.dispatchers.clone(),
            callers: self.callers.clone(),
            workers,
            chunk_size: self.chunk_size,
            reporter: reporter.clone(),
            status,
        };
        let expiry = expiry::run(state.clone(), expiry::scope(id, partner), rules.clone(), reporter, stop.clone());
        let (runner, hooks) = (runner.run(stop.clone()), hooks.run(stop.clone()));
        let memory = self.memory.reserve();
        self.tasks.spawn(async move {
            tokio::join!(blocking(move || scan_loop.run()), runner, hooks, expiry);
            drop((lock, memory));
        });
        RunningRoute { rules, changes, queue }
    }
}
