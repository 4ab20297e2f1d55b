use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use eoj_disk::source::{SourcePath, absolute};
use eoj_disk::{Disk, Filter, Kind, Links};
use eoj_protocol::types::{Printable, RelativePath};

use super::item::STATE_IS_NOT_SENT;
use super::version::unreadable;
use crate::Error;
use crate::report::Reporter;

/// What lands at the top of the destination folder. No two have the same name.
pub struct Roots(pub(super) Vec<Root>);

pub(super) struct Root {
    pub at: SourcePath,
    pub links: Links,
    pub is_named: bool,
}

impl Roots {
    /// Reports each source that cannot be read. One in `removed` may be gone, since it has been delivered.
    pub fn new(
        disk: &Arc<dyn Disk>,
        sources: &[PathBuf],
        removed: &HashSet<PathBuf>,
        filter: &Filter,
        reporter: &Reporter,
    ) -> Result<Self, Error> {
        let (mut roots, mut parent) = (Vec::new(), None);
        for path in sources {
            let found = match disk.stat(path, Links::Follow) {
                Ok(stat) if stat.kind == Kind::Folder && means_contents(path) => contents(disk, path),
                Ok(_) => named(disk, path, &mut parent).map(|root| vec![root]),
                Err(_) if removed.contains(&absolute(path)) => continue,
                Err(_) if disk.is_kind(path, Links::Keep, Kind::Link) => {
                    Err("it is a link that leads to nothing".into())
                }
                Err(why) => Err(unreadable(&why)),
            };
            match found {
                Ok(found) => roots.extend(found),
                Err(why) => reporter.fail(path, why),
            }
        }
        if sources.len() > 1 {
            roots = without_repeats(filter, roots)?;
        }
        Ok(Self(roots))
    }
}

fn contents(disk: &Arc<dyn Disk>, path: &Path) -> Result<Vec<Root>, String> {
    let top = SourcePath::pin(disk, path).map_err(|why| unreadable(&why))?;
    let folder = top.enter().map_err(|why| unreadable(&why))?;
    if folder.is_state() {
        return Err(STATE_IS_NOT_SENT.into());
    }
    let names = folder.list().map_err(|why| unreadable(&why))?;
    Ok(names.iter().map(|name| Root { at: top.child(name), links: Links::Keep, is_named: false }).collect())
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
