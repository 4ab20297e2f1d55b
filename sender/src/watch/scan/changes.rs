//! What the scanner is told between its passes.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use eoj_disk::VolumeId;
use eoj_disk::source::{self, Links};
use eoj_protocol::types::Printable;
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::{Condvar, Mutex};
use tokio_util::sync::CancellationToken;

use crate::watch::Watched;
use crate::watch::rules::Rules;

/// Past this, a scan is as quick.
const MOST_TOUCHED: usize = 50_000;

#[derive(Default)]
pub struct Changes {
    news: Mutex<PendingChanges>,
    has_news: Condvar,
}

#[derive(Default)]
pub struct PendingChanges {
    /// Paths that had a file event.
    pub touched: HashSet<PathBuf>,
    /// Paths whose record in the ledger has changed.
    pub forgotten: Vec<PathBuf>,
    pub wants_scan: bool,
}

impl Changes {
    pub fn rescan(&self) {
        self.tell(|news| news.wants_scan = true);
    }

    pub fn forget(&self, path: &Path) {
        self.tell(|news| news.forgotten.push(path.into()));
    }

    pub(super) fn take(&self) -> PendingChanges {
        std::mem::take(&mut self.news.lock())
    }

    pub(super) fn wait(&self, most: Duration, stop: &CancellationToken) {
        let (until, mut news) = (Instant::now() + most, self.news.lock());
        while news.touched.is_empty()
            && news.forgotten.is_empty()
            && !news.wants_scan
            && Instant::now() < until
            && !stop.is_cancelled()
        {
            self.has_news.wait_until(&mut news, until.min(Instant::now() + Duration::from_millis(250)));
        }
    }

    fn apply(&self, event: notify::Result<notify::Event>) {
        self.tell(|news| match event {
            Ok(event) if !event.need_rescan() && news.touched.len() < MOST_TOUCHED => news.touched.extend(event.paths),
            _ => news.wants_scan = true,
        });
    }

    fn tell(&self, change: impl FnOnce(&mut PendingChanges)) {
        change(&mut self.news.lock());
        self.has_news.notify_one();
    }
}

/// The kernel's file events.
#[derive(Default)]
pub struct Events {
    _watcher: Option<RecommendedWatcher>,
    /// They follow a folder, and not its name.
    roots: Vec<Option<(VolumeId, u64)>>,
}

impl Events {
    /// Listens afresh if another folder has taken a root's name, and says whether it did.
    pub fn keep_up(&mut self, watched: &Watched, rules: &Rules) -> bool {
        let identify = |root| source::stat(root, Links::Follow).ok().map(|stat| (stat.volume, stat.inode));
        let roots: Vec<_> = rules.roots().map(identify).collect();
        if roots == self.roots {
            return false;
        }
        let warn = |why| {
            watched.warn(format!(
                "{} has no file events, so only scans will find its files: {why}",
                Printable::path(&rules.settings.path)
            ))
        };
        *self = Self { _watcher: listen(watched.changes.clone(), rules).map_err(warn).ok(), roots };
        true
    }
}

fn listen(changes: Arc<Changes>, rules: &Rules) -> notify::Result<RecommendedWatcher> {
    let config = notify::Config::default().with_follow_symlinks(false).with_event_kinds(EventKindMask::CORE);
    let mut watcher = RecommendedWatcher::new(move |event| changes.apply(event), config)?;
    rules.roots().try_for_each(|root| watcher.watch(root, RecursiveMode::Recursive))?;
    Ok(watcher)
}
