use std::cmp::Ordering;
use std::ffi::OsString;

use eoj_protocol::types::{RelativePath, native_name};
use eoj_protocol::wire::PathList;

/// The paths of `--files-from`, as a tree that a walk can follow.
pub struct FileList {
    /// Whatever lies under a path comes straight after it.
    sorted: Vec<RelativePath>,
    is_recursive: bool,
}

impl FileList {
    pub fn new(list: &PathList) -> Self {
        let mut sorted = list.paths.clone();
        sorted.sort_unstable_by(by_names);
        sorted.dedup();
        Self { sorted, is_recursive: list.is_recursive }
    }

    /// Whether it is listed, on the way to what is, or in a folder that is wanted whole.
    pub fn covers(&self, path: &RelativePath) -> bool {
        self.spells_out(path) || self.is_wanted_whole(path)
    }

    /// Whether it is listed, or on the way to what is.
    pub fn spells_out(&self, path: &RelativePath) -> bool {
        self.at_or_under(path).next().is_some()
    }

    /// Whether anything under it is listed.
    pub fn leads_through(&self, path: &RelativePath) -> bool {
        self.at_or_under(path).any(|listed| listed != path)
    }

    /// In order. `None` stands for all that the folder has.
    pub fn names_in(&self, folder: &RelativePath) -> Option<Vec<OsString>> {
        if self.is_wanted_whole(folder) {
            return None;
        }
        let depth = folder.names().count();
        let mut names: Vec<_> = self.at_or_under(folder).filter_map(|path| path.names().nth(depth)).collect();
        names.dedup();
        Some(names.into_iter().map(|name| native_name(name).into()).collect())
    }

    fn at_or_under<'a>(&'a self, path: &'a RelativePath) -> impl Iterator<Item = &'a RelativePath> {
        let first = self.sorted.partition_point(|listed| by_names(listed, path).is_lt());
        self.sorted[first..].iter().take_while(|listed| listed.as_path().starts_with(path.as_path()))
    }

    fn is_wanted_whole(&self, path: &RelativePath) -> bool {
        let mut upward = std::iter::successors(Some(path.clone()), |path| (!path.is_empty()).then(|| path.parent()));
        self.is_recursive && upward.any(|above| self.sorted.binary_search_by(|listed| by_names(listed, &above)).is_ok())
    }
}

fn by_names(one: &RelativePath, other: &RelativePath) -> Ordering {
    one.names().cmp(other.names())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> RelativePath {
        RelativePath::new(text).unwrap()
    }

    #[test]
    fn a_walk_follows_only_what_is_listed() {
        let paths = ["a/b/c", "a-z", "a/d", "e", "a/d"].map(path).to_vec();
        let list = FileList::new(&PathList { paths: paths.clone(), is_recursive: false });
        assert_eq!(list.names_in(&path("")).unwrap(), ["a", "a-z", "e"]);
        assert_eq!(list.names_in(&path("a")).unwrap(), ["b", "d"]);
        assert!(list.names_in(&path("e")).unwrap().is_empty());
        assert!(list.covers(&path("a/b")) && !list.covers(&path("e/f")) && !list.covers(&path("a/b/cc")));
        assert!(list.leads_through(&path("a/b")) && !list.leads_through(&path("a/d")));

        let list = FileList::new(&PathList { paths, is_recursive: true });
        assert!(list.names_in(&path("e/f")).is_none() && list.covers(&path("e/f")) && !list.covers(&path("a/x")));
    }
}
