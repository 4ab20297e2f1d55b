//! The last look at a job's sources, before its manifest fixes what it holds. It may read whole files.

use std::sync::Arc;

use eoj_agent::{Coalescer, blocking};
use eoj_disk::source::{FolderCache, SourceFolder};
use eoj_protocol::limits::MIB;
use eoj_protocol::signed::Content;
use eoj_protocol::wire::EntryKind;

use super::plan::{Plan, Problem};
use super::read::problem_of;
use super::state::Job;
use crate::source::Source;

/// Small jobs that are due together share a thread and their open folders, which cost each more than its files do.
#[derive(Clone)]
pub struct Checker(Arc<Coalescer<Unchecked, Problems>>);

struct Unchecked {
    plan: Arc<Plan>,
    expected: Vec<Expected>,
}

/// The entries whose sources no longer have what was read from them.
pub type Problems = Vec<(usize, Problem)>;

/// What was read from a source.
pub struct Expected {
    entry: usize,
    content: Content,
    /// Whether any of it had to cross.
    was_sent: bool,
}

impl Checker {
    pub fn new() -> Self {
        Self(Coalescer::new(|jobs: Vec<Unchecked>| {
            let mut folders = FolderCache::default();
            jobs.iter().map(|job| check_sources(&job.plan, &job.expected, &mut folders)).collect()
        }))
    }

    pub async fn check(self, plan: Arc<Plan>, expected: Vec<Expected>) -> Problems {
        // A long read must not hold up the other jobs.
        if plan.bytes() > MIB {
            return blocking(move || check_sources(&plan, &expected, &mut FolderCache::default())).await;
        }
        self.0.run(Unchecked { plan, expected }).await.expect("a check of sources has panicked")
    }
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

fn check_sources(plan: &Plan, expected: &[Expected], folders: &mut FolderCache) -> Problems {
    expected.iter().filter_map(|expected| Some((expected.entry, check(plan, folders, expected).err()?))).collect()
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
