use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use eoj_disk::source::{SourcePath, absolute};
use eoj_disk::{Disk, Filter, Kind, Links, NamePattern, means_contents};
use eoj_protocol::types::{Printable, RelativePath};

use super::exported::{Exported, Start};
use super::item::STATE_IS_NOT_SENT;
use super::mailbox::without_claim;
use super::names::Names;
use super::rules::WalkRules;
use super::version::unreadable;
use crate::Error;

/// What one takes in memory, with its place in the search for repeats.
const ROOT_BYTES: usize = 256;

/// What lands at the top of the destination folder. No two have the same name.
pub struct Roots {
    roots: std::vec::IntoIter<Root>,
    /// For a folder that stands for its contents. If it is the only source, its names need not all be in memory.
    contents: Option<Found>,
}

/// Roots that are taken from a folder's names.
struct Found {
    names: Names,
    naming: Naming,
}

#[derive(Clone, Copy)]
enum Naming {
    InTree,
    Named,
    /// And so followed, if it is a link.
    NamedByOwnUser,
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
        if sources.len() > 1 && sources.iter().any(|path| means_contents(path)) {
            check_mirrors_nothing(rules)?;
        }
        let (mut roots, mut parent, mut only) = (Vec::new(), None, None);
        for path in sources {
            let found = match disk.stat(path, Links::Follow) {
                Ok(stat) if stat.kind == Kind::Folder && means_contents(path) => {
                    contents(disk, path, rules).map(|mut names| {
                        if sources.len() == 1 {
                            only = Some(Found { names, naming: Naming::InTree });
                        } else {
                            roots.extend(std::iter::from_fn(|| rules.next_of(&mut names)).map(Root::found));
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

    /// The same for what another host has asked for. A path in `removed` may be gone.
    pub fn exported(exported: &Exported, removed: &HashSet<PathBuf>, rules: WalkRules) -> Result<Self, Error> {
        let (mut roots, mut last, mut count) = (Vec::new(), None::<Found>, 0);
        let most_roots = rules.memory_for_names / ROOT_BYTES;
        // The names of a single folder need not all be in memory. Those of several must, to find the repeats.
        let mut collect = |mut found: Option<Found>| {
            roots.extend(std::iter::from_fn(|| found.as_mut()?.next(rules)).take(most_roots + 1 - roots.len()));
            if roots.len() > most_roots {
                return Err(Error::config(format!(
                    "the paths stand for over {most_roots} names; ask for one path at a time"
                )));
            }
            Ok(())
        };
        for (path, starts) in exported.resolve() {
            let mut has_match = removed.iter().any(|removed| without_claim(removed).parent() == path.parent());
            let starts = match starts {
                Ok(starts) => starts,
                Err(why) => {
                    rules.reporter.fail(&path, why);
                    continue;
                }
            };
            for start in starts {
                if start.pattern.is_none() && (start.is_by_wildcard || exported.has_several_paths()) {
                    check_mirrors_nothing(rules)?;
                }
                match names_of(exported, &start, rules) {
                    Ok(names) => {
                        has_match |= start.pattern.is_none() || !names.is_empty();
                        collect(last.replace(Found { names, naming: Naming::of(exported, &start, rules) }))?;
                        count += 1;
                    }
                    Err(_) if removed.iter().any(|removed| without_claim(removed) == path) => {}
                    Err(why) => {
                        has_match = true;
                        rules.reporter.fail(&path, why);
                    }
                }
            }
            if !has_match {
                rules.reporter.fail(&path, "nothing matches it");
            }
        }
        if count > 1 {
            collect(last.take())?;
            roots = without_repeats(rules.filter, roots)?;
        }
        Ok(Self { roots: roots.into_iter(), contents: last })
    }

    /// The one folder whose contents these are, if they are that.
    pub(super) fn top(&self) -> Option<SourcePath> {
        let found = self.contents.as_ref().filter(|found| matches!(found.naming, Naming::InTree))?;
        Some(found.names.folder().clone())
    }

    pub(super) fn next(&mut self, rules: WalkRules) -> Option<Root> {
        match &mut self.contents {
            Some(found) => found.next(rules),
            None => self.roots.next(),
        }
    }
}

impl Found {
    fn next(&mut self, rules: WalkRules) -> Option<Root> {
        loop {
            let at = rules.next_of(&mut self.names)?;
            let root = match self.naming {
                Naming::InTree => Ok(Root::found(at.clone())),
                Naming::Named => Ok(Root { at: at.clone(), links: Links::Keep, is_named: true }),
                Naming::NamedByOwnUser => named(at.disk(), at.path(), &mut Some(at.above())),
            };
            match root {
                Ok(root) => return Some(root),
                Err(why) => rules.reporter.fail(at.path(), why),
            }
        }
    }
}

impl Naming {
    fn of(exported: &Exported, start: &Start, rules: WalkRules) -> Self {
        match (&start.pattern, rules.mailbox) {
            (None, _) => Self::InTree,
            // The files that happen to be in a mailbox together are not to be renamed together.
            (Some(_), Some(_)) if !start.is_literal => Self::InTree,
            (Some(_), None) if exported.follows_links() => Self::NamedByOwnUser,
            (Some(_), _) => Self::Named,
        }
    }
}

/// For the contents of one folder among others. If any of those went missing, all that came from it would be deleted.
fn check_mirrors_nothing(rules: WalkRules) -> Result<(), Error> {
    let remedy = if rules.tree.is_check { "add --one-way" } else { "leave out --delete" };
    let why = format!(
        "only one source written DIR/, with no wildcard, can say what DEST should not have; name the folders with no last '/', or {remedy}"
    );
    if rules.tree.delete.is_some() { Err(Error::config(why)) } else { Ok(()) }
}

fn contents(disk: &Arc<dyn Disk>, path: &Path, rules: WalkRules) -> Result<Names, String> {
    let top = SourcePath::pin(disk, path).map_err(|why| unreadable(&why))?;
    let folder = top.enter().map_err(|why| unreadable(&why))?;
    if folder.is_state() {
        return Err(STATE_IS_NOT_SENT.into());
    }
    rules.names_in(top, &folder, &RelativePath::default(), None).map_err(|why| unreadable(&why))
}

/// What a start of an export has. A name that was asked for as it stands must be there.
fn names_of(exported: &Exported, start: &Start, rules: WalkRules) -> Result<Names, String> {
    let (Start { folder, pattern, is_literal, .. }, opened) = (start, exported.open(&start.folder)?);
    let Some(name) = pattern.as_ref().filter(|_| *is_literal).map(NamePattern::as_name) else {
        return rules
            .names_in(folder.clone(), &opened, &RelativePath::default(), pattern.as_ref())
            .map_err(|why| unreadable(&why));
    };
    let claimed =
        rules.mailbox.map(|mailbox| mailbox.claimed_in(folder, &opened, pattern.as_ref(), rules.memory_for_names));
    let claimed = claimed.transpose().map_err(|why| unreadable(&why))?.flatten().filter(|claimed| !claimed.is_empty());
    match opened.stat(name, Links::Keep) {
        Ok(_) => exported.check_name(&opened, name)?,
        Err(why) => return claimed.ok_or_else(|| unreadable(&why)),
    }
    Ok(Names::given(folder.clone(), vec![name.into()]).after(claimed))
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
            Some(first) if without_claim(&absolute(first.at.path())) == without_claim(&absolute(root.at.path())) => {}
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
