//! Finds what another host's paths lead to. In a confined export, none of them leads out.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use eoj_agent::network::Export;
use eoj_disk::source::{SourceFolder, SourcePath, if_reachable};
use eoj_disk::{Disk, FarPath, Kind, Links, NamePattern};
use eoj_protocol::types::{Printable, native_name};
use serde_bytes::ByteBuf;

use super::item::STATE_IS_NOT_SENT;
use super::names::{Names, is_own_name};
use super::version::unreadable;

/// For the wildcards before the last name of a path.
const MOST_FOLDERS: usize = 10_000;
const MEMORY_FOR_NAMES: usize = 1 << 20;

pub struct Exported {
    disk: Arc<dyn Disk>,
    export: Export,
    paths: Vec<ByteBuf>,
}

/// A folder, and which of its names were asked for.
pub struct Start {
    pub folder: SourcePath,
    /// `None` for all.
    pub pattern: Option<NamePattern>,
    /// Whether that is one name, to be taken as it stands.
    pub is_literal: bool,
}

impl Exported {
    pub fn new(disk: Arc<dyn Disk>, export: Export, paths: Vec<ByteBuf>) -> Self {
        Self { disk, export, paths }
    }

    pub fn follows_links(&self) -> bool {
        !self.export.is_confined
    }

    /// The folder that paths start from.
    pub fn root(&self) -> PathBuf {
        self.export.top.iter().chain(self.export.base.as_path()).collect()
    }

    /// Each path, with where it leads or why it leads nowhere.
    pub fn resolve(&self) -> impl Iterator<Item = (PathBuf, Result<Vec<Start>, String>)> {
        self.paths.iter().map(|path| (self.root().join(native_name(path)), self.starts(path)))
    }

    /// For a name that was asked for and is there: fails if it is not to be seen.
    pub fn check_name(&self, folder: &SourceFolder, name: &OsStr) -> Result<(), String> {
        // Some volumes give a folder a second, short name, or take any case for its own.
        if is_own_name(name) || (self.export.is_confined && folder.is_alias(name).map_err(|why| unreadable(&why))?) {
            return Err(unreadable(&io::ErrorKind::NotFound.into()));
        }
        Ok(())
    }

    /// Opens a folder that is on the way, or has been asked for.
    pub fn open(&self, at: &SourcePath) -> Result<SourceFolder, String> {
        match at.enter().map_err(|why| unreadable(&why))? {
            folder if folder.is_state() => Err(STATE_IS_NOT_SENT.into()),
            folder => Ok(folder),
        }
    }

    /// The way to the folder `name` in `at`, which is open.
    pub fn step(&self, at: &SourcePath, opened: &SourceFolder, name: &OsStr) -> Result<SourcePath, String> {
        let links = if self.follows_links() { Links::Follow } else { Links::Keep };
        let stat = opened.stat(name, links).map_err(|why| unreadable(&why))?;
        self.check_name(opened, name)?;
        let shown = Printable(name.as_encoded_bytes());
        match stat.kind {
            Kind::Folder if self.follows_links() => self.pin(&at.path().join(name)),
            Kind::Folder => Ok(at.child(name)),
            Kind::Link => Err(format!("{shown} is a symbolic link, and an export is never read through one")),
            kind => Err(format!("{shown} is {kind}, and no folder")),
        }
    }

    fn starts(&self, path: &[u8]) -> Result<Vec<Start>, String> {
        let FarPath { is_absolute, folders: way, last } = FarPath::parse(path).map_err(|why| why.0)?;
        if self.export.is_confined && (is_absolute || way.iter().any(|name| name.as_name() == "..")) {
            return Err("a path in an export cannot start with '/', or have '..' in it".into());
        }
        let mut top = self.pin(if is_absolute { Path::new("/") } else { &self.export.top })?;
        for name in self.export.base.names() {
            top = self.step(&top, &self.open(&top)?, native_name(name))?;
        }
        let mut folders = vec![top];
        for pattern in &way {
            folders = self.descend(&folders, pattern)?;
        }
        let start = |folder: SourcePath| {
            let opened = self.open(&folder)?;
            let is_literal = last.as_ref().is_some_and(|last| is_literal(&opened, last));
            Ok::<_, String>(Start { folder, pattern: last.clone(), is_literal })
        };
        let (mut starts, is_one_of_many) = (Vec::new(), way.iter().any(NamePattern::has_wildcards));
        for folder in folders {
            match start(folder) {
                // As in a shell, a folder that a wildcard has found need not have the name.
                Ok(start) if is_one_of_many => starts.push(Start { is_literal: false, ..start }),
                Err(_) if is_one_of_many => {}
                start => starts.push(start?),
            }
        }
        Ok(starts)
    }

    fn descend(&self, folders: &[SourcePath], pattern: &NamePattern) -> Result<Vec<SourcePath>, String> {
        let mut below = Vec::new();
        for at in folders {
            match self.matching_folders(at, pattern, &mut below) {
                Err(why) if folders.len() == 1 => return Err(why),
                _ if below.len() > MOST_FOLDERS => {
                    return Err(format!("its wildcards stand for over {MOST_FOLDERS} folders"));
                }
                _ => {}
            }
        }
        Ok(below)
    }

    fn matching_folders(
        &self,
        at: &SourcePath,
        pattern: &NamePattern,
        found: &mut Vec<SourcePath>,
    ) -> Result<(), String> {
        let opened = self.open(at)?;
        if is_literal(&opened, pattern) {
            found.push(self.step(at, &opened, pattern.as_name())?);
            return Ok(());
        }
        let mut names =
            Names::new(at.clone(), &opened, Some(pattern.clone()), MEMORY_FOR_NAMES).map_err(|why| unreadable(&why))?;
        while found.len() <= MOST_FOLDERS
            && let Some(path) = names.next_path().map_err(|why| unreadable(&why))?
        {
            found.extend(self.step(at, &opened, path.name()).ok());
        }
        Ok(())
    }

    fn pin(&self, path: &Path) -> Result<SourcePath, String> {
        SourcePath::pin(&self.disk, path).map_err(|why| unreadable(&why))
    }
}

/// A file may well have a `[` in its name.
fn is_literal(folder: &SourceFolder, pattern: &NamePattern) -> bool {
    !pattern.has_wildcards()
        || if_reachable(folder.stat(pattern.as_name(), Links::Keep)).is_ok_and(|found| found.is_some())
}
