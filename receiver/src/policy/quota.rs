//! Counts the bytes in a folder, and those on their way there.
//!
//! Consumers take files without telling us, so the folder itself is the record. Between two counts,
//! all that was reserved is taken to have arrived.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use eoj_disk::{Context, Disk, Kind, if_present};
use eoj_protocol::limits::STAGING_FOLDER;
use eoj_protocol::types::Printable;
use eoj_protocol::wire::{Refusal, RefusalCode};
use parking_lot::Mutex;

use crate::error::Failure;

/// Others may add files too.
const OLDEST_COUNT: Duration = Duration::from_secs(60);

pub struct Quotas {
    disk: Arc<dyn Disk>,
    accounts: Mutex<HashMap<PathBuf, Arc<Account>>>,
}

struct Account {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    usage: Mutex<Usage>,
    /// Reservations that have ended since the last count began. It is outside the lock, which a count holds for long.
    released: AtomicU64,
}

#[derive(Default)]
struct Usage {
    counted: u64,
    reserved: u64,
    /// When the last count ended, and how long it took.
    last: Option<(Instant, Duration)>,
}

/// A job's room under each of its quotas, given back when dropped.
pub struct Reservation(Vec<Share>);

struct Share {
    account: Arc<Account>,
    quota: u64,
    bytes: AtomicU64,
}

impl Quotas {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, accounts: Mutex::default() }
    }

    /// It starts empty.
    pub fn reservation(&self, quotas: &[(PathBuf, u64)]) -> Reservation {
        let mut accounts = self.accounts.lock();
        let share = |(folder, quota): &(PathBuf, u64)| {
            let new = || Account {
                disk: self.disk.clone(),
                folder: folder.clone(),
                usage: Mutex::default(),
                released: 0.into(),
            };
            Share {
                account: accounts.entry(folder.clone()).or_insert_with(|| new().into()).clone(),
                quota: *quota,
                bytes: 0.into(),
            }
        };
        Reservation(quotas.iter().map(share).collect())
    }
}

impl Reservation {
    pub fn grow_to(&self, bytes: u64) -> Result<(), Failure> {
        self.0.iter().try_for_each(|share| share.grow_to(bytes))
    }

    /// Each folder, with the bytes that are neither in it nor reserved.
    pub fn room(&self) -> impl Iterator<Item = (&Path, u64)> {
        self.0.iter().map(|Share { account, quota, .. }| {
            let usage = account.usage.lock();
            (account.folder.as_path(), quota.saturating_sub(usage.counted).saturating_sub(usage.reserved))
        })
    }
}

impl Share {
    fn grow_to(&self, bytes: u64) -> Result<(), Failure> {
        let (account, quota, folder) = (&*self.account, self.quota, Printable::path(&self.account.folder));
        if bytes > quota {
            let why = format!("the job needs {bytes} bytes, and the whole quota of {folder} is {quota}");
            return Err(Failure(Refusal::permanent(RefusalCode::POLICY, why)));
        }
        let usage = &mut *account.usage.lock();
        let more = bytes.saturating_sub(self.bytes.load(SeqCst));
        if more == 0 {
            return Ok(());
        }
        let used = |usage: &Usage| usage.counted.saturating_add(usage.reserved);
        let fits = |usage: &Usage| used(usage).saturating_add(more) <= quota;
        // Counting a large folder is slow, and gets at most a tenth of the time.
        let is_due = |(at, took): (Instant, Duration)| {
            (took < Duration::from_millis(50) || at.elapsed() > 10 * took)
                && (!fits(usage) || at.elapsed() > OLDEST_COUNT)
        };
        if usage.last.is_none_or(is_due) {
            let (began, released) = (Instant::now(), account.released.load(SeqCst));
            usage.counted = count(&*account.disk, &account.folder).context("count the files in", || &account.folder)?;
            usage.reserved -= released;
            account.released.fetch_sub(released, SeqCst);
            usage.last = Some((Instant::now(), began.elapsed()));
        }
        if !fits(usage) {
            let why = format!(
                "{folder} has {} bytes of its quota of {quota}, and the job needs {more} more; take files away",
                used(usage)
            );
            return Err(Failure(Refusal::retryable(RefusalCode::NO_SPACE, why)));
        }
        usage.reserved += more;
        self.bytes.fetch_add(more, SeqCst);
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.account.released.fetch_add(*self.bytes.get_mut(), SeqCst);
    }
}

/// The sizes of the files under `path`. It follows no link, and passes over what a consumer removes meanwhile.
fn count(disk: &dyn Disk, path: &Path) -> io::Result<u64> {
    let Some(top) = if_present(disk.open(path))? else { return Ok(0) };
    let (mut bytes, mut to_open) = (0u64, vec![(top, b".".to_vec())]);
    while let Some((parent, name)) = to_open.pop() {
        let folder = match parent.open_folder(&name) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => continue,
            opened => opened?,
        };
        folder.list(&mut |name| match folder.stat(name) {
            Ok(stat) if stat.kind != Kind::Folder => bytes = bytes.saturating_add(stat.size),
            Ok(_) if name != STAGING_FOLDER.as_bytes() => to_open.push((folder.clone(), name.into())),
            _ => {}
        })?;
    }
    Ok(bytes)
}
