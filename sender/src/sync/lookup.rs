use std::collections::HashSet;
use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};

use eoj_disk::source::SourceFolder;
use eoj_disk::{Folding, Links};

use crate::source::Source;

/// Asks a folder of the source whether it has a name, spelled just so.
pub struct Lookup {
    pub folder: SourceFolder,
    /// On a volume that may fold names: a hash of each name, and of each as it is folded.
    spellings: Option<(HashSet<u64>, HashSet<u64>)>,
    hasher: RandomState,
}

impl Lookup {
    /// It must be the folder that was walked, and not what lies under a volume that has gone since.
    pub fn new(source: &Source) -> io::Result<Self> {
        let folder = match source.links {
            Links::Keep => source.at.enter()?,
            Links::Follow => SourceFolder::open(&**source.at.disk(), source.path())?,
        };
        if folder.own_stat()?.inode != source.version.inode {
            return Err(io::Error::new(ErrorKind::NotADirectory, "its folder was replaced while it was read"));
        }
        let (hasher, mut spellings) = (RandomState::new(), None);
        if folder.may_fold_names()? {
            let (exact, folded) = spellings.insert((HashSet::new(), HashSet::new()));
            folder.visit_names(|name| {
                exact.insert(hasher.hash_one(name));
                folded.insert(hasher.hash_one(Folding::ALL.key(name.as_encoded_bytes())));
            })?;
        }
        Ok(Self { folder, spellings, hasher })
    }

    pub fn has(&self, name: &OsStr) -> io::Result<bool> {
        let has_only_other_spelling = self.spellings.as_ref().is_some_and(|(exact, folded)| {
            !exact.contains(&self.hasher.hash_one(name))
                && folded.contains(&self.hasher.hash_one(Folding::ALL.key(name.as_encoded_bytes())))
        });
        Ok(!has_only_other_spelling && self.folder.has(name)?)
    }
}
