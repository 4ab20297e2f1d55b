//! A folder's names in order. If they do not fit in memory, the folder is read again for each page of them.

use std::ffi::{OsStr, OsString};
use std::io;

use eoj_disk::NamePattern;
use eoj_disk::source::{SourceFolder, SourcePath};

use super::remove::ASIDE_PREFIX;

/// It holds no file open, so a deep tree does not either.
pub struct Names {
    folder: SourcePath,
    most_bytes: usize,
    page: std::vec::IntoIter<OsString>,
    /// The last name of the page, if there are more.
    more_after: Option<OsString>,
    pattern: Option<NamePattern>,
    /// Those of another folder, which come before these.
    first: Option<Box<Self>>,
}

impl Names {
    /// `opened` is the folder that `folder` leads to.
    pub fn new(
        folder: SourcePath,
        opened: &SourceFolder,
        pattern: Option<NamePattern>,
        most_bytes: usize,
    ) -> io::Result<Self> {
        let mut names = Self { most_bytes, pattern, ..Self::given(folder, Vec::new()) };
        names.read_page(opened, None)?;
        Ok(names)
    }

    /// These, whether the folder has them or not.
    pub fn given(folder: SourcePath, names: Vec<OsString>) -> Self {
        Self { folder, most_bytes: 0, page: names.into_iter(), more_after: None, pattern: None, first: None }
    }

    pub fn after(self, first: Option<Self>) -> Self {
        Self { first: first.map(Box::new), ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.page.len() == 0 && self.more_after.is_none() && self.first.as_ref().is_none_or(|first| first.is_empty())
    }

    pub fn folder(&self) -> &SourcePath {
        &self.folder
    }

    /// After an error there are no more.
    pub fn next_path(&mut self) -> io::Result<Option<SourcePath>> {
        if let Some(mut first) = self.first.take()
            && let Some(path) = first.next_path()?
        {
            self.first = Some(first);
            return Ok(Some(path));
        }
        if self.page.len() == 0
            && let Some(after) = self.more_after.take()
        {
            self.page = Vec::new().into_iter();
            self.read_page(&self.folder.enter()?, Some(&after))?;
        }
        Ok(self.page.next().map(|name| self.folder.child(&name)))
    }

    fn read_page(&mut self, opened: &SourceFolder, after: Option<&OsStr>) -> io::Result<()> {
        let (mut names, mut bytes, mut last) = (Vec::new(), 0, None::<OsString>);
        opened.visit_names(|name| {
            // By a later page, this send may be removing the files of an earlier one.
            let is_behind = |after| name <= after || name.as_encoded_bytes().starts_with(ASIDE_PREFIX.as_bytes());
            if after.is_some_and(is_behind) || last.as_ref().is_some_and(|last| name > last) {
                return;
            }
            if self.pattern.as_ref().is_some_and(|pattern| !pattern.matches(name)) {
                return;
            }
            names.push(name.to_owned());
            bytes += weight(name);
            if bytes > self.most_bytes && names.len() > 1 {
                names.sort_unstable();
                names.truncate(names.len() * 3 / 4);
                bytes = names.iter().map(|name| weight(name)).sum();
                last = names.last().cloned();
            }
        })?;
        names.sort_unstable();
        self.page = names.into_iter();
        self.more_after = last;
        Ok(())
    }
}

/// With its place in the list, and what the allocator adds.
fn weight(name: &OsStr) -> usize {
    name.len() + 64
}

/// Whether an export hides it.
pub fn is_own_name(name: &OsStr) -> bool {
    eoj_disk::names::is_own_name(name.as_encoded_bytes())
}

#[cfg(test)]
mod tests {
    use eoj_disk::RealDisk;

    use super::*;

    #[test]
    fn each_name_comes_once_and_in_order_however_few_fit() {
        let temp = tempfile::tempdir().unwrap();
        let wanted: Vec<_> = (100..400).map(|number| temp.path().join(number.to_string())).collect();
        for path in &wanted {
            std::fs::write(path, "").unwrap();
        }
        for most_bytes in [0, 700, 10_000, usize::MAX] {
            let folder = SourcePath::pin(&RealDisk::shared(), temp.path()).unwrap();
            let mut names = Names::new(folder.clone(), &folder.enter().unwrap(), None, most_bytes).unwrap();
            let mut found = Vec::new();
            while let Some(path) = names.next_path().unwrap() {
                assert!(names.page.len() * weight("100".as_ref()) <= most_bytes);
                found.push(path.path().to_owned());
            }
            assert_eq!(found, wanted, "{most_bytes}");
        }
    }
}
