//! The last steps of an assembly: making it ready to publish, or clearing it away.

use std::sync::Arc;

use eoj_disk::{Attributes, Context, if_supported};
use eoj_protocol::signed::Outcome;
use eoj_protocol::wire::{EntryKind, Refusal, RefusalCode};

use super::assembly::Assembly;
use crate::error::Failure;

/// An assembly in which every chunk matches the manifest. Only one of these can be published.
pub struct Verified {
    assembly: Arc<Assembly>,
}

impl Verified {
    pub fn assembly(&self) -> &Assembly {
        &self.assembly
    }
}

impl Assembly {
    /// Gives each partial its final form and, unless the whole volume will be flushed, flushes it.
    pub fn finish(self: Arc<Self>) -> Result<Verified, Failure> {
        // Waits for a checkpoint that is under way, whose failure would be ours.
        let mut records = self.records.lock();
        *self.writable.write() = false;
        let (outcomes, finished, layout) = {
            let progress = self.progress.lock();
            let is_verified =
                progress.chunks.is_complete() && progress.chunks.listed() == progress.layout.chunk_count();
            if !is_verified || progress.sync_failed || progress.failure.is_some() {
                let unknown =
                    || Failure(Refusal::retryable(RefusalCode::STORAGE, "the job's data could not be flushed"));
                return Err(progress.failure.clone().unwrap_or_else(unknown));
            }
            (progress.outcomes.clone(), progress.finished.clone(), progress.layout.clone())
        };

        let staging = &*self.staging.folder;
        for (index, (entry, target)) in self.offer.entries.iter().zip(&self.targets).enumerate() {
            let (partial, path) = (&target.partial, || self.path_of(index));
            // Before it can be removed, which some volumes refuse for an open file.
            if outcomes[index].is_some() {
                self.open_files.close(index);
            }
            match &entry.kind {
                _ if finished[index] && outcomes[index].is_none() => {}
                // What a withdrawn entry left may serve its next version.
                _ if outcomes[index] == Some(Outcome::Unchanged) && partial.exists() => {
                    partial.name.remove(staging).context("tidy", path)?
                }
                _ if outcomes[index].is_some() => {}
                EntryKind::Folder => {}
                EntryKind::Link(link) => {
                    let name = partial.name.file();
                    let make = || {
                        if target.site.passes_on_more {
                            self.staging.create_link_as_in(&name, link.as_bytes(), &target.named.parent())
                        } else {
                            staging.create_link(&name, link.as_bytes())
                        }
                    };
                    partial.name.remove(staging).and_then(|()| make()).context("make the link", path)?;
                    self.finish_link(index).context("finish", path)?;
                }
                EntryKind::File { .. } | EntryKind::Stream => {
                    self.finish_file(index, &*self.open(index)?, layout.size_of(index))?;
                }
            }
        }
        records.clear();
        drop(records);
        Ok(Verified { assembly: self })
    }

    fn finish_link(&self, entry: usize) -> std::io::Result<()> {
        let (target, Attributes { modified, group, .. }) = (&self.targets[entry], self.attributes(entry));
        let set = |attributes| self.staging.folder.set_attributes(&target.partial.name.file(), attributes);
        if group.is_some() {
            set(Attributes { group, ..Attributes::default() })?;
        }
        // Some volumes keep no time for a link.
        if_supported(set(Attributes { modified, ..Attributes::default() }))
    }

    /// Takes no more data. With `keep`, what is held is recorded for the next attempt; otherwise it is removed.
    pub fn set_aside(&self, keep: bool) -> Result<(), Failure> {
        *self.writable.write() = false;
        if keep {
            return Ok(self.checkpoint().map(drop)?);
        }
        self.records.lock().clear();
        for (index, target) in self.targets.iter().enumerate() {
            self.open_files.close(index);
            target
                .partial
                .name
                .remove(&*self.staging.folder)
                .context("remove the partial of", || self.path_of(index))?;
        }
        Ok(())
    }
}
