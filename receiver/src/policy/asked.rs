//! What a get has asked for. It takes nothing else, whatever the far end offers.

use eoj_disk::{FarPath, Filter, NamePattern};
use eoj_protocol::types::{Invalid, native_name};
use eoj_protocol::wire::{Entry, EntryKind, FileRequest, Offer, OnConflict, Refusal, RefusalCode, RequestAction};

pub struct Asked {
    /// For the names at the top of the folder. `None` if it has asked for all that is in a far folder.
    names: Option<Vec<NamePattern>>,
    filter: Filter,
    on_conflict: OnConflict,
}

impl Asked {
    pub fn new(request: &FileRequest) -> Result<Self, Invalid> {
        let RequestAction::Get(get) = &request.action else { return Err(Invalid::new("a listing brings no files")) };
        let paths = request.paths.iter().map(|path| FarPath::parse(path)).collect::<Result<Vec<_>, _>>()?;
        let names = paths.into_iter().map(|path| path.last).collect();
        Ok(Self { names, filter: Filter::of(&request.selection)?, on_conflict: get.on_conflict })
    }

    pub fn check(&self, offer: &Offer) -> Result<(), Refusal> {
        let why = if !offer.folder.is_empty() {
            format!("it offered files for the folder {}", offer.folder)
        } else if offer.on_conflict != self.on_conflict {
            "it offered files with another rule for names that are taken".into()
        } else if let Some(entry) = offer.entries.iter().find(|entry| !self.includes(entry)) {
            format!("it offered {}", entry.path)
        } else {
            return Ok(());
        };
        Err(Refusal::permanent(RefusalCode::POLICY, format!("{why}, which was not asked for")))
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
