use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use eoj_disk::source::{SourcePath, absolute};
use eoj_disk::{Disk, Filter, Kind, Links};
use eoj_protocol::types::{Printable, RelativePath};

use super::item::STATE_IS_NOT_SENT;
use super::names::Names;
use super::version::unreadable;
use crate::Error;
use crate::report::Reporter;

/// What lands at the top of the destination folder. No two have the same name.
pub struct Roots {
    roots: std::vec::IntoIter<Root>,
    /// For a folder that stands for its contents. If it is the only source, its names need not all be in memory.
    contents: Option<Names>,
}

pub(super) struct Root {
    pub at: SourcePath,
    pub links: Links,
    pub is_named: bool,
}

impl Root {
    pub fn found(at: SourcePath) -> Self {
        Self { at, links: Links::Keep, is_named: false }
    }
}

impl Roots {
    /// Reports each source that cannot be read. One in `removed` may be gone, since it has been delivered.
    pub fn new(
        disk: &Arc<dyn Disk>,
        sources: &[PathBuf],
        removed: &HashSet<PathBuf>,
        rules: WalkRules,
    ) -> Result<Self, Error> {
        let (mut roots, mut parent, mut only) = (Vec::new(), None, None);
        for path in sources {
            let found = match disk.stat(path, Links::Follow) {
                Ok(stat) if stat.kind == Kind::Folder && means_contents(path) => {
                    contents(disk, path, rules.memory_for_names).map(|mut names| {
                        if sources.len() == 1 {
                            only = Some(names);
                        } else {
                            roots.extend(std::iter::from_fn(|| rules.next_of(&mut names)));
                        }
                    })
                }
                Ok(_) => named(disk, path, &mut parent).map(|root| roots.push(root)),
                Err(_) if removed.contains(&absolute(path)) => continue,
                Err(_) if disk.is_kind(path, Links::Keep, Kind::Link) => {
                    Err("it is a link that leads to nothing".into())
                }
                Err(why) => Err(unreadable(&why)),
            };
            if let Err(why) = found {
                rules.reporter.fail(path, why);
            }
        }
        if sources.len() > 1 {
            roots = without_repeats(rules.filter, roots)?;
        }
        Ok(Self { roots: roots.into_iter(), contents: only })
    }

    pub(super) fn next(&mut self, rules: WalkRules) -> Option<Root> {
        match &mut self.contents {
            Some(names) => rules.next_of(names),
            None => self.roots.next(),
        }
    }
}

/// What a walk takes, and where it reports what it cannot.
#[derive(Clone, Copy)]
pub struct WalkRules<'a> {
    pub filter: &'a Filter,
    pub reporter: &'a Reporter,
    /// For those of one folder.
    pub memory_for_names: usize,
}

impl WalkRules<'_> {
    pub(super) fn next_of(self, names: &mut Names) -> Option<Root> {
        let next = names.next_path().inspect_err(|why| self.reporter.fail(names.folder().path(), unreadable(why)));
        next.ok().flatten().map(Root::found)
    }
}

fn contents(disk: &Arc<dyn Disk>, path: &Path, most_bytes: usize) -> Result<Names, String> {
    let top = SourcePath::pin(disk, path).map_err(|why| unreadable(&why))?;
    let folder = top.enter().map_err(|why| unreadable(&why))?;
    if folder.is_state() {
        return Err(STATE_IS_NOT_SENT.into());
    }
    Names::new(top, &folder, most_bytes).map_err(|why| unreadable(&why))
}

/// `parent` is the folder of the source before it, which a glob gives many times.
fn named(disk: &Arc<dyn Disk>, path: &Path, parent: &mut Option<SourcePath>) -> Result<Root, String> {
    if SourcePath::named(disk, path).is_in_state_folder() {
        return Err(STATE_IS_NOT_SENT.into());
    }
    let wanted = path.parent().unwrap_or(path);
    let folder = match parent.take().filter(|parent| parent.path().as_os_str() == wanted.as_os_str()) {
        Some(folder) => folder,
        None => SourcePath::pin(disk, wanted).map_err(|why| unreadable(&why))?,
    };
    let at = parent.insert(folder).child(path.file_name().unwrap_or_default());
    // A link that takes its place later is not one that the user named.
    let links = if disk.is_kind(path, Links::Keep, Kind::Link) { Links::Follow } else { Links::Keep };
    Ok(Root { at, links, is_named: true })
}

/// `photos/`, `.` and `..` have no name of their own to arrive under.
pub fn means_contents(path: &Path) -> bool {
    matches!(path.as_os_str().as_encoded_bytes().rsplit(|&b| b == b'/').next(), Some(b"" | b"." | b".."))
}

fn without_repeats(filter: &Filter, roots: Vec<Root>) -> Result<Vec<Root>, Error> {
    let mut seen: HashMap<OsString, usize> = HashMap::new();
    let mut unique: Vec<Root> = Vec::new();
    for root in roots {
        let name = root.at.name();
        // A name that will not be sent clashes with nothing.
        let is_left_out = |name: RelativePath| {
            let is_folder = root.at.disk().is_kind(root.at.path(), Links::Follow, Kind::Folder);
            filter.excludes(&name, is_folder) || !(is_folder || filter.includes(&name, false))
        };
        match seen.get(name).map(|&first| &unique[first]) {
            Some(first) if absolute(first.at.path()) == absolute(root.at.path()) => {}
            Some(_) if RelativePath::new(name.as_encoded_bytes()).map_or(true, is_left_out) => unique.push(root),
            Some(first) => {
                let (first, second, name) = (
                    Printable::path(first.at.path()),
                    Printable::path(root.at.path()),
                    Printable(name.as_encoded_bytes()),
                );
                return Err(Error::config(format!(
                    "{first} and {second} would both arrive as {name}; send them to different folders"
                )));
            }
            None => {
                seen.insert(name.into(), unique.len());
                unique.push(root);
            }
        }
    }
    Ok(unique)
}
