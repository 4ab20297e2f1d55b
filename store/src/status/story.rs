//! What became of one file, or what it waits for.

use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use eoj_protocol::signed::{Content, Outcome};
use eoj_protocol::types::{Hash, Printable, RelativePath, Timestamp};

use super::history::last_notes;
use super::{Overview, Scope, Standing};
use crate::fs::{Disk, RealDisk};
use crate::ledger::{JobKey, Listing, Note, NoteKind, Query, Role, Selection, Tables};
use crate::live::Snapshot;

/// A name that is used every day has a long past.
const MOST_CHAPTERS: usize = 5;

pub struct Story {
    pub path: PathBuf,
    /// What keeps the file that is there now from being sent, if it is in no job.
    pub pending: Option<String>,
    /// Newest first.
    pub chapters: Vec<Chapter>,
}

/// One job that had the file.
pub struct Chapter {
    pub key: JobKey,
    pub path: PathBuf,
    pub time: Timestamp,
    pub fate: Fate,
    /// If the job has not ended, or has a step left.
    pub standing: Option<Standing>,
    pub notes: Vec<Note>,
}

pub enum Fate {
    /// `path` is under the sender's folder at the receiver.
    Delivered {
        time: Timestamp,
        path: RelativePath,
        file: Option<(u64, Hash)>,
    },
    /// The job has a receipt, which says this of the file.
    LeftOut(String),
    NoReceipt,
}

impl Story {
    /// A path that no job has is also tried as the end of one, so that a name alone will do.
    pub fn of(tables: &Tables, processes: &[Snapshot], typed: &Path) -> Query<Self> {
        let path: PathBuf = std::path::absolute(typed).unwrap_or_else(|_| typed.into()).components().collect();
        let in_resolved_folder = path
            .parent()
            .zip(path.file_name())
            .and_then(|(folder, name)| Some(RealDisk.resolve(folder).ok()?.join(name)));
        let spellings = [Some(path.clone()), in_resolved_folder].into_iter().flatten().collect::<Vec<_>>();
        let mut chapters = find(tables, processes, &path, |other| spellings.iter().any(|path| path == other))?;
        let pending = pending(tables, processes, &spellings, chapters.first())?;
        if chapters.is_empty() && pending.is_none() && typed.is_relative() {
            let end: PathBuf = typed.components().filter(|name| *name != Component::CurDir).collect();
            chapters = find(tables, processes, &path, |other| other.ends_with(&end))?;
        }
        Ok(Self { path, pending, chapters })
    }
}

impl Chapter {
    /// A word that programs depend on, and the reason.
    pub fn verdict(&self) -> (&'static str, String) {
        match (&self.fate, &self.standing, self.notes.last()) {
            (Fate::Delivered { .. }, ..) => ("delivered", String::new()),
            (Fate::LeftOut(reason), ..) => ("undelivered", reason.clone()),
            (_, Some(job), _) => (job.state.as_str(), job.reason.clone()),
            (_, _, Some(note)) if [NoteKind::Offered, NoteKind::Missing].iter().all(|&kind| !note.is(kind)) => {
                ("undelivered", format!("{}: {}", note.kind, note.detail))
            }
            _ => ("undelivered", "it was cut off, or has only just begun".into()),
        }
    }
}

fn find(tables: &Tables, processes: &[Snapshot], path: &Path, is_it: impl Fn(&Path) -> bool) -> Query<Vec<Chapter>> {
    let (name, mut chapters) = (path.file_name().unwrap_or_default().as_bytes(), Vec::new());
    tables.each_listing(i64::MAX, &[b"/", name, b"\0"].concat(), |_, listing| {
        if let Some((index, path)) = listing.paths().enumerate().find(|(_, path)| is_it(path)) {
            let (key, fate) = (listing.key.clone(), fate(tables, &listing, index)?);
            let standing =
                Overview::gather(tables, processes, Scope::Job(key.job))?.jobs.into_iter().find(|job| job.key == key);
            chapters.push(Chapter {
                notes: last_notes(tables, &key)?,
                key,
                path: path.into(),
                time: listing.time,
                fate,
                standing,
            });
        }
        Ok(if chapters.len() < MOST_CHAPTERS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    Ok(chapters)
}

fn fate(tables: &Tables, listing: &Listing, index: usize) -> Query<Fate> {
    let Some(Ok((manifest, receipt))) = tables.proof_of(&listing.key)?.map(|proof| proof.open()) else {
        return Ok(Fate::NoReceipt);
    };
    let Some((entry, outcome)) = manifest.entries.get(index).zip(receipt.outcomes.get(index)) else {
        return Ok(Fate::NoReceipt);
    };
    Ok(match outcome {
        Outcome::Refused(refusal) => Fate::LeftOut(refusal.to_string()),
        Outcome::Skipped => Fate::LeftOut("its name was taken, so it was skipped".into()),
        Outcome::Withdrawn => Fate::LeftOut("it changed, or could not be read".into()),
        Outcome::Published | Outcome::Renamed(_) | Outcome::Unchanged => Fate::Delivered {
            time: receipt.published,
            path: outcome.final_path(&entry.path).and_then(|path| manifest.folder.join(&path)).unwrap_or_default(),
            file: if let Content::File { size, hash } = entry.content { Some((size, hash)) } else { None },
        },
    })
}

fn pending(
    tables: &Tables,
    processes: &[Snapshot],
    spellings: &[PathBuf],
    last: Option<&Chapter>,
) -> Query<Option<String>> {
    let watched = processes.iter().filter(|process| process.role == Role::Sender).flat_map(|process| &process.folders);
    if let Some(known) =
        watched.clone().flat_map(|folder| &folder.reasons).find(|known| spellings.contains(&known.path))
    {
        return Ok(Some(known.reason.clone()));
    }
    let Ok(stat) = crate::source::stat(&spellings[0], crate::source::Links::Keep) else { return Ok(None) };
    // A listing's time is in whole seconds.
    if stat.kind == crate::fs::Kind::Folder
        || last.is_some_and(|last| last.key.role == Role::Receiver || stat.modified.seconds() <= last.time.seconds())
    {
        return Ok(None);
    }
    if let Some(folder) = watched.into_iter().find(|folder| spellings.iter().any(|path| path.starts_with(&folder.path)))
    {
        let usual = "it has not settled yet, or its name is one that the route passes over";
        return Ok(Some(folder.paused.clone().unwrap_or(usual.into())));
    }
    // A source that could not even be offered is in no job.
    let (start, mut why) = (format!("{}: ", Printable::path(&spellings[0])), None);
    let since = last.map(|last| last.time);
    tables.each_note(&Selection { since, newest_first: true, ..Selection::default() }, |note| {
        why = note.detail.strip_prefix(&start).filter(|_| note.job.is_none()).map(String::from);
        Ok(if why.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok(why.or(last.map(|_| "it has been changed since it was last sent".into())))
}
