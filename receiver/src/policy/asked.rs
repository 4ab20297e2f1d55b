//! What a get has asked for. It takes nothing else, whatever the far end offers.

use std::collections::HashMap;

use eoj_disk::{FarPath, Filter, NamePattern};
use eoj_protocol::types::{Invalid, JobId, RelativePath, native_name};
use eoj_protocol::wire::{Entry, EntryKind, FileRequest, Offer, OnConflict, Refusal, RefusalCode};
use parking_lot::Mutex;

pub struct Asked {
    /// For the names at the top of the folder. `None` if it has asked for all that is in a far folder.
    names: Option<Vec<NamePattern>>,
    filter: Filter,
    on_conflict: OnConflict,
    is_dry_run: bool,
    most_deletions: Option<u64>,
    /// By job, since one may be offered again.
    deletions: Mutex<HashMap<JobId, usize>>,
}

impl Asked {
    pub fn new(request: &FileRequest) -> Result<Self, Invalid> {
        let get = request.get().ok_or_else(|| Invalid::new("a listing brings no files"))?;
        let paths = request.paths.iter().map(|path| FarPath::parse(path)).collect::<Result<Vec<_>, _>>()?;
        let names = paths.into_iter().map(|path| path.last).collect();
        Ok(Self {
            names,
            filter: Filter::of(&request.selection)?,
            on_conflict: get.on_conflict,
            is_dry_run: get.is_dry_run,
            most_deletions: get.tree.delete.and_then(|delete| delete.most),
            deletions: Mutex::default(),
        })
    }

    pub fn check(&self, offer: &Offer) -> Result<(), Refusal> {
        if self.is_dry_run {
            return Err(not_asked_for("it offered files in a dry run"));
        }
        if offer.on_conflict != self.on_conflict {
            return Err(not_asked_for("it offered files with another rule for names that are taken"));
        }
        self.check_entries(&offer.folder, offer.entries.iter())?;
        self.count_deletions(offer)
    }

    fn count_deletions(&self, offer: &Offer) -> Result<(), Refusal> {
        let Some(most) = self.most_deletions.filter(|_| offer.is_deletion()) else { return Ok(()) };
        let mut deletions = self.deletions.lock();
        let others: usize = deletions.iter().filter(|(job, _)| **job != offer.job).map(|(_, count)| count).sum();
        let count = offer.entries.len().max(deletions.get(&offer.job).copied().unwrap_or(0));
        if (others + count) as u64 > most {
            return Err(not_asked_for("it offered more deletions than --max-delete allows"));
        }
        deletions.insert(offer.job, count);
        Ok(())
    }

    pub fn check_entries<'a>(
        &self,
        folder: &RelativePath,
        mut entries: impl Iterator<Item = &'a Entry>,
    ) -> Result<(), Refusal> {
        if !folder.is_empty() {
            return Err(not_asked_for(&format!("it offered files for the folder {folder}")));
        }
        match entries.find(|entry| !self.includes(entry)) {
            Some(entry) => Err(not_asked_for(&format!("it offered {}", entry.path))),
            None => Ok(()),
        }
    }

    /// Whether the get could bring something of that name.
    pub fn covers(&self, path: &RelativePath, is_folder: bool) -> bool {
        let top = path.names().next().map(native_name);
        self.names.as_ref().is_none_or(|names| top.is_some_and(|top| names.iter().any(|name| name.matches(top))))
            && if is_folder { self.filter.allows_folder(path) } else { self.filter.allows_file(path) }
    }

    fn includes(&self, Entry { path, kind, .. }: &Entry) -> bool {
        match kind {
            EntryKind::File { .. } | EntryKind::Link(_) => self.covers(path, false),
            EntryKind::HardLink { to, .. } => self.covers(path, false) && self.covers(to, false),
            EntryKind::Folder => self.covers(path, true),
            &EntryKind::Deletion { is_folder, .. } => self.covers(path, is_folder),
            EntryKind::Stream => false,
        }
    }
}

fn not_asked_for(what: &str) -> Refusal {
    Refusal::permanent(RefusalCode::POLICY, format!("{what}, which was not asked for"))
}
