//! What a sync may list, copy from, link to or delete: only what its own partner and policy could have put there.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use eoj_disk::names::is_own_name;
use eoj_disk::source::SourceFolder;
use eoj_disk::{Context, Disk, Error, Folder, Kind, Links, Stat, if_present};
use eoj_protocol::types::{Hash, RelativePath};
use eoj_protocol::wire::{Refusal, RefusalCode, VersionTag, encode};

use crate::error::Failure;
use crate::policy::{Asked, JobPolicy, OtherPlaces};
use crate::spelling::Spellings;
use crate::staging::Staging;
use crate::tree::Found;

pub struct Reach<'a> {
    policy: &'a JobPolicy,
    /// As the sender named it.
    folder: &'a RelativePath,
    asked: Option<&'a Asked>,
    staging: &'a Staging,
    /// The other places by device and inode, which no other spelling gets round.
    closed: HashSet<(u64, u64)>,
    /// Whether others' files land in the very folder that the partner's do.
    is_shared: bool,
    spellings: Spellings,
    last: Option<(RelativePath, Way)>,
}

/// What the way to a folder comes to.
#[derive(Clone)]
pub enum Way {
    Open(Arc<dyn Folder>),
    /// It is missing, has another spelling, or is no folder.
    Absent,
    OtherVolume,
    /// It leads through eoj's own folder, or through another's place.
    Closed,
}

impl<'a> Reach<'a> {
    pub fn new(
        disk: &dyn Disk,
        (policy, folder): (&'a JobPolicy, &'a RelativePath),
        asked: Option<&'a Asked>,
        staging: &'a Staging,
        places: &OtherPlaces,
    ) -> Result<Self, Error> {
        let identity_of = |path: &Path| match disk.stat(path, Links::Follow) {
            // What cannot be reached by its own path is not in use.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied
                ) =>
            {
                Ok(None)
            }
            stat => stat.map(|stat| Some(stat.identity())).context("examine", || path),
        };
        let (base, mut closed, mut is_shared) = (policy.destination.base_path(), HashSet::new(), false);
        let own = identity_of(&base)?;
        for path in &places.filled {
            let other = identity_of(path)?;
            is_shared |= *path == base || (other.is_some() && other == own);
            closed.extend(other);
        }
        for path in &places.exported {
            closed.extend(identity_of(path)?);
        }
        let spellings = Spellings::new(&staging.tree, &policy.destination.rest);
        Ok(Self { policy, folder, asked, staging, closed, is_shared, spellings, last: None })
    }

    pub fn check_deletion(&self) -> Result<(), Failure> {
        let why =
            "another partner's or policy's files land in the same folder there, so nothing can be deleted from it";
        if self.is_shared { Err(Failure(Refusal::permanent(RefusalCode::POLICY, why))) } else { Ok(()) }
    }

    /// Whether the path is, or leads through, something of eoj's own or another's place. It need not exist.
    pub fn is_closed_at(&mut self, path: &RelativePath, is_folder: bool) -> Result<bool, Error> {
        let folder = if is_folder { path.clone() } else { path.parent() };
        Ok(is_own_name(path.name()) || matches!(self.way_to(&folder)?, Way::Closed))
    }

    pub fn allows_name(&self, path: &RelativePath, kind: Kind) -> bool {
        let is_folder = kind == Kind::Folder;
        self.policy.may_reveal(self.folder, path, is_folder)
            && self.asked.is_none_or(|asked| asked.covers(path, is_folder))
    }

    /// What is at `path` in `folder`, which is within reach. `None` if it is gone, or is not.
    pub fn examine(&self, folder: &Arc<dyn Folder>, path: &RelativePath) -> Result<Option<Stat>, Error> {
        let stat = if_present(folder.stat(path.name())).context("examine", || self.staging.tree.full_path(path))?;
        let is_closed = |stat: &Stat| {
            stat.kind == Kind::Folder && folder.enter(path.name()).is_ok_and(|inside| self.is_closed(&inside, stat))
        };
        Ok(stat.filter(|stat| {
            self.allows_name(path, stat.kind) && stat.volume == self.staging.volume.id() && !is_closed(stat)
        }))
    }

    /// `None` if nothing has that very name, or it is out of reach.
    pub fn find(&mut self, path: &RelativePath) -> Result<Option<Found>, Error> {
        let (Way::Open(folder), false) = (self.way_to(&path.parent())?, path.is_empty()) else { return Ok(None) };
        match self.examine(&folder, path)? {
            Some(stat) if !self.is_alias(&*folder, path)? => Ok(Some((folder, stat))),
            _ => Ok(None),
        }
    }

    /// It remembers the last one, since entries come folder by folder.
    pub fn way_to(&mut self, path: &RelativePath) -> Result<Way, Error> {
        match &self.last {
            Some((last, way)) if last == path => Ok(way.clone()),
            _ => {
                let way = self.follow(path)?;
                Ok(self.last.insert((path.clone(), way)).1.clone())
            }
        }
    }

    fn follow(&mut self, path: &RelativePath) -> Result<Way, Error> {
        let (tree, base) = (&self.staging.tree, self.policy.destination.base_path());
        let (wanted, mut reached) = (tree.full_path(path), None);
        let mut is_closed =
            self.policy.destination.base.names().chain(self.folder.names()).chain(path.names()).any(is_own_name);
        let visited = tree.visit(path, |folder, full| {
            let stat = folder.stat(b".").context("examine", || full)?;
            is_closed |= full.starts_with(&base) && full != base && self.is_closed(folder, &stat);
            reached = (full == wanted).then(|| (folder.clone(), stat.volume));
            Ok(())
        });
        match (visited, reached) {
            _ if is_closed => Ok(Way::Closed),
            // A file or a link is on the way.
            (Err(Error::Unusable { .. }), _) => Ok(Way::Absent),
            (Ok(()), Some((_, volume))) if volume != self.staging.volume.id() => Ok(Way::OtherVolume),
            (Ok(()), Some((folder, _))) if !self.is_alias(&*folder, path)? => Ok(Way::Open(folder)),
            (visited, _) => visited.map(|()| Way::Absent),
        }
    }

    fn is_closed(&self, folder: &Arc<dyn Folder>, stat: &Stat) -> bool {
        self.closed.contains(&stat.identity()) || SourceFolder::from(folder.clone()).is_state()
    }

    fn is_alias(&mut self, near: &dyn Folder, path: &RelativePath) -> Result<bool, Error> {
        let folds_names = || near.inheritance().map(|inheritance| inheritance.folds_names);
        let may_fold =
            !self.staging.info.is_posix || folds_names().context("examine", || self.staging.tree.full_path(path))?;
        Ok(may_fold && self.spellings.is_alias(path)?)
    }
}

/// A folder's time moves as it is emptied, and a file's time of change as its other names go. So neither is part of it.
pub fn version_tag(staging: &Staging, stat: &Stat) -> VersionTag {
    // Other volumes may number a file anew.
    let identity = staging.info.is_posix.then_some((stat.inode, stat.born));
    let content = (stat.kind != Kind::Folder).then_some((stat.size, stat.modified));
    let hash = Hash::of(&encode(&(stat.kind as u8, identity, content)));
    VersionTag(std::array::from_fn(|index| hash.0[index]))
}
