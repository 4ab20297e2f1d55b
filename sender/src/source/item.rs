//! How a source is offered, or why it cannot be.

use std::ffi::OsStr;
use std::sync::Arc;

use eoj_agent::State;
use eoj_disk::source::{SourceFolder, SourcePath};
use eoj_disk::{Accounts, Disk, Kind, Links, Stat, archived_mode};
use eoj_protocol::chunk::ChunkSize;
use eoj_protocol::types::{Invalid, LinkTarget, RelativePath};
use eoj_protocol::wire::{ArchiveOptions, Entry, EntryKind, SourceId};
use parking_lot::Mutex;

use super::version::{Source, unreadable};

pub const STATE_IS_NOT_SENT: &str = "eoj never sends a state folder or its files, since the private key is there";

pub struct Item {
    pub entry: Entry,
    pub source: Source,
}

/// Why a source makes no item.
pub struct Unsendable {
    pub why: String,
    /// Whether it is of a kind that is never sent, or is a link that may not be stored.
    pub is_special: bool,
}

/// Makes items for one folder at the receiver.
#[derive(Clone)]
pub struct Examiner {
    state: Arc<State>,
    destination: RelativePath,
    removes_sources: bool,
    archive: Option<ArchiveOptions>,
    accounts: Arc<Mutex<Accounts>>,
}

impl Examiner {
    pub fn new(
        state: Arc<State>,
        destination: RelativePath,
        removes_sources: bool,
        archive: Option<ArchiveOptions>,
    ) -> Self {
        Self { state, destination, removes_sources, archive, accounts: Arc::default() }
    }

    pub fn disk(&self) -> &Arc<dyn Disk> {
        &self.state.disk
    }

    /// `name` is its path under the destination, and `folder` the one that it is in.
    pub fn item(
        &self,
        folder: &SourceFolder,
        mut source: Source,
        name: RelativePath,
        stat: Stat,
    ) -> Result<Item, Unsendable> {
        let whole = self.destination.join(&name)?;
        let kind = match stat.kind {
            // A hard link or a mount can give it a name outside the state folder.
            Kind::File if self.state.owns(&stat) => return Err(STATE_IS_NOT_SENT.to_owned().into()),
            Kind::File => {
                ChunkSize::for_file(stat.size, None)?;
                source.shared_inode = (stat.links > 1).then_some(stat.identity());
                EntryKind::File { size: stat.size, stored: stat.stored.min(stat.size) }
            }
            Kind::Folder => EntryKind::Folder,
            Kind::Link => {
                let link = LinkTarget::new(folder.read_link(source.at.name()).map_err(|why| unreadable(&why))?)?;
                if self.archive.is_none() {
                    link.check_within(&whole).map_err(|why| Unsendable { why: why.0, is_special: true })?;
                }
                EntryKind::Link(link)
            }
            kind => {
                let why = format!("it is {kind}, and only files, folders and links are sent");
                return Err(Unsendable { why, is_special: true });
            }
        };
        let will_go = self.removes_sources && kind != EntryKind::Folder;
        let id = will_go.then_some(SourceId { inode: stat.inode, changed: stat.changed });
        let entry = Entry { source: id, ..Entry::new(name, kind, stat.mode & 0o777, stat.modified) };
        let entry = self.archived(entry, (folder, source.at.name(), source.links), &stat)?;
        Ok(Item { entry, source })
    }

    /// For the folder whose contents are sent. Its entry has no name.
    pub fn item_of_top(&self, at: &SourcePath) -> Result<Item, String> {
        let folder = at.enter().map_err(|why| unreadable(&why))?;
        let stat = folder.own_stat().map_err(|why| unreadable(&why))?;
        let entry = Entry::new(RelativePath::default(), EntryKind::Folder, stat.mode & 0o777, stat.modified);
        let entry = self.archived(entry, (&folder, ".".as_ref(), Links::Keep), &stat)?;
        Ok(Item { entry, source: Source::new(at.clone(), Links::Keep, stat) })
    }

    /// For one whose source may have changed.
    pub fn item_again(&self, Item { entry, source: old }: &Item) -> Result<Item, String> {
        if entry.path.is_empty() {
            return self.item_of_top(&old.at);
        }
        let folder = old.at.folder().map_err(|why| unreadable(&why))?;
        let stat = old.stat_in(&folder).map_err(|why| unreadable(&why))?;
        let source = Source { version: stat.into(), ..old.clone() };
        let mut item = self.item(&folder, source, entry.path.clone(), stat).map_err(|unsendable| unsendable.why)?;
        item.entry.is_in_tree = entry.is_in_tree;
        if (item.entry.kind == EntryKind::Folder) != (entry.kind == EntryKind::Folder) {
            return Err(format!("it became {} while it was sent", stat.kind));
        }
        Ok(item)
    }

    fn archived(
        &self,
        entry: Entry,
        (folder, name, links): (&SourceFolder, &OsStr, Links),
        stat: &Stat,
    ) -> Result<Entry, String> {
        let Some(options) = self.archive else { return Ok(entry) };
        let xattrs = folder.xattrs(name, links, options.is_privileged);
        let xattrs =
            xattrs.map_err(|why| format!("cannot read its extended attributes: {}", eoj_disk::explain(&why)))?;
        let archived = self.accounts.lock().describe(stat, xattrs, options);
        let mode = archived_mode(stat.mode, stat.kind, options.is_privileged);
        archived.excess().map_or(Ok(Entry { mode, archive: Some(archived.into()), ..entry }), Err)
    }
}

impl From<String> for Unsendable {
    fn from(why: String) -> Self {
        Self { why, is_special: false }
    }
}

impl From<Invalid> for Unsendable {
    fn from(why: Invalid) -> Self {
        why.0.into()
    }
}
