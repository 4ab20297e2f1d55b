//! Tells a sync which of its entries are here already, by their kind, size, time and mode. It reads a file only if it is
//! given a hash.

use std::sync::Arc;
use std::time::Duration;

use eoj_disk::source::SourceFolder;
use eoj_disk::{Accounts, Context, Error, ExactAttributes, Folder, Folding, Kind, Links, Stat, Subject, Support};
use eoj_protocol::types::{Hash, RelativePath, Timestamp, native_name};
use eoj_protocol::wire::{Compare, Entry, EntryKind, Question, Shape, Verdict, Verdicts};

use super::probe::{DestinationProbe, Site};
use super::reach::Reach;
use crate::policy::JobPolicy;
use crate::spelling::Spellings;
use crate::staging::Staging;
use crate::tree::{Tree, name_of};

pub struct Comparer<'a> {
    policy: &'a JobPolicy,
    compare: &'a Compare,
    is_posix: bool,
    probe: DestinationProbe,
    tree: Tree,
    spellings: Spellings,
    reach: Reach<'a>,
    is_wanted: &'a dyn Fn() -> bool,
    accounts: Accounts,
    drops_owners: bool,
}

impl<'a> Comparer<'a> {
    pub fn new(
        policy: &'a JobPolicy,
        compare: &'a Compare,
        staging: &Staging,
        probe: DestinationProbe,
        reach: Reach<'a>,
        is_wanted: &'a dyn Fn() -> bool,
    ) -> Self {
        let (tree, spellings) = (staging.tree.clone(), Spellings::new(&staging.tree, &policy.destination.rest));
        let is_posix = staging.info.is_posix;
        Self {
            policy,
            compare,
            is_posix,
            probe,
            tree,
            spellings,
            reach,
            is_wanted,
            accounts: Accounts::default(),
            drops_owners: false,
        }
    }

    pub fn answer(mut self, questions: &[Question]) -> Verdicts {
        let verdicts = questions.iter().map(|(entry, hash)| self.verdict(entry, *hash)).collect();
        Verdicts { verdicts, drops_owners: self.drops_owners }
    }

    /// Whatever goes wrong is left for the entry's job to meet, and to report.
    fn verdict(&mut self, entry: &Entry, hash: Option<Hash>) -> Verdict {
        let is_closed = self.reach.is_closed_at(&entry.path, entry.kind == EntryKind::Folder).unwrap_or(true);
        if is_closed || !self.policy.may_compare(&self.compare.folder, entry) {
            return Verdict::Different;
        }
        match self.look(entry, hash) {
            Ok(verdict) => verdict,
            // A file or a link is on the way.
            Err(Error::Unusable { .. }) => Verdict::Blocked,
            Err(_) => Verdict::Different,
        }
    }

    fn look(&mut self, entry: &Entry, hash: Option<Hash>) -> Result<Verdict, Error> {
        let (path, site) = (&entry.path, self.probe.site(&entry.path.parent())?);
        let exact = self.accounts.translate(entry);
        self.drops_owners |= exact.as_ref().is_some_and(ExactAttributes::drops_owners);
        if site.is_state_folder {
            return Ok(Verdict::Different);
        }
        if path.is_empty() && !self.policy.may_change_top() {
            return Ok(Verdict::Same);
        }
        let Some((folder, old)) = self.tree.find(path)? else {
            return Ok(if self.has_alias_on_way(&site, path)? { Verdict::Blocked } else { Verdict::Absent });
        };
        let shape = if entry.kind == EntryKind::Folder { Shape::Folder } else { Shape::FileOrLink };
        if shape != old.kind.into() || site.is_alias(&mut self.spellings, path)? {
            return Ok(Verdict::Blocked);
        }
        let has_attributes = match exact {
            _ if self.compare.is_content_only => true,
            Some(exact) => {
                let are_on = exact.are_on(Subject::Named(&*folder, name_of(path)), &old);
                are_on.context("examine", || self.tree.full_path(path))? && has_time(entry, &old, self.is_posix)
            }
            None => self.has_plain_attributes(entry, &site, &old),
        };
        Ok(if has_attributes && self.has_content(entry, hash, folder, &old)? {
            Verdict::Same
        } else {
            Verdict::Different
        })
    }

    fn has_content(
        &mut self,
        entry: &Entry,
        hash: Option<Hash>,
        folder: Arc<dyn Folder>,
        old: &Stat,
    ) -> Result<bool, Error> {
        let (name, full) = (entry.path.name(), || self.tree.full_path(&entry.path));
        Ok(match (&entry.kind, old.kind) {
            (&EntryKind::File { size, .. }, Kind::File) if size == old.size => {
                let read =
                    || SourceFolder::from(folder).open_file(native_name(name), Links::Keep)?.hash_while(self.is_wanted);
                hash.is_none() || hash == Some(read().context("read", full)?)
            }
            (EntryKind::HardLink { to, .. }, Kind::File) => {
                let first = self.reach.find(to)?;
                first.is_some_and(|(_, first)| (first.volume, first.inode) == (old.volume, old.inode))
            }
            (EntryKind::Link(target), Kind::Link) => folder.read_link(name).context("read", full)? == target.as_bytes(),
            (EntryKind::Folder, Kind::Folder) => true,
            _ => false,
        })
    }

    /// A mode or a folder's time that no job could correct is no difference.
    fn has_plain_attributes(&self, entry: &Entry, site: &Site, old: &Stat) -> bool {
        let (capabilities, may_change) = (self.probe.capabilities(), self.policy.rule.policy.allow_overwrite);
        let time_counts = match old.kind {
            Kind::Folder => capabilities.times == Support::Kept && may_change,
            kind => kind == Kind::File,
        };
        let mode = site.mode_for(entry, &self.policy.rule).filter(|_| may_change);
        let kept = match (capabilities.modes, old.kind) {
            (Support::Kept, _) => 0o777,
            (Support::Ignored, Kind::File) => eoj_disk::system::MODE_BITS_ALWAYS_KEPT,
            _ => 0,
        };
        (!time_counts || has_time(entry, old, self.is_posix)) && mode.is_none_or(|mode| mode & kept == old.mode & kept)
    }

    /// A new file would go into that folder, which a deletion would then take for one that the source lacks.
    fn has_alias_on_way(&mut self, site: &Site, path: &RelativePath) -> Result<bool, Error> {
        for folder in path.ancestors().filter(|folder| site.folding != Folding::NONE && !folder.is_empty()) {
            if self.tree.open(&folder)?.is_some() {
                return self.spellings.is_alias(&folder);
            }
        }
        Ok(false)
    }
}

pub fn has_time(entry: &Entry, old: &Stat, is_posix: bool) -> bool {
    is_same_time(entry.modified, old.modified, tick_of(old.modified, old.changed, is_posix))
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
