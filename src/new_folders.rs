//! A receiver makes its folder when it starts. After a dry run, nothing is to show that it ran.

use std::path::{Path, PathBuf};

/// The folders on the way to a path that did not exist. Dropping it removes those of them that are empty.
pub struct NewFolders(Vec<PathBuf>);

impl NewFolders {
    pub fn on_way_to(path: &Path) -> Self {
        Self(path.ancestors().take_while(|folder| folder.symlink_metadata().is_err()).map(Into::into).collect())
    }
}

impl Drop for NewFolders {
    fn drop(&mut self) {
        for folder in &self.0 {
            _ = std::fs::remove_dir(folder);
        }
    }
}
