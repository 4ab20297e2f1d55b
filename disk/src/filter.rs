use eoj_protocol::types::{Invalid, RelativePath};
use eoj_protocol::wire::Selection;
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use crate::file_list::FileList;

/// Patterns for what is wanted and what is not, matched against a path under the destination folder.
///
/// As in rsync, a pattern matches at any depth unless it starts with `/`, and only folders if it ends with one.
pub struct Filter {
    include: Option<Patterns>,
    exclude: Patterns,
    list: Option<FileList>,
}

struct Patterns {
    folders: GlobSet,
    others: GlobSet,
}

impl Filter {
    pub fn new(include: &[String], exclude: &[String]) -> Result<Self, Invalid> {
        Ok(Self {
            include: (!include.is_empty()).then(|| Patterns::new(include)).transpose()?,
            exclude: Patterns::new(exclude)?,
            list: None,
        })
    }

    pub fn of(selection: &Selection) -> Result<Self, Invalid> {
        Ok(Self {
            list: selection.list.as_ref().map(FileList::new),
            ..Self::new(&selection.include, &selection.exclude)?
        })
    }

    pub fn list(&self) -> Option<&FileList> {
        self.list.as_ref()
    }

    /// Nothing under an excluded folder is looked at.
    pub fn excludes(&self, path: &RelativePath, is_folder: bool) -> bool {
        self.exclude.matches(path, is_folder) || self.list.as_ref().is_some_and(|list| !list.covers(path))
    }

    /// All that is under an included folder is included.
    pub fn includes(&self, path: &RelativePath, is_folder: bool) -> bool {
        self.include.as_ref().is_none_or(|include| include.matches(path, is_folder))
    }

    /// The verdict that a walk down to this file would come to.
    pub fn allows_file(&self, path: &RelativePath) -> bool {
        self.allows(path, false)
    }

    /// Whether it is wanted for itself, and not only for what may be under it.
    pub fn allows(&self, path: &RelativePath, is_folder: bool) -> bool {
        if self.include.is_none() && self.exclude.folders.is_empty() && self.list.is_none() {
            return true;
        }
        let way = way_to(path, is_folder);
        !way.iter().any(|(path, is_folder)| self.excludes(path, *is_folder))
            && way.iter().any(|(path, is_folder)| self.includes(path, *is_folder))
    }

    /// Whether a walk would go into this folder.
    pub fn allows_folder(&self, path: &RelativePath) -> bool {
        path.is_empty() || !way_to(path, true).iter().any(|(path, is_folder)| self.excludes(path, *is_folder))
    }
}

/// The path and each folder above it, with whether that is a folder.
fn way_to(path: &RelativePath, is_folder: bool) -> Vec<(RelativePath, bool)> {
    let above = path.ancestors().take_while(|path| !path.is_empty());
    above.map(|folder| (folder, true)).chain([(path.clone(), is_folder)]).collect()
}

impl Patterns {
    fn new(patterns: &[String]) -> Result<Self, Invalid> {
        let (mut folders, mut others) = (GlobSetBuilder::new(), GlobSetBuilder::new());
        for pattern in patterns {
            let bare = pattern.trim_end_matches('/');
            let whole =
                bare.strip_prefix('/').or(bare.strip_prefix("./")).map_or_else(|| format!("**/{bare}"), Into::into);
            let bad = |why: &dyn std::fmt::Display| Invalid(format!("{pattern:?} is not a usable pattern: {why}"));
            if bare.is_empty() {
                return Err(bad(&"it names nothing"));
            }
            let glob = GlobBuilder::new(&whole).literal_separator(true).build().map_err(|error| bad(error.kind()))?;
            if bare == pattern {
                others.add(glob.clone());
            }
            folders.add(glob);
        }
        let unusable = |why: globset::Error| Invalid(why.to_string());
        Ok(Self { folders: folders.build().map_err(unusable)?, others: others.build().map_err(unusable)? })
    }

    fn matches(&self, path: &RelativePath, is_folder: bool) -> bool {
        if is_folder { &self.folders } else { &self.others }.is_match(path.as_path())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_read_as_in_rsync() {
        for (pattern, path, is_folder, matches) in [
            ("*.tmp", "a/b/c.tmp", false, true),
            ("*.tmp", "c.tmp", false, true),
            ("*.tmp", "c.tmp/d", false, false),
            ("cache/", "a/cache", true, true),
            ("cache/", "a/cache", false, false),
            ("b/*.o", "a/b/c.o", false, true),
            ("b/*.o", "a/b/x/c.o", false, false),
            ("/b/*.o", "a/b/c.o", false, false),
            ("/a/**/*.o", "a/b/x/c.o", false, true),
        ] {
            let filter = Filter::new(&[], &[pattern.into()]).unwrap();
            assert_eq!(filter.excludes(&RelativePath::new(path).unwrap(), is_folder), matches, "{pattern} {path}");
        }
        assert!(Filter::new(&["[a".into()], &[]).is_err() && Filter::new(&[], &[String::new()]).is_err());
    }
}
