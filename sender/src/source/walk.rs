use std::ffi::OsString;

use eoj_disk::Kind;
use eoj_disk::source::{FolderCache, Links, SourcePath};
use eoj_protocol::limits::STAGING_FOLDER;
use eoj_protocol::types::{Printable, RelativePath};

use super::roots::Root;
use super::{Item, Roots, STATE_IS_NOT_SENT, Source, unreadable};
use crate::Event;
use crate::route::Route;

/// A folder whose names are being gone through. They are read whole, so that a deep tree holds no files open.
struct Level {
    folder: Item,
    /// The way to what is in it. For a link that was named, that starts where the link led.
    inside: SourcePath,
    names: std::vec::IntoIter<OsString>,
    is_included: bool,
    has_content: bool,
}

struct Walk<'a> {
    route: &'a Route,
    levels: Vec<Level>,
    folders: FolderCache,
}

/// Gives `take` each item, by name, until it returns `false`. Reports what cannot be sent.
///
/// A folder comes after what is in it, so that it gets its time and mode last.
pub fn walk(route: &Route, roots: Roots, mut take: impl FnMut(Item) -> bool) {
    let mut roots = roots.0.into_iter();
    let mut walk = Walk { route, levels: Vec::new(), folders: FolderCache::default() };
    loop {
        let next = match walk.levels.last_mut() {
            None => roots.next(),
            Some(level) => level.names.next().map(|name| Root {
                at: level.inside.child(&name),
                links: Links::Keep,
                is_named: false,
            }),
        };
        let item = match next {
            Some(next) => walk.visit(&next).unwrap_or_else(|why| {
                route.fail(next.at.path(), why);
                None
            }),
            None => match walk.levels.pop() {
                Some(level) => (level.is_included || level.has_content).then_some(level.folder),
                None => return,
            },
        };
        let Some(item) = item else { continue };
        if let Some(level) = walk.levels.last_mut() {
            level.has_content = true;
        }
        if !take(item) {
            return;
        }
    }
}

impl Walk<'_> {
    /// Returns the item there, or enters it if it is a folder.
    fn visit(&mut self, &Root { ref at, links, is_named }: &Root) -> Result<Option<Item>, String> {
        let (route, above) = (self.route, self.levels.last());
        let found = self.folders.folder_of(at).and_then(|folder| Ok((folder.stat(at.name(), links)?, folder)));
        let is_folder = found.as_ref().is_ok_and(|(stat, _)| stat.kind == Kind::Folder);
        // A receiver's work in progress is no part of a tree that is being passed on.
        if is_folder && !is_named && at.name() == STAGING_FOLDER {
            return Ok(None);
        }
        let name = above
            .map_or(&RelativePath::default(), |level| &level.folder.entry.path)
            .join_bytes(at.name().as_encoded_bytes());
        let name = name.map_err(|why| why.0)?;
        let is_included = above.is_some_and(|level| level.is_included) || route.filter.includes(&name, is_folder);
        if route.filter.excludes(&name, is_folder) || !(is_included || is_folder) {
            return Ok(None);
        }
        let (stat, folder) = found.map_err(|why| unreadable(&why))?;
        let mut item = Item::new(route, &folder, Source::new(at.clone(), links, stat), name, stat)?;
        item.entry.is_in_tree = !is_named;
        if !is_folder {
            return Ok(Some(item));
        }

        let entered = match links {
            Links::Keep => folder.enter(at.name()).map(|folder| (folder, at.clone())),
            Links::Follow => SourcePath::pin(at.path()).and_then(|inside| Ok((inside.enter()?, inside))),
        };
        let (folder, inside) = entered.map_err(|why| unreadable(&why))?;
        if folder.is_state() {
            if is_named {
                return Err(STATE_IS_NOT_SENT.into());
            }
            route.report(Event::Warning {
                message: format!("left out {}: {STATE_IS_NOT_SENT}", Printable::path(at.path())),
            });
            return Ok(None);
        }
        let names = folder.list().map_err(|why| unreadable(&why))?.into_iter();
        self.levels.push(Level { folder: item, inside, names, is_included, has_content: false });
        Ok(None)
    }
}
