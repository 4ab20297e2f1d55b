//! What the scanner is told between its passes.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use indexmap::IndexSet;
use parking_lot::{Condvar, Mutex};
use tokio_util::sync::CancellationToken;

pub struct Changes {
    most_touched: usize,
    pending: Mutex<PendingChanges>,
    has_changed: Condvar,
}

#[derive(Default)]
pub struct PendingChanges {
    /// Paths that had a file event, in that order. A file settles from when it is looked at, and looking can be slow.
    pub touched: IndexSet<PathBuf>,
    /// Paths whose record in the ledger has changed.
    pub recorded: Vec<PathBuf>,
    pub wants_scan: bool,
}

impl Changes {
    pub fn new(most_touched: usize) -> Self {
        Self { most_touched, pending: Mutex::default(), has_changed: Condvar::new() }
    }

    pub fn rescan(&self) {
        self.pending.lock().wants_scan = true;
        self.has_changed.notify_one();
    }

    pub fn record_changed(&self, path: &Path) {
        self.pending.lock().recorded.push(path.into());
        self.has_changed.notify_one();
    }

    pub fn touch(&self, paths: Vec<PathBuf>) {
        // Claiming and removing a file gives several events for names of eoj's own.
        let is_own = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".eoj-"));
        for path in paths.into_iter().filter(|path| !is_own(path)) {
            let mut pending = self.pending.lock();
            if pending.touched.len() < self.most_touched {
                pending.touched.insert(path);
            } else {
                pending.wants_scan = true;
            }
            self.has_changed.notify_one();
        }
    }

    pub fn take(&self) -> PendingChanges {
        std::mem::take(&mut self.pending.lock())
    }

    pub fn wait(&self, most: Duration, stop: &CancellationToken) {
        let (until, mut pending) = (Instant::now() + most, self.pending.lock());
        while pending.is_empty() && Instant::now() < until && !stop.is_cancelled() {
            self.has_changed.wait_until(&mut pending, until.min(Instant::now() + Duration::from_millis(250)));
        }
    }
}

impl PendingChanges {
    fn is_empty(&self) -> bool {
        self.touched.is_empty() && self.recorded.is_empty() && !self.wants_scan
    }
}
