use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use eoj_protocol::types::{Printable, Timestamp};

use super::file::SourceFile;
use super::folder::SourceFolder;
use crate::interface::{Disk, Links, Stat, Use, Users};

/// The way to a source: a folder that a person named, and then names of which none is followed if it is a link.
#[derive(Clone)]
pub struct SourcePath {
    top: Arc<Top>,
    /// It starts with the top's.
    path: PathBuf,
}

struct Top {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    /// For a walk, which must stay in the tree where it began.
    pinned: Option<Pinned>,
}

struct Pinned {
    identity: (u64, Option<Timestamp>),
    /// With no link in it. Some shares number a folder anew, and it is then known by this.
    resolved: Option<PathBuf>,
}

impl SourcePath {
    /// Links are followed up to its last name.
    pub fn named(disk: &Arc<dyn Disk>, path: &Path) -> Self {
        Self::under(disk, path.parent().unwrap_or(path), path)
    }

    /// `path` starts with `top`.
    pub fn under(disk: &Arc<dyn Disk>, top: &Path, path: &Path) -> Self {
        Self { top: Arc::new(Top { disk: disk.clone(), path: top.into(), pinned: None }), path: path.into() }
    }

    /// No link is followed among the last `depth` names of `path`.
    pub fn with_depth(disk: &Arc<dyn Disk>, path: &Path, depth: usize) -> Self {
        Self::under(disk, path.ancestors().take(depth.max(1) + 1).last().unwrap_or(path), path)
    }

    /// How many of its names lie below the folder that was named.
    pub fn depth(&self) -> usize {
        self.path.strip_prefix(&self.top.path).map_or(1, |below| below.iter().count())
    }

    /// The folder that is at `path` now. Its [children](Self::child) cannot be reached once another has its place.
    pub fn pin(disk: &Arc<dyn Disk>, path: &Path) -> io::Result<Self> {
        let stat = SourceFolder::open(&**disk, path)?.own_stat()?;
        let pinned =
            Pinned { identity: (stat.inode, stat.born), resolved: disk.resolve(&Path::new(".").join(path)).ok() };
        Ok(Self {
            top: Arc::new(Top { disk: disk.clone(), path: path.into(), pinned: Some(pinned) }),
            path: path.into(),
        })
    }

    pub fn child(&self, name: &OsStr) -> Self {
        Self { top: self.top.clone(), path: self.path.join(name) }
    }

    /// For a path that is below the folder that was named.
    pub fn above(&self) -> Self {
        Self { top: self.top.clone(), path: self.parent().into() }
    }

    pub fn disk(&self) -> &Arc<dyn Disk> {
        &self.top.disk
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    /// The one that it is in.
    pub fn folder(&self) -> io::Result<SourceFolder> {
        self.descend(self.parent(), SourceFolder::enter)
    }

    /// The same, with any on the way that is missing made. The new names are not flushed.
    pub fn create_folder(&self) -> io::Result<SourceFolder> {
        self.descend(self.parent(), SourceFolder::create_and_enter)
    }

    /// For a path that is itself a folder.
    pub fn enter(&self) -> io::Result<SourceFolder> {
        self.descend(&self.path, SourceFolder::enter)
    }

    pub fn stat(&self) -> io::Result<Stat> {
        self.folder()?.stat(self.name(), Links::Keep)
    }

    pub fn exists(&self) -> io::Result<bool> {
        Ok(if_reachable(self.stat())?.is_some())
    }

    /// See [`SourceFolder::was_renamed`].
    pub fn was_renamed_to(&self, aside: &Self) -> io::Result<bool> {
        if !aside.exists()? {
            return Ok(false);
        }
        match if_reachable(self.folder())? {
            Some(folder) => folder.was_renamed(self.name(), &aside.folder()?, aside.name()),
            None => Ok(true),
        }
    }

    pub fn open(&self, links: Links) -> io::Result<SourceFile> {
        match self.path.file_name() {
            Some(name) => self.folder()?.open_file(name, links),
            None => Err(ErrorKind::IsADirectory.into()),
        }
    }

    /// For a path that a person named, wherever its links lead.
    pub fn is_in_state_folder(&self) -> bool {
        let is_inside = |at: &Self| at.folder().is_ok_and(|folder| folder.is_state());
        is_inside(self) || self.disk().resolve(&self.path).is_ok_and(|path| is_inside(&Self::named(self.disk(), &path)))
    }

    /// Whether any program has it open for writing.
    pub fn writers(&self) -> Use {
        self.folder().map_or(Use::Unknown, |folder| folder.use_of(self.name(), Users::Writers))
    }

    fn parent(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    fn descend(
        &self,
        to: &Path,
        enter: impl Fn(&SourceFolder, &OsStr) -> io::Result<SourceFolder>,
    ) -> io::Result<SourceFolder> {
        let (mut folder, mut reached) = (self.top.open()?, self.top.path.clone());
        for name in to.strip_prefix(&self.top.path).map_err(|_| ErrorKind::NotFound)? {
            reached.push(name);
            folder = match enter(&folder, name) {
                Err(error) if error.kind() == ErrorKind::NotADirectory => return Err(replaced(&reached)),
                entered => entered?,
            };
        }
        Ok(folder)
    }
}

impl Top {
    fn open(&self) -> io::Result<SourceFolder> {
        let folder = SourceFolder::open(&*self.disk, &self.path)?;
        let Some(pinned) = &self.pinned else { return Ok(folder) };
        let stat = folder.own_stat()?;
        if pinned.identity == (stat.inode, stat.born) {
            return Ok(folder);
        }
        let resolved = pinned.resolved.as_ref().ok_or_else(|| replaced(&self.path))?;
        SourcePath::under(&self.disk, resolved.ancestors().last().unwrap_or(resolved), resolved).enter()
    }
}

fn replaced(folder: &Path) -> io::Error {
    io::Error::new(ErrorKind::NotADirectory, format!("{} is no longer the folder that it was", Printable::path(folder)))
}

pub fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}

/// Turns "no such file" into `None`, also where a link or a file has taken the place of a folder on the way.
pub fn if_reachable<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}

/// Keeps the last folder open, since sources come folder by folder.
#[derive(Default)]
pub struct FolderCache(Option<(SourcePath, Arc<SourceFolder>)>);

impl FolderCache {
    pub fn folder_of(&mut self, source: &SourcePath) -> io::Result<Arc<SourceFolder>> {
        if let Some((last, folder)) = &self.0
            && last.top.path.as_os_str() == source.top.path.as_os_str()
            && last.parent().as_os_str() == source.parent().as_os_str()
        {
            return Ok(folder.clone());
        }
        let folder = Arc::new(source.folder()?);
        self.0 = Some((source.clone(), folder.clone()));
        Ok(folder)
    }

    pub fn stat(&mut self, source: &SourcePath) -> io::Result<Stat> {
        self.folder_of(source)?.stat(source.name(), Links::Keep)
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_folder_that_is_swapped_for_a_link_is_followed() {
        for swapped in ["tree/sub", "tree"] {
            let temp = tempfile::tempdir().unwrap();
            let at = |name: &str| temp.path().join(name);
            for top in ["", "outside/"] {
                fs::create_dir_all(at(&format!("{top}tree/sub"))).unwrap();
                fs::write(at(&format!("{top}tree/sub/file")), top).unwrap();
            }
            let file = SourcePath::pin(&crate::RealDisk::shared(), &at("tree"))
                .unwrap()
                .child("sub".as_ref())
                .child("file".as_ref());
            assert_eq!(file.stat().unwrap().size, 0);
            fs::rename(at(swapped), at("moved")).unwrap();
            symlink(at("outside").join(swapped), at(swapped)).unwrap();
            assert!(file.path().exists());
            assert_eq!(file.stat().unwrap_err().kind(), ErrorKind::NotADirectory, "{swapped}");
        }
    }
}
