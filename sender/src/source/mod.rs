//! Finds what to send, and keeps track of which version of it that was.

mod group;
mod remove;
mod roots;
mod spool;
mod walk;

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

pub use eoj_disk::source::Version;
use eoj_disk::source::{Links, SourceFile, SourceFolder, SourcePath};
use eoj_disk::{Kind, Stat};
use eoj_protocol::chunk::ChunkSize;
use eoj_protocol::signed::Content;
use eoj_protocol::types::{LinkTarget, Printable, RelativePath};
use eoj_protocol::wire::{Entry, EntryKind, SourceId};
pub use group::{Group, Grouper};
pub use remove::{dispose, name_aside, sync_folders, undo_dispose};
pub use roots::{Roots, means_contents};
pub use spool::{Spool, StreamProgress};
pub use walk::walk;

use crate::route::Route;

const STATE_IS_NOT_SENT: &str = "eoj never sends a state folder or its files, since the private key is there";

/// A source, and how it is offered.
pub struct Item {
    pub entry: Entry,
    pub source: Source,
}

#[derive(Debug, Clone)]
pub struct Source {
    pub at: SourcePath,
    /// Only a link that the user named is followed.
    pub links: Links,
    pub version: Version,
    /// Times that it has changed while being sent.
    pub changes: u8,
}

impl Item {
    /// `name` is its path under the route's folder, and `folder` the one that it is in. The error says why it cannot be sent.
    pub fn new(
        route: &Route,
        folder: &SourceFolder,
        source: Source,
        name: RelativePath,
        stat: Stat,
    ) -> Result<Self, String> {
        let whole = route.folder.join(&name).map_err(|why| why.0)?;
        let kind = match stat.kind {
            // A hard link or a mount can give it a name outside the state folder.
            Kind::File if route.shared.state.owns(&stat) => return Err(STATE_IS_NOT_SENT.into()),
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
        let will_go = route.remove_sources && kind != EntryKind::Folder;
        let id = will_go.then_some(SourceId { inode: stat.inode, changed: stat.changed });
        let entry =
            Entry { path: name, kind, mode: stat.mode & 0o777, modified: stat.modified, source: id, is_in_tree: false };
        Ok(Self { entry, source })
    }
}

impl Source {
    pub fn new(at: SourcePath, links: Links, version: impl Into<Version>) -> Self {
        Self { at, links, version: version.into(), changes: 0 }
    }

    pub fn path(&self) -> &Path {
        self.at.path()
    }

    pub fn stat_in(&self, folder: &SourceFolder) -> io::Result<Stat> {
        folder.stat(self.at.name(), self.links)
    }

    pub fn open_in(&self, folder: &SourceFolder) -> io::Result<SourceFile> {
        folder.open_file(self.at.name(), self.links)
    }

    pub fn stat(&self) -> io::Result<Stat> {
        self.stat_in(&self.at.folder()?)
    }

    /// Its version now, if it still has `content`. It is read only if its time of change alone has moved.
    pub fn version_with(&self, folder: &SourceFolder, content: &Content) -> io::Result<Option<Version>> {
        let now = Version::from(self.stat_in(folder)?);
        if now == self.version {
            return Ok(Some(now));
        }
        let is_same = self.version.looks_like(now)
            && has_content(folder, self.at.name(), self.links, content)?
            && self.version.looks_like(self.stat_in(folder)?);
        Ok(is_same.then_some(now))
    }
}

fn has_content(folder: &SourceFolder, name: &OsStr, links: Links, content: &Content) -> io::Result<bool> {
    Ok(match content {
        Content::File { hash, .. } => folder.open_file(name, links)?.hash()? == *hash,
        Content::Link(target) => folder.read_link(name)? == target.as_bytes(),
        Content::Folder | Content::Withdrawn => false,
    })
}

pub fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}

pub fn unreadable(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "there is no such file or folder".into(),
        _ => format!("cannot read it: {}", eoj_disk::explain(error)),
    }
}
