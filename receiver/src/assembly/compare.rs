//! Tells a sync which of its entries are here already, by their kind, size, time and mode. It reads no file.

use std::time::Duration;

use eoj_disk::{Context, Error, Kind, Stat, Support};
use eoj_protocol::types::{RelativePath, Timestamp};
use eoj_protocol::wire::{Entry, EntryKind, Verdict};

use super::probe::{DestinationProbe, Site};
use crate::policy::JobPolicy;
use crate::spelling::Spellings;
use crate::staging::Staging;
use crate::tree::Tree;

pub struct Comparer<'a> {
    policy: &'a JobPolicy,
    /// As the sender named it.
    folder: &'a RelativePath,
    is_posix: bool,
    probe: DestinationProbe<'a>,
    tree: Tree,
    spellings: Spellings,
}

impl<'a> Comparer<'a> {
    pub fn new(
        policy: &'a JobPolicy,
        folder: &'a RelativePath,
        staging: &Staging,
        probe: DestinationProbe<'a>,
    ) -> Self {
        let (tree, spellings) = (staging.tree.clone(), Spellings::new(&staging.tree, &policy.destination.rest));
        Self { policy, folder, is_posix: staging.info.is_posix, probe, tree, spellings }
    }

    /// Whatever goes wrong is left for the entry's job to meet, and to report.
    pub fn verdict(&mut self, entry: &Entry) -> Verdict {
        if !self.policy.may_compare(self.folder, entry) {
            return Verdict::Different;
        }
        self.look(entry).unwrap_or(Verdict::Different)
    }

    fn look(&mut self, entry: &Entry) -> Result<Verdict, Error> {
        let (path, site) = (&entry.path, self.probe.site(&entry.path.parent())?);
        if site.is_state_folder {
            return Ok(Verdict::Different);
        }
        let Some((folder, old)) = self.tree.find(path)? else { return Ok(Verdict::Absent) };
        let is_same = match (&entry.kind, old.kind) {
            (&EntryKind::File { size, .. }, Kind::File) => {
                old.size == size && self.has_time(entry, old) && self.has_mode(entry, &site, old)
            }
            (EntryKind::Link(target), Kind::Link) => {
                folder.read_link(path.name()).context("read", || self.tree.full_path(path))? == target.as_bytes()
            }
            (EntryKind::Folder, Kind::Folder) => {
                let keeps_times = self.probe.capabilities().times == Support::Kept;
                (!keeps_times || !self.may_change() || self.has_time(entry, old)) && self.has_mode(entry, &site, old)
            }
            _ => false,
        };
        Ok(if is_same && !site.is_alias(&mut self.spellings, path)? { Verdict::Same } else { Verdict::Different })
    }

    fn may_change(&self) -> bool {
        self.policy.rule.policy.allow_overwrite
    }

    fn has_time(&self, entry: &Entry, old: Stat) -> bool {
        is_same_time(entry.modified, old.modified, tick_of(old.modified, old.changed, self.is_posix))
    }

    /// A mode that no job could correct is no difference.
    fn has_mode(&self, entry: &Entry, site: &Site, old: Stat) -> bool {
        self.probe.capabilities().modes != Support::Kept
            || !self.may_change()
            || site.mode_for(entry, &self.policy.rule).is_none_or(|mode| mode & 0o777 == old.mode & 0o777)
    }
}

/// The most by which a volume can have rounded a time. A program can set the first to a round one, but not the second.
fn tick_of(modified: Timestamp, changed: Timestamp, is_posix: bool) -> Duration {
    let are_multiples_of = |nanos| modified.nanos().is_multiple_of(nanos) && changed.nanos().is_multiple_of(nanos);
    match is_posix {
        // ext4 with small inodes.
        true if are_multiples_of(1_000_000_000) => Duration::from_secs(1),
        // FAT, exFAT and SMB.
        false if are_multiples_of(1_000_000_000) => Duration::from_secs(2),
        false if are_multiples_of(10_000_000) => Duration::from_millis(10),
        false if are_multiples_of(100) => Duration::from_micros(1),
        _ => Duration::from_nanos(1),
    }
}

fn is_same_time(offered: Timestamp, stored: Timestamp, tick: Duration) -> bool {
    offered.since(stored).max(stored.since(offered)) < tick
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_the_same_only_within_the_tick_of_its_volume() {
        let offered = Timestamp::new(11, 123_456_789);
        for (seconds, nanos, is_posix, is_same) in [
            (11, 123_456_789, true, true),
            (11, 123_456_788, true, false),
            (11, 0, true, true),
            (10, 0, true, false),
            (10, 0, false, true),
            (12, 0, false, true),
            (14, 0, false, false),
            (11, 120_000_000, false, true),
            (11, 110_000_000, false, false),
            (11, 123_456_700, false, true),
            (11, 123_455_700, false, false),
        ] {
            let stored = Timestamp::new(seconds, nanos);
            assert_eq!(is_same_time(offered, stored, tick_of(stored, stored, is_posix)), is_same, "{seconds}.{nanos}");
        }
        for is_posix in [false, true] {
            assert_eq!(tick_of(Timestamp::new(11, 0), offered, is_posix), Duration::from_nanos(1));
        }
    }
}
