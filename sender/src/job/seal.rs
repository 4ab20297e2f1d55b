//! Fixes what a job holds, and records that before its manifest goes out.
//!
//! From then on the receiver may publish at any moment. The record lets a later run ask for the
//! receipt, where it would otherwise send the files again.

use std::sync::Arc;

use eoj_agent::blocking;
use eoj_disk::source::FolderCache;
use eoj_protocol::chunk::file_hash;
use eoj_protocol::signed::{Content, Manifest, Signed};
use eoj_protocol::types::LedgerId;
use eoj_protocol::wire::EntryKind;

use super::read::{check_empty, judge};
use super::record::Sealed;
use super::{Job, Plan, Problem};
use crate::route::Route;

impl Job {
    /// Checks that each source still has what was read from it, and gives the job's problems as they then are.
    /// Call it once every chunk is hashed. It may read whole files, so it is handed back to run on another thread.
    pub(super) fn last_look(&self) -> impl FnOnce() -> Vec<Option<Problem>> + use<> {
        let (plan, mut problems) = (self.plan.clone(), self.problems.clone());
        let was_sent =
            |index| plan.layout.chunks_of(index).take(self.hashes.len()).any(|number| self.sent.contains(number));
        let read: Vec<_> = (0..problems.len()).map(|index| (self.content(index), was_sent(index))).collect();
        move || {
            let mut folders = FolderCache::default();
            for (index, (content, was_sent)) in read.iter().enumerate() {
                if problems[index].is_none() {
                    problems[index] = plan.check_source(&mut folders, index, content, *was_sent).err();
                }
            }
            problems
        }
    }

    /// Call it after the last look. `None` if the job was sealed before, and its sources are not those any more.
    pub(super) async fn seal(
        &mut self,
        route: &Arc<Route>,
        ledger: LedgerId,
    ) -> Result<Option<Signed<Manifest>>, eoj_disk::Error> {
        let key = &route.shared.state.key;
        let contents = (0..self.problems.len()).map(|index| self.content(index));
        let manifest = Signed::new(&Manifest::new(&self.plan.offer, key.public(), route.key, contents), key);
        if let Some(sealed) = &self.manifest {
            return Ok((*sealed == manifest).then_some(manifest));
        }

        // No later run could take a stream up again.
        if self.plan.spool.is_some() {
            (self.manifest, self.ledger) = (Some(manifest), Some(ledger));
            return Ok(self.manifest.clone());
        }
        let (job, plan, route) = (self.id(), self.plan.clone(), route.clone());
        let commit = move || {
            let sealed = Sealed::new(&plan, manifest, ledger);
            let ledger = &route.shared.state.ledger;
            ledger
                .commit(|tables| tables.sealed().seal(route.identity, route.peer(), job, &sealed))
                .map(|()| sealed.manifest)
        };
        (self.manifest, self.ledger) = (Some(blocking(commit).await?), Some(ledger));
        Ok(self.manifest.clone())
    }

    fn content(&self, index: usize) -> Content {
        match &self.plan.offer.entries[index].kind {
            _ if self.problems[index].is_some() => Content::Withdrawn,
            EntryKind::Folder => Content::Folder,
            EntryKind::Link(target) => Content::Link(target.clone()),
            EntryKind::File { .. } | EntryKind::Stream => {
                let chunks = self.plan.layout.chunks_of(index);
                Content::File {
                    size: self.plan.layout.size_of(index),
                    hash: file_hash(&self.hashes[chunks.start as usize..chunks.end as usize]),
                }
            }
        }
    }
}

impl Plan {
    /// `was_sent` is whether any of it had to cross.
    fn check_source(
        &self,
        folders: &mut FolderCache,
        index: usize,
        content: &Content,
        was_sent: bool,
    ) -> Result<(), Problem> {
        let (entry, source) = (&self.offer.entries[index], &self.sources[index]);
        // A folder changes whenever a name in it does, which is no matter.
        if matches!(entry.kind, EntryKind::Folder | EntryKind::Stream) {
            return Ok(());
        }
        let folder = folders.folder_of(&source.at).map_err(|why| judge(source, &why))?;
        match source.version_with(&folder, content).map_err(|why| judge(source, &why))? {
            None => Err(Problem::Changed),
            // The receiver knows a target that is the source itself by the time of change that it was offered. One
            // that lacked some of the content is another file.
            Some(now) if now != source.version && entry.source.is_some() && !was_sent => Err(Problem::Changed),
            Some(_) if entry.has_data() && entry.size() == 0 => check_empty(source, &folder),
            Some(_) => Ok(()),
        }
    }
}
