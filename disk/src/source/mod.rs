//! A sender's view of the files that it sends. It reads, renames and removes them only through a [`SourceFolder`].

mod path;

use std::io;
use std::path::Path;

pub use self::path::{FolderCache, SourcePath, if_reachable};
pub use crate::interface::Links;
pub use crate::unix::{KEY, LEDGER, SourceFile, SourceFolder, Use, open_at_all, stat, sync_folder};
pub use crate::version::Version;

/// Makes it durable that these paths have come or gone.
pub fn sync_folders_of<'a>(paths: impl IntoIterator<Item = &'a Path>) -> io::Result<()> {
    paths
        .into_iter()
        .filter_map(Path::parent)
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .try_for_each(sync_folder)
}

/// For a path that a person named, wherever its links lead.
pub fn is_in_state_folder(path: &Path) -> bool {
    let is_inside = |path: &Path| SourcePath::named(path).folder().is_ok_and(|folder| folder.is_state());
    is_inside(path) || path.canonicalize().is_ok_and(|resolved| is_inside(&resolved))
}

/// Whether this is the key or the ledger of a state folder.
pub fn is_state_file(folder: &SourceFolder, name: &std::ffi::OsStr) -> bool {
    (name == KEY || name.as_encoded_bytes().starts_with(LEDGER.as_bytes())) && folder.is_state()
}
