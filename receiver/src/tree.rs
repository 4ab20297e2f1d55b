use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use eoj_disk::{Attributes, Context, Error, Folder, Folding, Kind, SETGID, Stat, if_present, system};
use eoj_protocol::types::{RelativePath, native_name};
use parking_lot::Mutex;

/// Opens folders under one folder, a name at a time and never through a link.
///
/// It remembers the last one, or that it was missing, since a job's entries come folder by folder.
#[derive(Clone)]
pub struct Tree {
    start: Arc<Start>,
    last: Option<(RelativePath, Option<Arc<dyn Folder>>)>,
    /// The mode to make a folder with, by its full path.
    modes: HashMap<PathBuf, u16>,
    /// What [`look_ahead`](Self::look_ahead) has found to be missing.
    absent: HashSet<RelativePath>,
}

struct Start {
    top: Arc<dyn Folder>,
    top_path: PathBuf,
    /// Names between the top and where paths start from.
    base: Vec<Vec<u8>>,
}

/// For jobs that are dealt with in one go. Those that have shared a look at their destination find each folder once.
#[derive(Default)]
pub struct LastTree(Option<Tree>);

impl LastTree {
    /// Gives a job's own tree, unless the last one is a clone of the same.
    pub fn or(&mut self, own: &Tree) -> &mut Tree {
        self.0.take_if(|last| !Arc::ptr_eq(&last.start, &own.start));
        self.0.get_or_insert_with(|| own.clone())
    }
}

/// What is at a path, and the folder that it is in.
pub type Found = (Arc<dyn Folder>, Stat);

impl Tree {
    pub fn new<'a>(top: Arc<dyn Folder>, top_path: &Path, base: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let start = Start { top, top_path: top_path.into(), base: base.into_iter().map(Vec::from).collect() };
        Self { start: start.into(), last: None, modes: HashMap::new(), absent: HashSet::new() }
    }

    /// The same tree with a start that is up to `most` folders higher, and the names from there to this one's.
    pub fn raised(&self, most: usize) -> (Self, &[Vec<u8>]) {
        let (above, between) = self.start.base.split_at(self.start.base.len().saturating_sub(most));
        (Self::new(self.start.top.clone(), &self.start.top_path, above.iter().map(Vec::as_slice)), between)
    }

    /// To show or compare, and never to open, since that would follow links.
    pub fn full_path(&self, path: &RelativePath) -> PathBuf {
        let length: usize = self.names(path).map(|name| 1 + name.len()).sum();
        let mut full = PathBuf::with_capacity(self.start.top_path.as_os_str().len() + length);
        full.push(&self.start.top_path);
        full.extend(self.names(path).map(as_path));
        full
    }

    /// `None` if it does not exist.
    pub fn open(&mut self, path: &RelativePath) -> Result<Option<Arc<dyn Folder>>, Error> {
        self.descend(path, None)
    }

    /// Makes any folder on the way that is missing. The new names are not flushed.
    pub fn create(&mut self, path: &RelativePath, attributes: Attributes) -> Result<Arc<dyn Folder>, Error> {
        let created = self.descend(path, Some(attributes))?;
        created.ok_or(ErrorKind::NotFound.into()).context("create", || self.full_path(path))
    }

    /// If this folder has to be made, it is no more open from the start than it will be in the end.
    pub fn expect_folder(&mut self, path: &RelativePath, mode: u16) {
        self.modes.insert(self.full_path(path), mode | 0o700);
    }

    /// The folder at `path`, or else the last one on the way there that exists, with its full path.
    pub fn nearest(&self, path: &RelativePath) -> Result<(Arc<dyn Folder>, PathBuf), Error> {
        let mut nearest = (self.start.top.clone(), self.start.top_path.clone());
        self.visit(path, |folder, full| {
            nearest = (folder.clone(), full.into());
            Ok(())
        })?;
        Ok(nearest)
    }

    /// Whether a full path lies below where paths start from, so that a sender may have chosen its mode.
    pub fn is_below_start(&self, full: &Path) -> bool {
        full.components().count() > self.start.top_path.components().count() + self.start.base.len()
    }

    /// For paths that are about to be [found](Self::find) one by one. In a bucket, each of those would be a request.
    pub fn look_ahead(&mut self, paths: impl Iterator<Item = RelativePath>) -> Result<(), Error> {
        if self.start.top.uploads().is_none() {
            return Ok(());
        }
        let mut by_folder = HashMap::<_, Vec<_>>::new();
        for path in paths.filter(|path| !path.is_empty()) {
            by_folder.entry(path.parent()).or_default().push(path);
        }
        for (parent, paths) in by_folder.iter().filter(|(_, paths)| paths.len() > 1) {
            let Some(folder) = self.open(parent)? else { continue };
            let Some(bucket) = folder.uploads() else { continue };
            let absent = bucket.absent_among(paths.iter().map(RelativePath::name).collect());
            let absent = absent.context("list", || self.full_path(parent))?;
            self.absent.extend(paths.iter().filter(|path| absent.contains(path.name())).cloned());
        }
        Ok(())
    }

    pub fn find(&mut self, path: &RelativePath) -> Result<Option<Found>, Error> {
        if self.absent.contains(path) {
            return Ok(None);
        }
        let Some(folder) = self.open(&path.parent())? else { return Ok(None) };
        let stat = if_present(folder.stat(name_of(path))).context("examine", || self.full_path(path))?;
        Ok(stat.map(|stat| (folder, stat)))
    }

    /// For when what it remembers may have changed.
    pub fn forget(&mut self) {
        self.last = None;
        self.absent.clear();
    }

    /// Each folder that exists on the way to `path`, from the top itself down, with its full path.
    pub fn visit(
        &self,
        path: &RelativePath,
        mut visit: impl FnMut(&Arc<dyn Folder>, &Path) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (mut folder, mut full) = (self.start.top.clone(), self.start.top_path.clone());
        visit(&folder, &full)?;
        for name in self.names(path) {
            full.push(as_path(name));
            let Some(next) = step(&*folder, name, &full)? else { break };
            folder = next;
            visit(&folder, &full)?;
        }
        Ok(())
    }

    fn descend(&mut self, path: &RelativePath, create: Option<Attributes>) -> Result<Option<Arc<dyn Folder>>, Error> {
        match &self.last {
            Some((last, folder)) if last == path && (folder.is_some() || create.is_none()) => Ok(folder.clone()),
            _ => Ok(self.last.insert((path.clone(), self.descend_anew(path, create)?)).1.clone()),
        }
    }

    fn descend_anew(&self, path: &RelativePath, create: Option<Attributes>) -> Result<Option<Arc<dyn Folder>>, Error> {
        let (mut folder, mut full) = (self.start.top.clone(), self.start.top_path.clone());
        for (depth, name) in self.names(path).enumerate() {
            full.push(as_path(name));
            folder = match (step(&*folder, name, &full)?, create) {
                (Some(next), _) => next,
                (None, Some(attributes)) => {
                    let mode = attributes.mode.or(self.modes.get(&full).copied()).unwrap_or(0o777);
                    let make = || make_folder(&*folder, name, mode, attributes);
                    despite_read_only(&*folder, depth > self.start.base.len(), make).context("create", || &full)?
                }
                (None, None) => return Ok(None),
            };
        }
        Ok(Some(folder))
    }

    fn names<'a>(&'a self, path: &'a RelativePath) -> impl Iterator<Item = &'a [u8]> {
        self.start.base.iter().map(Vec::as_slice).chain(path.names())
    }
}

/// The empty path is the folder that paths start from.
pub fn name_of(path: &RelativePath) -> &[u8] {
    if path.is_empty() { b"." } else { path.name() }
}

/// Makes a change to a folder's names that is not to show in its time.
pub fn keeping_time<T>(folder: &dyn Folder, change: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let modified = Some(folder.stat(b".")?.modified);
    let changed = change()?;
    // It may be someone else's. The next sync sees a time that is wrong.
    _ = folder.set_attributes(b".", Attributes { modified, ..Attributes::default() });
    Ok(changed)
}

pub fn as_path(name: &[u8]) -> &Path {
    Path::new(native_name(name))
}

fn step(folder: &dyn Folder, name: &[u8], full: &Path) -> Result<Option<Arc<dyn Folder>>, Error> {
    match if_present(folder.open_folder(name)) {
        Err(error) if error.kind() == ErrorKind::NotADirectory => {
            let why = match folder.stat(name).map_or(Kind::File, |stat| stat.kind) {
                Kind::Link => {
                    "it is a symbolic link, and eoj never writes through one; `eoj sync --delete` would replace it"
                        .into()
                }
                kind => format!(
                    "it is {kind}, where a folder is needed; move it away, or let `eoj sync --delete` replace it"
                ),
            };
            Err(Error::Unusable { path: full.into(), why })
        }
        Ok(Some(_)) if is_other_name(folder, name).context("list", || full)? => {
            let why = "its volume takes that name for another folder's; rename it".into();
            Err(Error::Unusable { path: full.into(), why })
        }
        opened => opened.context("open", || full),
    }
}

/// Whether a name that has led to a folder is a short one for it, or passes for one of eoj's own by a rare letter.
fn is_other_name(folder: &dyn Folder, name: &[u8]) -> io::Result<bool> {
    let passes_for_own = !name.is_ascii() && Folding::ALL.key(name).starts_with(b".eoj-");
    if passes_for_own { folder.is_alias(name) } else { folder.is_short_name(name) }
}

fn make_folder(parent: &dyn Folder, name: &[u8], mode: u16, attributes: Attributes) -> io::Result<Arc<dyn Folder>> {
    let create = || parent.create_folder(name, mode);
    // To undo the umask afterwards would cost the setgid bit.
    let must_be_exact = attributes.mode.is_some() && {
        let parent = parent.stat(b".")?;
        parent.mode & SETGID != 0 && !system::keeps_setgid(parent.group)
    };
    match if must_be_exact { system::without_umask(create) } else { create() } {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => parent.open_folder(name),
        created => {
            let folder = created.and_then(|()| parent.open_folder(name))?;
            set_folder_attributes(&*folder, attributes, true).map(|()| folder)
        }
    }
}

/// Keeps a setgid bit, which is the operator's. Changing the mode clears that unless we are in the folder's group, so
/// a mode that nobody `demanded` is then set only if it takes some right away.
pub fn set_folder_attributes(folder: &dyn Folder, mut attributes: Attributes, demanded: bool) -> io::Result<()> {
    if let Some(mode) = attributes.mode {
        let now = folder.stat(b".")?;
        let mode = mode | (now.mode & SETGID);
        let costs_setgid = mode & SETGID != 0 && !system::keeps_setgid(attributes.group.unwrap_or(now.group));
        let can_do_without = mode == now.mode || (costs_setgid && !demanded && now.mode & !mode == 0);
        attributes.mode = (!can_do_without).then_some(mode);
    }
    folder.set_attributes(b".", attributes)
}

/// A folder that came in a tree keeps its source's mode, which may be read-only, and a later send
/// of that tree must still be able to add to it. Folders that the operator made are left alone.
pub fn despite_read_only<T>(
    folder: &dyn Folder,
    came_in_tree: bool,
    change: impl Fn() -> io::Result<T>,
) -> io::Result<T> {
    let denied = match change() {
        Err(error) if came_in_tree && error.kind() == ErrorKind::PermissionDenied => error,
        result => return result,
    };
    // Or one thread could take another's opened mode for the folder's own.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let set_mode = |mode| folder.set_attributes(b".", Attributes { mode: Some(mode), ..Attributes::default() });
    let mode = folder.stat(b".")?.mode;
    set_mode(mode | 0o200).map_err(|_| denied)?;
    let result = change();
    set_mode(mode).and(result)
}

#[cfg(test)]
mod tests {
    use eoj_disk::{Disk, RealDisk};

    use super::*;

    #[test]
    fn only_clones_of_one_tree_share_what_it_remembers() {
        let temp = tempfile::tempdir().unwrap();
        let new_tree = || Tree::new(RealDisk.open(temp.path()).unwrap(), temp.path(), []);
        let (first, folder, mut last) = (new_tree(), RelativePath::new("folder").unwrap(), LastTree::default());
        assert!(last.or(&first).open(&folder).unwrap().is_none());
        std::fs::create_dir(temp.path().join("folder")).unwrap();
        assert!(last.or(&first.clone()).open(&folder).unwrap().is_none());
        assert!(last.or(&new_tree()).open(&folder).unwrap().is_some());
    }
}
