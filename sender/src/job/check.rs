//! The last look at a job's sources, before its manifest fixes what it holds. It may read whole files.

use eoj_disk::source::{FolderCache, SourceFolder};
use eoj_protocol::signed::Content;
use eoj_protocol::wire::EntryKind;

use super::plan::{Plan, Problem};
use super::read::problem_of;
use super::state::Job;
use crate::source::Source;

/// What was read from a source.
pub struct Expected {
    entry: usize,
    content: Content,
    /// Whether any of it had to cross.
    was_sent: bool,
}

impl Expected {
    /// Call it once every chunk is hashed.
    pub fn of(job: &Job) -> Vec<Self> {
        let plan = job.plan();
        // A folder changes whenever a name in it does, which is no matter.
        let can_change =
            |entry: usize| matches!(plan.offer.entries[entry].kind, EntryKind::File { .. } | EntryKind::Link(_));
        let entries = (0..plan.sources.len()).filter(|&entry| job.problems()[entry].is_none() && can_change(entry));
        let was_sent = |entry| plan.layout.chunks_of(entry).any(|number| job.was_sent(number));
        entries.map(|entry| Self { entry, content: job.content(entry), was_sent: was_sent(entry) }).collect()
    }
}

/// Returns the entries whose sources no longer have what was read from them.
pub fn check_sources(plan: &Plan, expected: &[Expected]) -> Vec<(usize, Problem)> {
    let mut folders = FolderCache::default();
    expected.iter().filter_map(|expected| Some((expected.entry, check(plan, &mut folders, expected).err()?))).collect()
}

fn check(plan: &Plan, folders: &mut FolderCache, expected: &Expected) -> Result<(), Problem> {
    let (entry, source) = (&plan.offer.entries[expected.entry], &plan.sources[expected.entry]);
    let folder = folders.folder_of(&source.at).map_err(|why| problem_of(source, &why))?;
    match source.version_with(&folder, &expected.content).map_err(|why| problem_of(source, &why))? {
        None => Err(Problem::Changed),
        // The receiver knows a target that is the source itself by the time of change that it was offered. One
        // that lacked some of the content is another file.
        Some(now) if now != source.version && entry.source.is_some() && !expected.was_sent => Err(Problem::Changed),
        Some(_) if entry.has_data() && entry.size() == 0 => check_empty(source, &folder),
        Some(_) => Ok(()),
    }
}

/// It has had no chunks to read.
fn check_empty(source: &Source, folder: &SourceFolder) -> Result<(), Problem> {
    match source.open_in(folder).and_then(|file| file.ends_at(0)) {
        Ok(true) => Ok(()),
        Ok(false) => Err(problem_of(source, &std::io::ErrorKind::UnexpectedEof.into())),
        Err(why) => Err(problem_of(source, &why)),
    }
}
