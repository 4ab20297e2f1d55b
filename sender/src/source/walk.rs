use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use eoj_protocol::limits::STAGING_FOLDER;
use eoj_protocol::types::RelativePath;
use eoj_store::fs::Kind;
use eoj_store::source::{self, Links};

use super::{Item, Roots, Source, unreadable};
use crate::route::Route;

/// A folder whose names are being gone through.
struct Level {
    folder: Item,
    names: std::vec::IntoIter<OsString>,
    is_included: bool,
    has_content: bool,
}

/// Gives `take` each item, by name, until it returns `false`. Reports what cannot be sent.
///
/// A folder comes after what is in it, so that it gets its time and mode last.
pub fn walk(route: &Route, roots: Roots, mut take: impl FnMut(Item) -> bool) {
    let mut roots = roots.0.into_iter();
    let mut levels: Vec<Level> = Vec::new();
    loop {
        let next = match levels.last_mut() {
            None => roots.next().map(|root| (root.path, root.is_named)),
            Some(level) => level.names.next().map(|name| (level.folder.source.path.join(name), false)),
        };
        let item = match next {
            Some((path, is_named)) => visit(route, &mut levels, path.clone(), is_named).unwrap_or_else(|why| {
                route.fail(&path, why);
                None
            }),
            None => match levels.pop() {
                Some(level) => (level.is_included || level.has_content).then_some(level.folder),
                None => return,
            },
        };
        if let Some(item) = item {
            levels.last_mut().into_iter().for_each(|level| level.has_content = true);
            if !take(item) {
                return;
            }
        }
    }
}

/// Returns the item at `path`, or enters it if it is a folder.
fn visit(route: &Route, levels: &mut Vec<Level>, path: PathBuf, is_named: bool) -> Result<Option<Item>, String> {
    let own_name = path.file_name().unwrap_or_default();
    let stat = source::stat(&path, if is_named { Links::Follow } else { Links::Keep });
    let is_folder = stat.as_ref().is_ok_and(|stat| stat.kind == Kind::Folder);
    // A receiver's work in progress is no part of a tree that is being passed on.
    if is_folder && !is_named && own_name == STAGING_FOLDER {
        return Ok(None);
    }
    let name = levels
        .last()
        .map_or(&RelativePath::default(), |level| &level.folder.entry.path)
        .join_bytes(own_name.as_bytes());
    let name = name.map_err(|why| why.0)?;
    let is_included = levels.last().is_some_and(|level| level.is_included) || route.filter.includes(&name, is_folder);
    if route.filter.excludes(&name, is_folder) || !(is_included || is_folder) {
        return Ok(None);
    }
    let stat = stat.map_err(|why| unreadable(&why))?;
    let item = Item::new(route, Source::new(path, is_named, stat), name, stat)?;
    if !is_folder {
        return Ok(Some(item));
    }
    let names = list(&item.source.path).map_err(|why| unreadable(&why))?.into_iter();
    levels.push(Level { folder: item, names, is_included, has_content: false });
    Ok(None)
}

/// Read whole and closed, so that a deep tree holds no files open.
pub(super) fn list(folder: &Path) -> io::Result<Vec<OsString>> {
    let mut names = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.sort_unstable();
    Ok(names)
}
