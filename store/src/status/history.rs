//! Searches of the past: by line of the audit trail, and by job.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::path::PathBuf;

use eoj_protocol::types::Timestamp;

use super::Pattern;
use crate::ledger::{JobKey, Label, Listing, Note, NoteKind, Query, Selection, Tables};

/// A line of the audit trail, and what to call its job.
pub struct Entry {
    pub note: Note,
    pub label: Option<Label>,
}

pub struct Past {
    /// For asking for the jobs before it.
    pub row: i64,
    pub key: JobKey,
    pub time: Timestamp,
    pub label: Label,
    pub has_receipt: bool,
    /// Its last lines, oldest first.
    pub notes: Vec<Note>,
}

/// With a `name`, a job is called by its first path that matches.
pub fn each_entry(
    tables: &Tables,
    wanted: &Selection,
    name: Option<&Pattern>,
    mut visit: impl FnMut(Entry) -> ControlFlow<()>,
) -> Query<()> {
    // A job's lines come close together.
    let mut recent: HashMap<JobKey, Option<Label>> = HashMap::new();
    tables.each_note(wanted, |note| {
        let key = note.job.map(|job| JobKey { role: note.role, partner: note.partner.clone(), job });
        if let Some(key) = key.as_ref().filter(|key| !recent.contains_key(key)) {
            if recent.len() > 4096 {
                recent.clear();
            }
            let label = match name {
                Some(name) => tables.listing(key)?.and_then(|listing| called_by(&listing, name)),
                None => tables.label(key)?,
            };
            recent.insert(key.clone(), label);
        }
        let label = key.and_then(|key| recent.get(&key)?.clone());
        let is_wanted = label.is_some() || name.is_none_or(|name| name.is_in(&note.detail));
        Ok(if is_wanted { visit(Entry { note, label }) } else { ControlFlow::Continue(()) })
    })
}

/// The newest jobs before that row whose id, partner or any path has `text`.
pub fn history(tables: &Tables, text: &Pattern, below: i64, most: usize) -> Query<Vec<Past>> {
    let mut found = Vec::new();
    tables.each_listing(below, &[0], |row, listing| {
        let is_named = || text.is_in(listing.key.partner.as_str()) || text.is_in(&listing.key.job.to_string());
        if let Some(label) = called_by(&listing, text).or_else(|| is_named().then(|| listing.label.clone())) {
            let (has_receipt, notes) = (tables.has_proof(&listing.key)?, last_notes(tables, &listing.key)?);
            found.push(Past { row, key: listing.key, time: listing.time, label, has_receipt, notes });
        }
        Ok(if found.len() < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    Ok(found)
}

impl Past {
    /// The kind of its last line, or of the one that counts most.
    pub fn outcome(&self) -> &str {
        match self.notes.last() {
            _ if self.has_receipt => NoteKind::Published.as_str(),
            Some(note) => &note.kind,
            None => NoteKind::Offered.as_str(),
        }
    }
}

pub(super) fn last_notes(tables: &Tables, key: &JobKey) -> Query<Vec<Note>> {
    const MOST: usize = 30;
    let wanted = Selection {
        job: Some(key.job),
        partner: Some(key.partner.clone()),
        newest_first: true,
        ..Selection::default()
    };
    let mut notes = Vec::new();
    tables.each_note(&wanted, |note| {
        notes.extend((note.role == key.role).then_some(note));
        Ok(if notes.len() < MOST { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    notes.reverse();
    Ok(notes)
}

fn called_by(listing: &Listing, name: &Pattern) -> Option<Label> {
    listing
        .paths()
        .find(|path| name.matches(path))
        .map(|path| Label { name: PathBuf::from(path), ..listing.label.clone() })
}
