//! What a walk takes, and where it reports what it cannot.

use std::io;

use eoj_disk::source::{SourceFolder, SourcePath};
use eoj_disk::{Filter, NamePattern};
use eoj_protocol::types::RelativePath;
use eoj_protocol::wire::TreeOptions;

use super::exported::Exported;
use super::mailbox::Mailbox;
use super::names::Names;
use super::version::unreadable;
use crate::report::Reporter;

#[derive(Clone, Copy)]
pub struct WalkRules<'a> {
    pub filter: &'a Filter,
    pub reporter: &'a Reporter,
    /// For those of one folder.
    pub memory_for_names: usize,
    /// A sync leaves out eoj's own files and, with a warning, pipes, devices and links that cannot be stored.
    pub is_sync: bool,
    pub tree: TreeOptions,
    /// Whether it gives every folder whose names it has gone through, and no other.
    pub is_survey: bool,
    /// Set if another host has asked for it, and so is to see nothing of eoj's own.
    pub exported: Option<&'a Exported>,
    pub mailbox: Option<&'a Mailbox>,
}

impl WalkRules<'_> {
    /// Those in the folder `at`, which is open, and arrives as `path`.
    pub fn names_in(
        self,
        at: SourcePath,
        opened: &SourceFolder,
        path: &RelativePath,
        pattern: Option<&NamePattern>,
    ) -> io::Result<Names> {
        let claimed = self.mailbox.map(|mailbox| mailbox.claimed_in(&at, opened, pattern, self.memory_for_names));
        let names = match self.filter.list().and_then(|list| list.names_in(path)) {
            Some(listed) => Names::given(at, listed),
            None => Names::new(at, opened, pattern.cloned(), self.memory_for_names)?,
        };
        Ok(names.after(claimed.transpose()?.flatten()))
    }

    pub fn next_of(self, names: &mut Names) -> Option<SourcePath> {
        names.next_path().inspect_err(|why| self.reporter.fail(names.folder().path(), unreadable(why))).ok().flatten()
    }
}
