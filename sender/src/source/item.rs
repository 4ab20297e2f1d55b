//! How a source is offered, or why it cannot be.

use std::sync::Arc;

use eoj_agent::State;
use eoj_disk::source::{SourceFolder, SourcePath};
use eoj_disk::{Disk, Kind, Stat};
use eoj_protocol::chunk::ChunkSize;
use eoj_protocol::types::{LinkTarget, Printable, RelativePath};
use eoj_protocol::wire::{Entry, EntryKind, SourceId};

use super::version::{Source, unreadable};

pub const STATE_IS_NOT_SENT: &str = "eoj never sends a state folder or its files, since the private key is there";

pub struct Item {
    pub entry: Entry,
    pub source: Source,
}

/// Makes items for one folder at the receiver.
#[derive(Clone)]
pub struct Examiner {
    state: Arc<State>,
    destination: RelativePath,
    removes_sources: bool,
}

impl Examiner {
    pub fn new(state: Arc<State>, destination: RelativePath, removes_sources: bool) -> Self {
        Self { state, destination, removes_sources }
    }

    pub fn disk(&self) -> &Arc<dyn Disk> {
        &self.state.disk
    }

    /// `name` is its path under the destination, and `folder` the one that it is in. The error says why it cannot be sent.
    pub fn item(&self, folder: &SourceFolder, source: Source, name: RelativePath, stat: Stat) -> Result<Item, String> {
        let whole = self.destination.join(&name).map_err(|why| why.0)?;
        let kind = match stat.kind {
            // A hard link or a mount can give it a name outside the state folder.
            Kind::File if self.state.owns(&stat) => return Err(STATE_IS_NOT_SENT.into()),
            Kind::File => {
                ChunkSize::for_file(stat.size, None).map_err(|why| why.0)?;
                EntryKind::File { size: stat.size, stored: stat.stored.min(stat.size) }
            }
            Kind::Folder => EntryKind::Folder,
            Kind::Link => {
                let target = folder.read_link(source.at.name()).map_err(|why| unreadable(&why))?;
                match LinkTarget::new(target.clone()).map_err(|why| why.0)? {
                    link if link.stays_within(&whole) => EntryKind::Link(link),
                    _ => {
                        return Err(format!(
                            "it is a link to {}, outside the folder at the receiver",
                            Printable(&target)
                        ));
                    }
                }
            }
            kind => return Err(format!("it is {kind}, and only files, folders and links are sent")),
        };
        let will_go = self.removes_sources && kind != EntryKind::Folder;
        let id = will_go.then_some(SourceId { inode: stat.inode, changed: stat.changed });
        let entry = Entry { source: id, ..Entry::new(name, kind, stat.mode & 0o777, stat.modified) };
        Ok(Item { entry, source })
    }

    /// Whether it is of a kind that is never sent, or is a link that leads out of the receiver's folder.
    pub fn is_special(&self, folder: &SourceFolder, at: &SourcePath, name: &RelativePath, stat: Stat) -> bool {
        match stat.kind {
            Kind::File | Kind::Folder => false,
            Kind::Pipe | Kind::Socket | Kind::Device => true,
            Kind::Link => match (folder.read_link(at.name()), self.destination.join(name)) {
                (Ok(target), Ok(whole)) => !LinkTarget::new(target).is_ok_and(|link| link.stays_within(&whole)),
                _ => false,
            },
        }
    }

    /// For one whose source may have changed.
    pub fn item_again(&self, Item { entry, source: old }: &Item) -> Result<Item, String> {
        let folder = old.at.folder().map_err(|why| unreadable(&why))?;
        let stat = old.stat_in(&folder).map_err(|why| unreadable(&why))?;
        let source = Source { version: stat.into(), ..old.clone() };
        let mut item = self.item(&folder, source, entry.path.clone(), stat)?;
        item.entry.is_in_tree = entry.is_in_tree;
        if (item.entry.kind == EntryKind::Folder) != (entry.kind == EntryKind::Folder) {
            return Err(format!("it became {} while it was sent", stat.kind));
        }
        Ok(item)
    }
}
