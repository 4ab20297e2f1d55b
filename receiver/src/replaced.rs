//! `--keep-replaced`: what was replaced or deleted goes on under `.eoj-replaced/DAY/`, with the path that it had.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::time::{Duration, SystemTime};

use eoj_disk::names::free_number;
use eoj_disk::{Attributes, Context, Disk, Error, Existing, Folder, Kind, Stat, if_present, is_unsupported, system};
use eoj_protocol::limits::REPLACED_FOLDER;
use eoj_protocol::types::RelativePath;

use crate::policy::Destination;
use crate::staging::Staging;
use crate::tree::{Tree, despite_read_only, keeping_time};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const DATE_LENGTH: usize = "2000-01-01".len();

pub struct ReplacedFiles<'a> {
    staging: &'a Staging,
    /// Starts at the folder that has `.eoj-replaced` in it.
    tree: Tree,
    /// From there to the job's folder.
    way_in: Vec<Vec<u8>>,
    /// In UTC.
    date: String,
    unsynced: BTreeSet<RelativePath>,
}

impl<'a> ReplacedFiles<'a> {
    /// They are kept at the top of the partner's place or, for a one-off receiver, of its own folder.
    pub fn for_job(staging: &'a Staging, destination: &Destination) -> Self {
        let depth = if staging.command.is_some() { usize::MAX } else { destination.rest.names().count() };
        let (tree, way_in) = staging.tree.raised(depth);
        let mut date = humantime::format_rfc3339_seconds(system::now().into()).to_string();
        date.truncate(DATE_LENGTH);
        Self { staging, tree, way_in: way_in.into(), date, unsynced: BTreeSet::new() }
    }

    /// Gives what is at `path`, in `folder`, a second name. Where it can have only one, it is moved.
    pub fn keep(&mut self, folder: &dyn Folder, path: &RelativePath, stat: &Stat) -> Result<(), Error> {
        self.create_top()?;
        // A later version of the same day goes into `DAY-2`, and so on.
        let mut number = 1;
        if !self.is_free(path, 1, stat)? {
            number = free_number(|number| self.is_free(path, number, stat))?.unwrap_or(u32::MAX);
        }
        let kept = self.path_in(number, path)?;
        // Its own folders may have kept others from it.
        let to = self.tree.create(&kept.parent(), Attributes { mode: Some(0o700), ..Attributes::default() })?;
        self.unsynced.insert(kept.parent());
        let name = path.name();
        let move_it = || keeping_time(folder, || folder.rename(name, &*to, name, Existing::Keep));
        let linked = match folder.hard_link(name, &*to, name) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            Err(error) if is_unsupported(&error) => despite_read_only(folder, !path.parent().is_empty(), move_it),
            linked => linked,
        };
        linked.context("keep the old version of", || self.staging.tree.full_path(path))
    }

    pub fn sync(self) -> Result<(), Error> {
        if self.staging.info.syncs_whole && !self.unsynced.is_empty() {
            return self.staging.sync_volume();
        }
        for path in &self.unsynced {
            self.tree.visit(path, |folder, full| {
                if full.starts_with(&self.staging.home) { folder.sync().context("flush", || full) } else { Ok(()) }
            })?;
        }
        Ok(())
    }

    /// The folder that it is made in may have been given its source's time.
    fn create_top(&mut self) -> Result<(), Error> {
        let Some(place) =
            self.unsynced.is_empty().then(|| self.tree.open(&RelativePath::default())).transpose()?.flatten()
        else {
            return Ok(());
        };
        let name = REPLACED_FOLDER.as_bytes();
        let create = || match if_present(place.stat(name))? {
            Some(_) => Ok(()),
            None => keeping_time(&*place, || place.create_folder(name, 0o700)),
        };
        create().context("keep old versions in", || self.tree.full_path(&RelativePath::default()))
    }

    /// It is also if an earlier try has put that very file there.
    fn is_free(&mut self, path: &RelativePath, number: u32, stat: &Stat) -> Result<bool, Error> {
        match self.tree.find(&self.path_in(number, path)?) {
            // An earlier file has the name of a folder on the way.
            Err(Error::Unusable { .. }) => Ok(false),
            found => Ok(found?.is_none_or(|(_, there)| (there.volume, there.inode) == (stat.volume, stat.inode))),
        }
    }

    fn path_in(&self, number: u32, path: &RelativePath) -> Result<RelativePath, Error> {
        let day = if number == 1 { self.date.clone() } else { format!("{}-{number}", self.date) };
        let top = [REPLACED_FOLDER.as_bytes(), day.as_bytes()];
        let names: Vec<_> = top.into_iter().chain(self.way_in.iter().map(Vec::as_slice)).chain(path.names()).collect();
        RelativePath::new(names.join(&b'/')).map_err(|why| Error::Unusable {
            path: self.staging.tree.full_path(path),
            why: format!("its old version cannot be kept: {why}"),
        })
    }
}

/// Removes the folders of the days that ended more than `keep` ago.
pub fn expire(disk: &dyn Disk, place: &Destination, keep: Duration) -> Result<(), Error> {
    let Some(top) = if_present(disk.open(&place.top)).context("open", || &place.top)? else { return Ok(()) };
    let mut tree = Tree::new(top, &place.top, place.base.names().chain([REPLACED_FOLDER.as_bytes()]));
    let (start, mut days) = (RelativePath::default(), Vec::new());
    let Some(folder) = tree.open(&start)? else { return Ok(()) };
    let has_expired = |name: &[u8]| {
        let date = str::from_utf8(name.get(..DATE_LENGTH)?).ok()?;
        let began = humantime::parse_rfc3339(&format!("{date}T00:00:00Z")).ok()?;
        Some(SystemTime::from(system::now()).duration_since(began).ok()? > keep.saturating_add(DAY))
    };
    let listed = folder.list(&mut |name| days.extend((has_expired(name) == Some(true)).then(|| name.to_vec())));
    listed
        .and_then(|()| days.iter().try_for_each(|day| remove_tree(&*folder, day)))
        .context("remove old versions from", || tree.full_path(&start))
}

/// It follows no link, stays on its volume, and keeps few folders open however deep the tree is.
fn remove_tree(top: &dyn Folder, name: &[u8]) -> io::Result<()> {
    // The names on the way to each folder, and whether what is in it has been dealt with.
    let (mut folders, volume) = (vec![(vec![name.to_vec()], false)], top.stat(b".")?.volume);
    while let Some((way, is_emptied)) = folders.pop() {
        let Some((last, above)) = way.split_last() else { continue };
        let parent = above.iter().try_fold(top.open_folder(b".")?, |folder, name| folder.open_folder(name))?;
        if is_emptied {
            parent.remove_folder(last)?;
            continue;
        }
        let (folder, mut result) = (parent.open_folder(last)?, Ok(()));
        if folder.stat(b".")?.volume != volume {
            return Err(ErrorKind::CrossesDevices.into());
        }
        folders.push((way.clone(), true));
        folder.list_kinds(&mut |name, kind| {
            if kind == Kind::Folder {
                folders.push(([&way[..], &[name.to_vec()]].concat(), false));
            } else if result.is_ok() {
                result = folder.remove(name);
            }
        })?;
        result?;
    }
    Ok(())
}
