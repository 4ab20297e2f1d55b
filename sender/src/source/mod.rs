//! Finds what to send, and keeps track of which version of it that was.

mod group;
mod remove;
mod roots;
mod spool;
mod walk;

use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use eoj_protocol::chunk::ChunkSize;
use eoj_protocol::types::{LinkTarget, Printable, RelativePath};
use eoj_protocol::wire::{Entry, EntryKind, SourceId};
use eoj_store::fs::{Kind, Stat};
pub use eoj_store::source::Version;
use eoj_store::source::{self, Links};
pub use group::{Group, Grouper};
pub use remove::{dispose, flush_folders};
pub use roots::Roots;
use serde::{Deserialize, Serialize};
pub use spool::{Reach, Spool};
pub use walk::walk;

use crate::route::Route;

/// A source, and how it is offered.
pub struct Item {
    pub entry: Entry,
    pub source: Source,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Source {
    #[serde(with = "eoj_store::path_bytes")]
    pub path: PathBuf,
    /// Named by the user, so followed if it is a link.
    pub is_named: bool,
    pub version: Version,
    /// Times that it has changed while being sent.
    #[serde(skip)]
    pub changes: u8,
}

impl Item {
    /// `name` is its path under the route's folder. The error says why it cannot be sent.
    pub fn new(route: &Route, source: Source, name: RelativePath, stat: Stat) -> Result<Self, String> {
        let whole = route.folder.join(&name).map_err(|why| why.0)?;
        let kind = match stat.kind {
            Kind::File => {
                ChunkSize::for_file(stat.size, None).map_err(|why| why.0)?;
                EntryKind::File { size: stat.size, stored: stat.stored.min(stat.size) }
            }
            Kind::Folder => EntryKind::Folder,
            Kind::Link => {
                let target = std::fs::read_link(&source.path).map_err(|why| unreadable(&why))?;
                match LinkTarget::new(target.clone().into_os_string().into_vec()).map_err(|why| why.0)? {
                    link if link.stays_within(&whole) => EntryKind::Link(link),
                    _ => {
                        return Err(format!(
                            "it is a link to {}, outside the folder at the receiver",
                            Printable::path(&target)
                        ));
                    }
                }
            }
            kind => return Err(format!("it is {kind}, and only files, folders and links are sent")),
        };
        let will_go = route.remove_sources && kind != EntryKind::Folder;
        let id = will_go.then_some(SourceId { inode: stat.inode, changed: stat.changed });
        Ok(Self {
            entry: Entry { path: name, kind, mode: stat.mode & 0o777, modified: stat.modified, source: id },
            source,
        })
    }
}

impl Source {
    pub fn new(path: PathBuf, is_named: bool, stat: Stat) -> Self {
        Self { path, is_named, version: stat.into(), changes: 0 }
    }

    pub fn links(&self) -> Links {
        if self.is_named { Links::Follow } else { Links::Keep }
    }

    pub fn stat(&self) -> io::Result<Stat> {
        source::stat(&self.path, self.links())
    }

    pub fn is_unchanged(&self) -> bool {
        self.stat().is_ok_and(|stat| self.version == stat.into())
    }

    /// For the ledger, since a later run may start in another folder.
    pub fn absolute(&self) -> Self {
        Self { path: absolute(&self.path), changes: 0, ..self.clone() }
    }
}

pub fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}

pub fn unreadable(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "there is no such file or folder".into(),
        _ => format!("cannot read it: {}", eoj_store::explain(error)),
    }
}
