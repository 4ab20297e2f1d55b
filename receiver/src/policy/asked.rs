//! What a get has asked for. It takes nothing else, whatever the far end offers.

use eoj_disk::{FarPath, Filter, NamePattern};
use eoj_protocol::types::{Invalid, RelativePath, native_name};
use eoj_protocol::wire::{Entry, EntryKind, FileRequest, Offer, OnConflict, Refusal, RefusalCode};

pub struct Asked {
    /// For the names at the top of the folder. `None` if it has asked for all that is in a far folder.
    names: Option<Vec<NamePattern>>,
    filter: Filter,
    on_conflict: OnConflict,
    is_dry_run: bool,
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
        })
    }

    pub fn check(&self, offer: &Offer) -> Result<(), Refusal> {
        if self.is_dry_run {
            return Err(not_asked_for("it offered files in a dry run"));
        }
        if offer.on_conflict != self.on_conflict {
            return Err(not_asked_for("it offered files with another rule for names that are taken"));
        }
        self.check_entries(&offer.folder, &offer.entries)
    }

    pub fn check_entries(&self, folder: &RelativePath, entries: &[Entry]) -> Result<(), Refusal> {
        if !folder.is_empty() {
            return Err(not_asked_for(&format!("it offered files for the folder {folder}")));
        }
        match entries.iter().find(|entry| !self.includes(entry)) {
            Some(entry) => Err(not_asked_for(&format!("it offered {}", entry.path))),
            None => Ok(()),
        }
    }

    fn includes(&self, Entry { path, kind, .. }: &Entry) -> bool {
        let top = native_name(path.names().next().unwrap_or_default());
        self.names.as_ref().is_none_or(|names| names.iter().any(|name| name.matches(top)))
            && match kind {
                EntryKind::File { .. } | EntryKind::Link(_) => self.filter.allows_file(path),
                EntryKind::Folder => self.filter.allows_folder(path),
                EntryKind::Stream => false,
            }
    }
}

fn not_asked_for(what: &str) -> Refusal {
    Refusal::permanent(RefusalCode::POLICY, format!("{what}, which was not asked for"))
}
