//! Turns each later name of a file into a hard link to its first.

use eoj_disk::Error;
use eoj_ledger::{Scratch, ScratchMap};
use eoj_protocol::types::RelativePath;
use eoj_protocol::wire::{EntryKind, encode};

use crate::source::Item;

pub struct HardLinks {
    /// By device and inode.
    first_names: ScratchMap<RelativePath>,
    /// The first names that are being sent. Any of those may be a new file there, which has none of its other names.
    renewed: ScratchMap<()>,
}

impl HardLinks {
    pub fn new(scratch: &Scratch) -> Result<Self, Error> {
        Ok(Self { first_names: scratch.map("first_names")?, renewed: scratch.map("renewed")? })
    }

    /// A later walk gets the same first names.
    pub fn link(&self, item: &mut Item) -> Result<(), Error> {
        let Some(inode) = item.source.shared_inode.filter(|_| item.entry.archive.is_some()) else { return Ok(()) };
        let key = encode(&inode);
        match self.first_names.get(&key)? {
            None => self.first_names.insert(&key, &item.entry.path)?,
            Some(first) if first == item.entry.path => {}
            Some(to) => item.entry.kind = EntryKind::HardLink { to, size: item.entry.size() },
        }
        Ok(())
    }

    /// For each item that is not the same at the receiver.
    pub fn note_change(&self, item: &Item) -> Result<(), Error> {
        let is_first_name = item.source.shared_inode.is_some() && item.entry.archive.is_some() && item.entry.has_data();
        if is_first_name { self.renewed.insert(item.entry.path.as_bytes(), &()) } else { Ok(()) }
    }

    /// Whether it must be made again, even if it is right just now.
    pub fn is_outdated(&self, item: &Item) -> Result<bool, Error> {
        match &item.entry.kind {
            EntryKind::HardLink { to, .. } => Ok(self.renewed.get(to.as_bytes())?.is_some()),
            _ => Ok(false),
        }
    }
}
