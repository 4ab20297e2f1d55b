//! Removes files some time after eoj put them in place, and only those very files.

use std::path::Path;
use std::time::Duration;

use eoj_protocol::types::{Hash, Timestamp};
use serde::{Deserialize, Serialize};

use crate::fs::{Stat, if_present};
use crate::lease::{self, Use};
use crate::ledger::{Ledger, Placed};
use crate::source::{self, Links};
use crate::{Context, Error, system};

/// A file whose folder is missing may be on a volume that is away. It is forgotten this long after it was due.
const LONGEST_ABSENCE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// Tells a file from any other that takes its name, and from itself once edited. A rename or `chmod` keeps it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    inode: u64,
    born: Option<Timestamp>,
    size: u64,
    modified: Timestamp,
}

impl From<Stat> for Mark {
    fn from(Stat { inode, born, size, modified, .. }: Stat) -> Self {
        Self { inode, born, size, modified }
    }
}

/// How often to look, for files that are kept this long.
pub fn interval(keep: Duration) -> Duration {
    (keep / 10).clamp(Duration::from_millis(500), Duration::from_secs(600))
}

pub struct Sweep<'a> {
    pub ledger: &'a Ledger,
    pub owner: Hash,
    pub scope: &'a [u8],
    pub keep: Duration,
}

impl Sweep<'_> {
    /// `guard` gives a lock that is held for each file, or `None` to stop. `report` hears of each removal and failure.
    pub fn run<G>(
        &self,
        guard: impl Fn() -> Option<G>,
        mut report: impl FnMut(&Placed, Result<(), Error>),
    ) -> Result<(), Error> {
        let now = system::now();
        let latest = now.seconds().saturating_sub_unsigned(self.keep.as_secs() + 1);
        // Newest first, so that a done file goes before its data.
        let mut below = i64::MAX;
        loop {
            let page = self.ledger.read(|tables| tables.placed_before(self.owner, self.scope, latest, below))?;
            let Some(last) = page.last() else { return Ok(()) };
            below = last.id;
            let mut settled = Vec::new();
            for placed in &page {
                let Some(_guard) = guard() else { return Ok(()) };
                // It may have been delivered again since the page was read.
                if !self.ledger.read(|tables| tables.is_placed(placed.id))? {
                    continue;
                }
                match remove(&placed.path, placed.mark) {
                    Ok(Fate::Removed) => {
                        settled.push(placed.id);
                        report(placed, Ok(()));
                    }
                    Ok(Fate::InUse) => {}
                    Ok(Fate::Away) if now.since(placed.time) < self.keep.saturating_add(LONGEST_ABSENCE) => {}
                    Ok(Fate::Away | Fate::NotOurs) => settled.push(placed.id),
                    Err(error) => report(placed, Err(error)),
                }
            }
            if !settled.is_empty() {
                self.ledger.commit(|tables| settled.iter().try_for_each(|&id| tables.forget_placed(id)))?;
            }
        }
    }
}

enum Fate {
    Removed,
    InUse,
    Away,
    NotOurs,
}

fn remove(path: &Path, mark: Mark) -> Result<Fate, Error> {
    Ok(match if_present(source::stat(path, Links::Keep)).doing("examine", || path)? {
        None if !path.parent().is_some_and(Path::exists) => Fate::Away,
        Some(stat) if mark == stat.into() => match lease::open_at_all(path) {
            Use::Open => Fate::InUse,
            Use::Free | Use::Unknown => std::fs::remove_file(path).doing("remove", || path).map(|()| Fate::Removed)?,
        },
        _ => Fate::NotOurs,
    })
}
