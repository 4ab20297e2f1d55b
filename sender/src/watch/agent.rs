//! Starts routes, changes them on a reload, and stops them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use eoj_agent::steps::runner;
use eoj_agent::{Workers, blocking};
use eoj_disk::Context;
use eoj_ledger::Role;
use eoj_protocol::types::{Hash, PartnerId};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Rules, Watched, WatchedFolder, run, scan, steps};
use crate::agent::Shared;
use crate::route::{find_partner, identity_of};
use crate::{Config, Error, ErrorKind, Event};

/// Routes that are being watched, from [`Sender::watch`](crate::Sender::watch). Dropping it stops them.
pub struct Watcher(Reloader);

/// Changes a [`Watcher`]'s routes while it runs.
#[derive(Clone)]
pub struct Reloader(Arc<Routes>);

struct Routes {
    shared: Arc<Shared>,
    all: Mutex<HashMap<Hash, Arc<Watched>>>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Watcher {
    pub(crate) async fn start(shared: Arc<Shared>, folders: Vec<WatchedFolder>) -> Result<Self, Error> {
        let routes = Arc::new(Routes {
            shared,
            all: Mutex::default(),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        });
        let watcher = Self(Reloader(routes.clone()));
        blocking(move || routes.set(&folders).and_then(|()| routes.warn_of_backlogs())).await.map(|()| watcher)
    }

    /// A handle that can change the routes.
    pub fn reloader(&self) -> Reloader {
        self.0.clone()
    }

    /// Watches until `stop` is ready, then finishes the steps in hand. What is queued stays queued.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let routes = self.0.0.clone();
        tokio::select! {
            () = stop => {}
            never = routes.shared.state.live.keep_written(Role::Sender) => match never {},
        }
        routes.stop.cancel();
        routes.tasks.close();
        // A call into a dead mount may never return, and the ledger has all that matters.
        let longest_hook = routes.all.lock().values().map(|watched| watched.rules().settings.hook_timeout).max();
        _ = tokio::time::timeout(
            longest_hook.unwrap_or_default().saturating_add(Duration::from_secs(5)),
            routes.tasks.wait(),
        )
        .await;
        blocking(move || routes.shared.state.ledger.commit_deferred()).await;
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.0.0.stop.cancel();
    }
}

impl Reloader {
    /// No transfer is dropped: a route that is left out finishes what it has queued. After an error the old routes stay.
    ///
    /// Of `config`, only the rate limit can change. Any other change needs a restart, and is reported as a warning.
    pub async fn reload(&self, config: Config, folders: Vec<WatchedFolder>) -> Result<(), Error> {
        let routes = self.0.clone();
        blocking(move || {
            config.check()?;
            routes.set(&folders)?;
            let shared = &routes.shared;
            shared.tuning.throttle.set_limit(config.bandwidth_limit);
            if (Config { bandwidth_limit: shared.config.bandwidth_limit, ..config }) != shared.config {
                let message =
                    "of the settings for all routes, only the rate limit changes before the next start".into();
                shared.report(Event::Warning { message });
            }
            Ok(())
        })
        .await
    }
}

impl Routes {
    /// Makes all of the change, or none.
    fn set(&self, folders: &[WatchedFolder]) -> Result<(), Error> {
        let mut all = self.all.lock();
        let mut wanted = Vec::new();
        for rules in Rules::of_all(folders, Some(&self.shared.state.folder))? {
            let partner = identity_of(&self.shared, &rules.partner)?;
            wanted.push((rules.id(&partner), partner.id, Arc::new(rules)));
        }
        let new = wanted.iter().filter(|(id, ..)| !all.contains_key(id));
        let new = new.map(|(id, partner, rules)| self.open(*id, *partner, rules.clone()));
        for watched in new.collect::<Result<Vec<_>, _>>()? {
            all.insert(watched.id, watched.clone());
            self.start(watched);
        }
        for watched in all.values() {
            let rules = wanted.iter().find(|(id, ..)| *id == watched.id).map(|(.., rules)| rules);
            rules
                .filter(|rules| rules.settings != watched.rules().settings)
                .inspect(|&rules| *watched.rules.write() = rules.clone());
            watched.is_retired.store(rules.is_none(), Relaxed);
            watched.changes.rescan();
            watched.jobs_queued.notify_one();
        }
        Ok(())
    }

    fn open(&self, id: Hash, partner_id: PartnerId, rules: Arc<Rules>) -> Result<Arc<Watched>, Error> {
        let shared = self.shared.clone();
        // A route that has run before waits for what it lacks. For a new one, that is more likely a slip.
        if shared.state.ledger.read(|tables| tables.routes().queue_of(id)).map_err(Error::storage)?.is_none() {
            find_partner(&shared, &rules.partner)?;
            rules
                .roots()
                .try_for_each(|root| std::fs::read_dir(root).context("watch", || root).map(drop))
                .map_err(Error::config)?;
        }
        let busy =
            || Error::new(ErrorKind::Temporary, format!("another process is watching {}; stop it first", rules.name));
        let lock = shared.state.try_lock(id).map_err(Error::storage)?.ok_or_else(busy)?;
        shared
            .state
            .ledger
            .commit(|tables| tables.routes().add(id, &rules.name, partner_id))
            .map_err(Error::storage)?;
        Ok(Arc::new(Watched {
            workers: Workers::new(shared.config.threads).map_err(Error::no_threads)?,
            rules: rules.into(),
            changes: Arc::default(),
            queue_lock: Mutex::default(),
            jobs_queued: Default::default(),
            follow_ups_added: Default::default(),
            is_retired: false.into(),
            stop: self.stop.clone(),
            _lock: lock,
            shared,
            id,
            partner_id,
        }))
    }

    fn start(&self, watched: Arc<Watched>) {
        watched.show(|_| {});
        let scanning = watched.clone();
        self.tasks.spawn_blocking(move || scan::run(&scanning));
        self.tasks.spawn(run::run(watched.clone()));
        self.tasks.spawn(steps::expire(watched.clone()));
        self.tasks.spawn(async move {
            runner::run(watched.clone(), watched.id, &watched.follow_ups_added, watched.stop.clone()).await
        });
    }

    /// Such a route's files may have been renamed aside, where nothing else would find them.
    fn warn_of_backlogs(&self) -> Result<(), Error> {
        let state = &self.shared.state;
        for (id, name, count) in state.ledger.read(|tables| tables.routes().backlogs()).map_err(Error::storage)? {
            if state.try_lock(id).map_err(Error::storage)?.is_some() {
                let message =
                    format!("nothing watches {name}, which has {count} queued; watch it again to finish them");
                self.shared.report(Event::Warning { message });
            }
        }
        Ok(())
    }
}
