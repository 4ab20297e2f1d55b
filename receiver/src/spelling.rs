//! Tells the file that was meant from one that only answers to its name, as `Report.txt` does to `report.txt` on a
//! volume that folds case. Only a listing shows how a name is spelled.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use eoj_disk::{Context, Error};
use eoj_protocol::types::RelativePath;

use crate::tree::Tree;

/// It keeps the listings of the folders on the way to the last path, since a job's entries come folder by folder.
pub struct Spellings {
    tree: Tree,
    /// From the tree's start to the job's folder.
    way_in: Vec<Vec<u8>>,
    /// A folder, and a hash of each name in it.
    listings: Vec<(RelativePath, HashSet<u64>)>,
    hasher: RandomState,
}

impl Spellings {
    /// `chosen` is the end of the way to the tree's start that a sender named, and so may have spelled otherwise.
    pub fn new(tree: &Tree, chosen: &RelativePath) -> Self {
        let (tree, way_in) = tree.raised(chosen.names().count());
        Self { tree, way_in: way_in.into(), listings: Vec::new(), hasher: RandomState::new() }
    }

    /// For a path at which something was found: whether that, or a folder on the way, has another spelling.
    pub fn is_alias(&mut self, path: &RelativePath) -> Result<bool, Error> {
        let mut folder = RelativePath::default();
        let way_in = self.way_in.clone();
        for (depth, name) in way_in.iter().map(Vec::as_slice).chain(path.names()).enumerate() {
            if self.listings.get(depth).is_none_or(|(listed, _)| *listed != folder) {
                let names = self.list(&folder)?;
                self.listings.truncate(depth);
                self.listings.push((folder.clone(), names));
            }
            if !self.listings[depth].1.contains(&self.hasher.hash_one(name)) {
                return Ok(true);
            }
            folder = folder.join_bytes(name).unwrap_or_default();
        }
        Ok(false)
    }

    fn list(&mut self, path: &RelativePath) -> Result<HashSet<u64>, Error> {
        let mut names = HashSet::new();
        if let Some(folder) = self.tree.open(path)? {
            let listed = folder.list(&mut |name| _ = names.insert(self.hasher.hash_one(name)));
            listed.context("list", || self.tree.full_path(path))?;
        }
        Ok(names)
    }
}
