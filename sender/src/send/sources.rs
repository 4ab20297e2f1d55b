use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use eoj_disk::Disk;

use crate::Error;
use crate::source::{Exported, Mailbox, Roots, WalkRules};

/// What a send is to take.
pub enum Sources {
    Paths(Vec<PathBuf>),
    /// Another host has asked for them.
    Exported(Exported, Option<Box<Mailbox>>),
}

impl Sources {
    pub fn mailbox(&self) -> Option<&Mailbox> {
        match self {
            Self::Exported(_, mailbox) => mailbox.as_deref(),
            Self::Paths(_) => None,
        }
    }

    pub fn exported(&self) -> Option<&Exported> {
        match self {
            Self::Exported(exported, _) => Some(exported),
            Self::Paths(_) => None,
        }
    }

    /// Those that a person on this host has named.
    pub fn named(&self) -> &[PathBuf] {
        match self {
            Self::Paths(paths) => paths,
            Self::Exported(..) => &[],
        }
    }

    /// One in `removed` may be gone, since it has been delivered.
    pub fn roots(&self, disk: &Arc<dyn Disk>, removed: &HashSet<PathBuf>, rules: WalkRules) -> Result<Roots, Error> {
        match self {
            Self::Paths(paths) => Roots::new(disk, paths, removed, rules),
            Self::Exported(exported, _) => Roots::exported(exported, removed, rules),
        }
    }
}
