use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use eoj_agent::{Lock, State};
use eoj_disk::names::strip_ending;
use eoj_disk::{Context, Disk};
use eoj_protocol::types::{Hash, RelativePath};
use tokio_util::sync::CancellationToken;

use super::inspect::{JobState, Observed};
use super::intent::Intent;
use super::job::Job;
use super::settings::{Event, Scan, Settings};
use crate::chunks::Location;
use crate::chunks::files::Files;
use crate::chunks::list::LIST_ENDING;
use crate::stream::go_on;
use crate::{Error, ErrorKind};

pub struct Assembler {
    settings: Settings,
    disk: Arc<dyn Disk>,
    state: State,
    /// Marks this folder's rows in the ledger, and its files in the staging folder.
    id: Hash,
    _lock: Lock,
    /// Dropped after a failure, since it may be the connection that failed.
    files: Option<Box<dyn Files>>,
    waits: HashMap<RelativePath, Wait>,
    stop: CancellationToken,
    report: Box<dyn Fn(Event) + Send>,
}

/// A job that could not be finished yet.
#[derive(Default)]
struct Wait {
    until: Option<Instant>,
    /// `None` while it has only had no time to settle.
    failure: Option<JobError>,
    observed: Observed,
}

#[derive(Clone, Copy, PartialEq)]
enum JobError {
    Incomplete,
    Refused,
}

impl Assembler {
    pub fn new(
        disk: Arc<dyn Disk>,
        state: State,
        settings: Settings,
        stop: CancellationToken,
        report: impl Fn(Event) + Send + 'static,
    ) -> Result<Self, Error> {
        let id = settings.from.id(&*disk)?;
        let busy = || Error::temporary("another `eoj assemble` is using that folder");
        let _lock = state.try_lock(id)?.ok_or_else(busy)?;
        let files = settings.from.open(&disk);
        let files = match (&settings.from, files) {
            // A server may come back, and each pass says so until it does.
            (Location::Server(_), Err(error)) if error.kind == ErrorKind::Temporary => None,
            (_, files) => Some(files?),
        };
        if let Location::Folder(path) = &settings.from {
            disk.open(path).context("open", || path).map_err(Error::config)?;
        }
        files.as_deref().map(|files| settings.check(files)).transpose()?;
        Ok(Self { settings, disk, state, id, _lock, files, waits: HashMap::new(), stop, report: Box::new(report) })
    }

    /// Takes up each job whose time has come, oldest first. An error is for the whole folder.
    pub fn pass(&mut self) -> Result<Scan, Error> {
        let mut intents: BTreeMap<_, Intent> =
            self.state.ledger.read(|tables| tables.chunk_jobs().all(self.id))?.into_iter().collect();
        let listed = self.with_files(|_, files| lists(files))?;
        let mut lists: Vec<_> = intents.keys().cloned().collect();
        lists.extend(listed.into_iter().filter(|list| !intents.contains_key(list)));
        let known: std::collections::HashSet<_> = lists.iter().collect();
        self.waits.retain(|list, _| known.contains(list));

        lists.retain(|list| {
            self.waits.get(list).and_then(|wait| wait.until).is_none_or(|until| until <= Instant::now())
        });
        if lists.len() > 1 {
            self.with_files(|_, files| {
                let mut age = |list: &RelativePath| {
                    files.find(&files.at(list.clone())).ok().flatten().map(|found| found.version.modified)
                };
                lists.sort_by_cached_key(|list| (!intents.contains_key(list), age(list), list.clone()));
                Ok(())
            })?;
        }
        for list in lists {
            go_on(&self.stop)?;
            self.take_up(intents.remove(&list), list)?;
        }
        let refused = self.waits.values().filter(|wait| wait.failure == Some(JobError::Refused)).count();
        let settling = self.waits.values().filter(|wait| wait.failure.is_none()).filter_map(|wait| wait.until);
        Ok(Scan {
            incomplete: self.waits.len() - refused,
            refused,
            settles_in: settling.max().map(|until| until.saturating_duration_since(Instant::now())),
        })
    }

    fn take_up(&mut self, intent: Option<Intent>, list: RelativePath) -> Result<(), Error> {
        let mut observed = self.waits.remove(&list).unwrap_or_default().observed;
        let mut shown = String::new();
        let job_state = self.with_files(|this, files| {
            shown = files.show(&files.at(list.clone()));
            let Self { settings, disk, state, id, stop, report, .. } = this;
            let job = &mut Job { settings, disk: &**disk, state, id: *id, files, list: &list, stop, report };
            match intent {
                Some(intent) => job.carry_out(intent).map(|()| JobState::Over),
                None => job.inspect_and_finish(&mut observed),
            }
        });
        let (pause, failure) = match job_state {
            Ok(JobState::Over) => return Ok(()),
            Ok(JobState::Unsettled(pause)) => (pause, None),
            Ok(JobState::Incomplete(incomplete)) => {
                (self.report)(Event::Incomplete { list: shown, incomplete });
                (self.settings.recheck, Some(JobError::Incomplete))
            }
            Err(error) if shown.is_empty() || error.kind == ErrorKind::Stopped => return Err(error),
            Err(Error { kind: ErrorKind::Temporary, message }) => {
                (self.report)(Event::Failed { list: shown, reason: message });
                (self.settings.recheck, Some(JobError::Incomplete))
            }
            Err(Error { message, .. }) => {
                if observed.refusal.replace(message.clone()).as_ref() != Some(&message) {
                    (self.report)(Event::Refused { list: shown, reason: message });
                }
                (self.settings.recheck, Some(JobError::Refused))
            }
        };
        let until = Instant::now() + pause.min(Duration::from_secs(1 << 30));
        self.waits.insert(list, Wait { until: Some(until), failure, observed });
        Ok(())
    }

    fn with_files<T>(&mut self, work: impl FnOnce(&Self, &mut dyn Files) -> Result<T, Error>) -> Result<T, Error> {
        let mut files = match self.files.take() {
            Some(files) => files,
            None => {
                self.settings.from.open(&self.disk).and_then(|files| self.settings.check(&*files).map(|()| files))?
            }
        };
        let value = work(self, &mut *files)?;
        self.files = Some(files);
        Ok(value)
    }
}

fn lists(files: &mut dyn Files) -> Result<Vec<RelativePath>, Error> {
    // A Mac leaves a `._` file beside each one that it copies.
    let is_list = |name: &Vec<u8>| strip_ending(name, LIST_ENDING).is_some() && !name.starts_with(b"._");
    Ok(files.names()?.into_iter().filter(is_list).filter_map(|name| RelativePath::new(name).ok()).collect())
}
