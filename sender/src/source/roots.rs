use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use eoj_protocol::types::{Printable, RelativePath};
use eoj_store::fs::Kind;
use eoj_store::source::{self, Links};

use super::walk::list;
use super::{absolute, unreadable};
use crate::Error;
use crate::route::Route;

/// What lands at the top of the destination folder. No two have the same name.
pub struct Roots(pub(super) Vec<Root>);

pub(super) struct Root {
    pub path: PathBuf,
    pub is_named: bool,
}

impl Roots {
    /// Reports each source that cannot be read. One in `removed` may be gone, since it has been delivered.
    pub fn new(route: &Route, sources: &[PathBuf], removed: &HashSet<PathBuf>) -> Result<Self, Error> {
        let mut roots = Vec::new();
        for path in sources {
            match source::stat(path, Links::Follow) {
                Ok(stat) if stat.kind == Kind::Folder && means_contents(path) => match list(path) {
                    Ok(names) => {
                        roots.extend(names.into_iter().map(|name| Root { path: path.join(name), is_named: false }))
                    }
                    Err(why) => route.fail(path, unreadable(&why)),
                },
                Ok(_) => roots.push(Root { path: path.clone(), is_named: true }),
                Err(_) if removed.contains(&absolute(path)) => {}
                Err(_) if path.is_symlink() => route.fail(path, "it is a link that leads to nothing"),
                Err(why) => route.fail(path, unreadable(&why)),
            }
        }
        if sources.len() > 1 {
            roots = without_repeats(route, roots)?;
        }
        Ok(Self(roots))
    }
}

/// `photos/`, `.` and `..` have no name of their own to arrive under.
fn means_contents(path: &Path) -> bool {
    matches!(path.as_os_str().as_bytes().rsplit(|&b| b == b'/').next(), Some(b"" | b"." | b".."))
}

fn without_repeats(route: &Route, roots: Vec<Root>) -> Result<Vec<Root>, Error> {
    let mut seen: HashMap<OsString, usize> = HashMap::new();
    let mut unique: Vec<Root> = Vec::new();
    for root in roots {
        let name = root.path.file_name().unwrap_or_default();
        // A name that will not be sent clashes with nothing.
        let is_left_out = |name: RelativePath| {
            let is_folder = root.path.is_dir();
            route.filter.excludes(&name, is_folder) || !(is_folder || route.filter.includes(&name, false))
        };
        match seen.get(name).map(|&first| &unique[first]) {
            Some(first) if absolute(&first.path) == absolute(&root.path) => {}
            Some(_) if RelativePath::new(name.as_bytes()).map_or(true, is_left_out) => unique.push(root),
            Some(first) => {
                let (first, second, name) =
                    (Printable::path(&first.path), Printable::path(&root.path), Printable(name.as_bytes()));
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
