//! What the receiver has and the source has not. There may be more of it than fits in memory.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;

use eoj_disk::source::{SourcePath, Version};
use eoj_disk::{Disk, Error, Links};
use eoj_ledger::{Scratch, ScratchMap};
use eoj_protocol::types::{RelativePath, Timestamp};
use eoj_protocol::wire::{Entry, EntryKind, Present, Shape, VersionTag};
use serde::{Deserialize, Serialize};

use crate::source::{Item, Source};

pub struct Surplus {
    /// In the order in which they can be deleted.
    to_delete: ScratchMap<Deletion>,
    /// The files among them, by [`likeness_key`].
    files: ScratchMap<RelativePath>,
    count: Cell<u64>,
}

#[derive(Serialize, Deserialize)]
struct Deletion {
    path: RelativePath,
    is_folder: bool,
    version: VersionTag,
    /// Where the source would have it.
    #[serde(with = "eoj_disk::path_bytes")]
    source: PathBuf,
}

impl Surplus {
    pub fn new(scratch: &Scratch) -> Result<Self, Error> {
        Ok(Self { to_delete: scratch.map("to_delete")?, files: scratch.map("surplus_files")?, count: Cell::new(0) })
    }

    pub fn count(&self) -> u64 {
        self.count.get()
    }

    /// To add one again changes nothing.
    pub fn add(&self, Present { path, shape, size, modified, version }: Present, source: PathBuf) -> Result<(), Error> {
        if let Some(size @ 1..) = size {
            self.files.insert(&likeness_key(size, modified, &path), &path)?;
        }
        let key = order_key(&path);
        self.count.set(self.count() + u64::from(self.to_delete.get(&key)?.is_none()));
        self.to_delete.insert(&key, &Deletion { path, is_folder: shape == Shape::Folder, version, source })
    }

    pub fn keep(&self, path: &RelativePath) -> Result<(), Error> {
        if self.count() == 0 {
            return Ok(());
        }
        let key = order_key(path);
        if self.to_delete.get(&key)?.is_some() {
            self.to_delete.remove(&key)?;
            self.count.set(self.count() - 1);
        }
        Ok(())
    }

    /// Something in it stays, and so must it and the folders above it.
    pub fn keep_folder(&self, path: &RelativePath) -> Result<(), Error> {
        self.keep(path)?;
        path.ancestors().try_for_each(|folder| self.keep(&folder))
    }

    pub fn has_any_under(&self, folder: &RelativePath) -> Result<bool, Error> {
        let prefix = if folder.is_empty() { Vec::new() } else { [folder.as_bytes(), b"/"].concat() };
        Ok(self.to_delete.entries_with_prefix(&prefix).next().transpose()?.is_some())
    }

    /// The file that a new one is most likely to have been, before it was renamed. It has at least the same size.
    pub fn old_path_of(&self, entry: &Entry) -> Result<Option<RelativePath>, Error> {
        if self.count() == 0 || entry.size() == 0 {
            return Ok(None);
        }
        let nearest = self.files.nearest(&likeness_key(entry.size(), entry.modified, &entry.path))?;
        Ok(nearest.filter(|(shared, _)| *shared >= size_of::<u64>()).map(|(_, path)| path))
    }

    /// Each folder comes after what is in it.
    pub fn items(&self, disk: &Arc<dyn Disk>) -> impl Iterator<Item = Result<Item, Error>> {
        self.to_delete.entries().map(|entry| {
            let (_, Deletion { path, is_folder, version, source }) = entry?;
            let entry = Entry::new(path, EntryKind::Deletion { is_folder, version }, 0, Timestamp::default());
            Ok(Item { entry, source: Source::new(SourcePath::named(disk, &source), Links::Keep, Version::default()) })
        })
    }
}

/// The last byte sorts after the `/` of all that lies under the path.
fn order_key(path: &RelativePath) -> Vec<u8> {
    [path.as_bytes(), &[u8::MAX]].concat()
}

/// The more two keys share of their start, the more alike the files are: in size, then time, then the end of the path.
fn likeness_key(size: u64, modified: Timestamp, path: &RelativePath) -> Vec<u8> {
    let mut key =
        [&size.to_be_bytes()[..], &modified.seconds().to_be_bytes(), &modified.nanos().to_be_bytes()].concat();
    key.extend(path.as_bytes().iter().rev());
    key
}

#[cfg(test)]
mod tests {
    use eoj_disk::RealDisk;

    use super::*;

    #[test]
    fn what_is_kept_or_comes_back_is_not_deleted_and_folders_come_last() {
        let (surplus, path) =
            (Surplus::new(&Scratch::temporary().unwrap()).unwrap(), |name| RelativePath::new(name).unwrap());
        for name in ["a", "a/b", "a/b/c", "a.b", "a/b", "back", "held", "held/in", "held/in/x"] {
            let (modified, version) = Default::default();
            surplus
                .add(Present { path: path(name), shape: Shape::Folder, size: None, modified, version }, name.into())
                .unwrap();
        }
        surplus.keep(&path("back")).unwrap();
        surplus.keep_folder(&path("held/in")).unwrap();
        let left: Vec<_> = surplus.items(&RealDisk::shared()).map(|item| item.unwrap().entry.path).collect();
        assert_eq!((left, surplus.count()), (["a.b", "a/b/c", "a/b", "a", "held/in/x"].map(path).into(), 5));
        assert_eq!(
            ["a", "a.b", "", "b"].map(|name| surplus.has_any_under(&path(name)).unwrap()),
            [true, false, true, false]
        );
    }
}
