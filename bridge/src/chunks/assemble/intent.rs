//! The steps that change things. Each can be done again from any point, with the same result.
//!
//! The types here are kept in the ledger as a record.

use std::path::Path;
use std::sync::Arc;

use eoj_disk::names::{free_number, with_suffix};
use eoj_disk::source::Version;
use eoj_protocol::limits::MAX_NAME;
use eoj_protocol::types::RelativePath;
use serde::{Deserialize, Serialize};

use super::join::Joined;
use super::settings::USUAL_DONE_FOLDER;
use super::{Done, Event, Job};
use crate::Error;
use crate::chunks::files::{FileLocation, Found};
use crate::stream::go_on;

#[derive(Debug, Serialize, Deserialize)]
pub struct Intent {
    /// The side file if there is one, and then the list.
    pub papers: Vec<Known>,
    /// `None` for one that there is nothing more to do about.
    pub chunks: Vec<Option<Known>>,
    pub next: Next,
}

/// A file as it was read. Another that has its name by now is a later job's, and is left alone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Known {
    pub path: RelativePath,
    pub version: Version,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Next {
    Publish(Joined),
    Rename {
        ending: String,
    },
    /// In this folder under the done folder, if they are kept.
    PutAway(RelativePath),
}

impl Intent {
    fn files(&self) -> impl DoubleEndedIterator<Item = &Known> {
        self.chunks.iter().flatten().chain(&self.papers)
    }
}

impl Job<'_> {
    pub fn begin(&mut self, intent: Intent) -> Result<(), Error> {
        self.record(Some(&intent)).and_then(|()| self.carry_out(intent))
    }

    pub fn carry_out(&mut self, mut intent: Intent) -> Result<(), Error> {
        let (list, chunks) = (self.files.show(&self.files.at(self.list.clone())), intent.chunks.len());
        match intent.next.clone() {
            Next::Publish(joined) if self.publish(&joined)? => {
                intent.next = Next::PutAway(RelativePath::default());
                self.record(Some(&intent))?;
                self.clear_staging(&joined);
                (self.report)(joined.event(list, chunks));
            }
            Next::Publish(joined) => {
                self.record(None)?;
                self.clear_staging(&joined);
                return Err(Error::temporary(
                    "its name was taken, or its staging folder removed, while it was being published",
                ));
            }
            Next::Rename { ending } => {
                self.rename(std::mem::take(&mut intent.chunks), &ending)?;
                intent.next = Next::PutAway(RelativePath::default());
                self.record(Some(&intent))?;
                (self.report)(Event::Renamed { list, chunks });
            }
            Next::PutAway(_) => {}
        }
        self.put_away(intent).and_then(|()| self.record(None))
    }

    /// One that is gone has been renamed, and its consumer may have taken it.
    fn rename(&mut self, chunks: Vec<Option<Known>>, ending: &str) -> Result<(), Error> {
        let mut spots = Vec::new();
        for chunk in chunks.into_iter().flatten() {
            let spot = self.files.at(chunk.path.clone());
            if self.is_still(&chunk)? {
                let renamed = RelativePath::new([chunk.path.as_bytes(), ending.as_bytes()].concat())?;
                self.files.rename(&spot, &self.files.at(renamed))?;
            }
            spots.push(spot);
        }
        self.files.flush(&spots)
    }

    /// The list goes last, since a source waits for that before it uses the names again.
    fn put_away(&mut self, mut intent: Intent) -> Result<(), Error> {
        let archive = self.archive(&mut intent)?;
        let mut spots = Vec::new();
        for file in intent.files() {
            let from = self.files.at(file.path.clone());
            let to = archive.as_ref().map(|archive| archive.join(&file.path)).transpose()?;
            match (self.is_still(file)?, &to) {
                (true, Some(to)) => self.files.rename(&from, to)?,
                (true, None) => self.files.remove(&from)?,
                (false, _) => {}
            }
            spots.extend(to.into_iter().chain([from]));
        }
        self.files.flush(&spots)
    }

    /// The done folder or, if an earlier job has any of these names there, a folder in it. Either way the set stays whole.
    fn archive(&mut self, intent: &mut Intent) -> Result<Option<FileLocation>, Error> {
        let (Done::Move(named), Next::PutAway(chosen)) = (&self.settings.done, &intent.next) else { return Ok(None) };
        let top: Arc<Path> = named
            .as_ref()
            .map_or(Ok(self.files.homes()[0].join(USUAL_DONE_FOLDER)), |named| self.files.locate(named))?
            .into();
        let (stem, mut archive) = (self.stem().to_vec(), FileLocation { top: top.clone(), path: chosen.clone() });
        if !self.has_room(&archive, intent)? {
            let numbered = |number| {
                Ok::<_, Error>(FileLocation {
                    top: top.clone(),
                    path: RelativePath::new(with_suffix(&stem, number, MAX_NAME))?,
                })
            };
            let number = free_number(|number| self.has_room(&numbered(number)?, intent))?;
            archive = numbered(number.ok_or_else(|| Error::refused("every name in the done folder is taken"))?)?;
            intent.next = Next::PutAway(archive.path.clone());
            self.record(Some(intent))?;
        }
        Ok(Some(archive))
    }

    fn has_room(&mut self, archive: &FileLocation, intent: &Intent) -> Result<bool, Error> {
        for file in intent.files().rev() {
            // A power cut can leave this very file in both places.
            let is_another = |there: Found| there.version.inode == 0 || !file.version.looks_like(there.version);
            if self.files.find(&archive.join(&file.path)?)?.is_some_and(is_another) && self.is_still(file)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn is_still(&mut self, file: &Known) -> Result<bool, Error> {
        go_on(self.stop)?;
        Ok(self.find(&file.path)?.is_some_and(|now| file.version.looks_like(now.version)))
    }

    fn record(&self, intent: Option<&Intent>) -> Result<(), Error> {
        Ok(self.state.ledger.commit(|tables| tables.chunk_jobs().set(self.id, self.list, intent))?)
    }
}
