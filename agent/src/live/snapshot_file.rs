//! Snapshots as files. Each has a lock file beside it, which shows whether its process still runs.

use std::convert::Infallible;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use eoj_disk::{Context, Error};
use eoj_ledger::Role;
use eoj_protocol::types::{Hash, random_bytes};

use super::{LiveStatus, Snapshot};
use crate::blocking;

const BEAT: Duration = Duration::from_secs(1);
/// While a job moves, a snapshot is written at every beat.
const OLDEST_IF_MOVING: Duration = Duration::from_secs(5);
const ENDING: &str = "live";

struct SnapshotFile {
    path: PathBuf,
    _lock: File,
}

impl LiveStatus {
    /// Our own comes first, and straight from memory, which works on a full disk too. It blocks.
    pub fn with_other_processes(&self, role: Role) -> Vec<Snapshot> {
        let own = self.snapshot(role);
        let mut all = read_all(&self.state_folder).unwrap_or_default();
        all.retain(|other| (other.process, other.role) != (own.process, own.role));
        all.insert(0, own);
        all
    }

    /// Writes each change, every second, until the future is dropped. Failing to is no reason to stop a transfer.
    pub async fn keep_written(&self, role: Role) -> Infallible {
        let _writer = self.writer.lock().await;
        let (mut post, mut posted): (Option<Arc<SnapshotFile>>, _) = (None, Vec::new());
        loop {
            self.measure_rates();
            let (snapshot, folder) = (self.snapshot(role), self.state_folder.clone());
            let (is_moving, snapshot) = (snapshot.has_moving_job(), serde_json::to_vec(&snapshot).unwrap_or_default());
            if is_moving || snapshot != posted {
                let known = post.clone();
                let write = move || {
                    let post = known.map_or_else(|| SnapshotFile::new(&folder).map(Arc::new), Ok)?;
                    post.write(&snapshot).map(|()| (Some(post), snapshot))
                };
                match blocking(write).await {
                    Ok(written) => (post, posted) = written,
                    Err(why) => tracing::debug!("cannot post the status: {why}"),
                }
            }
            tokio::time::sleep(BEAT).await;
        }
    }
}

impl SnapshotFile {
    fn new(folder: &Path) -> io::Result<Self> {
        // This also clears away those of processes that were killed.
        _ = read_all(folder);
        let path = folder.join(format!("{:.16}.{ENDING}", Hash(random_bytes()).to_string()));
        let _lock = File::create_new(lock_of(&path))?;
        _lock.lock().map(|()| Self { path, _lock })
    }

    fn write(&self, snapshot: &[u8]) -> io::Result<()> {
        let new = self.path.with_extension("new");
        fs::write(&new, snapshot).and_then(|()| fs::rename(new, &self.path))
    }
}

impl Drop for SnapshotFile {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

/// Those of every process that runs on this state.
pub fn read_all(folder: &Path) -> Result<Vec<Snapshot>, Error> {
    let mut snapshots = Vec::new();
    for entry in fs::read_dir(folder).context("list", || folder)? {
        let path = entry.context("list", || folder)?.path();
        if path.extension().is_none_or(|ending| ending != ENDING) {
            continue;
        }
        match File::open(lock_of(&path)).map(|lock| lock.try_lock_shared()) {
            Ok(Err(TryLockError::WouldBlock)) => snapshots.extend(read(&path)),
            Ok(Ok(())) => remove(&path),
            Err(why) if why.kind() == io::ErrorKind::NotFound => remove(&path),
            _ => {}
        }
    }
    snapshots.sort_by_key(|snapshot| (snapshot.role, snapshot.process));
    Ok(snapshots)
}

fn read(path: &Path) -> Option<Snapshot> {
    let mut snapshot: Snapshot = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    let written = fs::metadata(path).and_then(|file| file.modified()).ok()?;
    if snapshot.has_moving_job() && written.elapsed().is_ok_and(|age| age > OLDEST_IF_MOVING) {
        snapshot.show_as_hung();
    }
    Some(snapshot)
}

fn lock_of(path: &Path) -> PathBuf {
    path.with_extension("lock")
}

fn remove(path: &Path) {
    for file in [path.into(), path.with_extension("new"), lock_of(path)] {
        _ = fs::remove_file(file);
    }
}
