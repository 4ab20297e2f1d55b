//! Decides whether a job is whole, and touches nothing.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use eoj_disk::source::Version;
use eoj_disk::system;
use eoj_protocol::types::{Hash, Invalid, RelativePath};

use super::intent::{Intent, Known, Next};
use super::{Goal, Incomplete, Job};
use crate::Error;
use crate::chunks::files::{Found, Writers};
use crate::chunks::list::{HASHES_ENDING, Hashes, LARGEST_MIB, check_agreement, read_hashes, read_list};
use crate::stream::{Sink, go_on, hashed};

pub enum Verdict {
    /// It is finished, or its list has gone.
    Over,
    /// It may be whole, and will have settled after this long.
    Young(Duration),
    Incomplete(Incomplete),
}

/// What earlier looks at a job have shown.
#[derive(Default)]
pub struct Memory {
    /// Since when each file has been seen in that version.
    seen: HashMap<RelativePath, (Version, Instant)>,
    /// It has been given time to settle, so that what is unsettled now is really being written.
    has_waited: bool,
    /// Spares reading the chunks again while nothing has changed.
    damaged: Vec<Known>,
    pub clash: Option<super::join::Clash>,
    pub refusal: Option<String>,
}

/// A job with all of its files there.
pub struct Whole {
    /// The side file if there is one, and then the list.
    pub papers: Vec<Known>,
    pub chunks: Vec<Chunk>,
    pub mode: Option<u16>,
}

pub struct Chunk {
    pub file: Known,
    pub hash: Option<Hash>,
    /// `file` has the new name already.
    pub is_renamed: bool,
}

/// The files of one look that have yet to settle, and how long the last of them needs.
#[derive(Default)]
struct Young {
    paths: Vec<RelativePath>,
    needs: Duration,
}

impl Job<'_> {
    pub fn survey_and_finish(&mut self, memory: &mut Memory) -> Result<Verdict, Error> {
        let whole = match self.survey(memory)? {
            Ok(whole) => whole,
            Err(verdict) => return Ok(verdict),
        };
        let next = match self.settings.goal.clone() {
            Goal::Join { into, on_conflict, mode } => self.join(&whole, &into, on_conflict, mode, &mut memory.clash)?,
            Goal::Rename { ending } if whole.chunks[0].hash.is_none() => Ok(Next::Rename { ending }),
            Goal::Rename { ending } => self.copy_to(&whole, &mut |_| Ok(()))?.map(|()| Next::Rename { ending }),
        };
        match next {
            Ok(next) => {
                let chunks = whole.chunks.into_iter().map(|chunk| (!chunk.is_renamed).then_some(chunk.file)).collect();
                self.begin(Intent { papers: whole.papers, chunks, next }).map(|()| Verdict::Over)
            }
            Err(lack) => {
                let damaged =
                    whole.chunks.into_iter().map(|chunk| chunk.file).filter(|file| lack.damaged.contains(&file.path));
                memory.damaged = damaged.chain(whole.papers).collect();
                Ok(Verdict::Incomplete(lack))
            }
        }
    }

    /// Reads the chunks in order. What the sink got counts only if they match their hashes, and nothing has changed.
    pub fn copy_to(&mut self, whole: &Whole, sink: Sink) -> Result<Result<(), Incomplete>, Error> {
        let mut lack = Incomplete { total: whole.chunks.len(), ..Incomplete::default() };
        for Chunk { file, hash, .. } in &whole.chunks {
            let (spot, mut size) = (self.files.at(file.path.clone()), 0);
            let sink = &mut |piece: &[u8]| {
                size += piece.len() as u64;
                go_on(self.stop).and_then(|()| sink(piece))
            };
            let matches = match hash {
                Some(hash) => hashed(&mut |sink| self.files.read(&spot, sink), sink)? == *hash,
                None => self.files.read(&spot, sink).map(|()| true)?,
            };
            match (size == file.version.size, matches) {
                (false, _) => lack.unsettled.push(file.path.clone()),
                (true, false) => lack.damaged.push(file.path.clone()),
                (true, true) => lack.found += 1,
            }
        }
        for (index, file) in whole.chunks.iter().map(|chunk| &chunk.file).chain(&whole.papers).enumerate() {
            if lack.found == lack.total && self.find(&file.path)?.is_none_or(|now| now.version != file.version) {
                lack.found -= usize::from(index < lack.total);
                lack.unsettled.push(file.path.clone());
            }
        }
        Ok(if lack.found == lack.total && lack.unsettled.is_empty() { Ok(()) } else { Err(lack) })
    }

    fn survey(&mut self, memory: &mut Memory) -> Result<Result<Whole, Verdict>, Error> {
        let Some(list) = self.find(self.list)? else {
            let is_listed = self.files.names()?.iter().any(|name| name == self.list.as_bytes());
            let is_hidden = is_listed && self.find(self.list)?.is_none();
            return if is_hidden {
                Err(Error::refused("the server lists it, and gives no size; it must allow SIZE"))
            } else {
                Ok(Err(Verdict::Over))
            };
        };
        let side_path = RelativePath::new([self.stem(), HASHES_ENDING.as_bytes()].concat())?;
        let side = self.find(&side_path)?.map(|side| (side_path, side));
        let (mut young, mut papers) = (Young::default(), Vec::new());
        for (path, found) in side.iter().cloned().chain([(self.list.clone(), list)]) {
            young.add(&path, memory.settles_in(&path, found, self.settings.settle));
            papers.push(Known { path, version: found.version });
        }
        let (paths, hashes) = match self.read_papers(side.as_ref().map(|(path, _)| path))? {
            Ok(read) => read,
            Err(why) if young.paths.is_empty() => return Err(why.into()),
            // What is wrong with it may only be that it is not all there yet.
            Err(_) => return Ok(Err(young.verdict(memory, Incomplete::default()))),
        };
        // Hashes for just these chunks show that the list is whole, and will show that of each chunk.
        if hashes.as_ref().is_some_and(|hashes| hashes.len() == paths.len()) && list.writers != Writers::Some {
            young = Young::default();
        }

        for own in self.settings.own_folders(self.files)? {
            if let Some(path) = paths.iter().find(|path| path.as_path().starts_with(&own)) {
                return Err(Error::refused(format!(
                    "it names {path}, which is in a folder for jobs that are finished"
                )));
            }
        }

        let mut lack = Incomplete { total: paths.len(), ..Incomplete::default() };
        let mut whole = Whole { papers, chunks: Vec::new(), mode: None };
        let has_same_papers = whole.papers.iter().all(|paper| memory.damaged.contains(paper));
        for path in paths {
            go_on(self.stop)?;
            let hash = hashes.as_ref().and_then(|hashes| hashes.get(&path)).copied();
            let (own, renamed) = (self.find(&path)?, self.find_renamed(&path)?);
            // Another run may have stopped half-way. An older file of that name is an earlier job's.
            let follows_on = lack.missing.is_empty() && whole.chunks.last().is_none_or(|last| last.is_renamed);
            let is_ours = |found: &Found| {
                follows_on && (hash.is_some() || found.version.changed >= list.version.changed && found.mode.is_some())
            };
            let (path, found, is_renamed) = match (own, renamed) {
                (Some(found), None) => (path, found, false),
                (None, Some((new, found))) if is_ours(&found) => (new, found, true),
                (own, renamed) => {
                    lack.found += usize::from(own.is_some());
                    lack.missing.extend(own.is_none().then_some(path));
                    lack.in_the_way.extend(renamed.map(|(new, _)| new));
                    continue;
                }
            };
            let settle = if hash.is_some() || is_renamed { Duration::ZERO } else { self.settings.settle };
            let (needs, file) = (memory.settles_in(&path, found, settle), Known { path, version: found.version });
            young.add(&file.path, needs);
            if has_same_papers && memory.damaged.contains(&file) {
                lack.damaged.push(file.path.clone());
            } else if needs.is_none() {
                lack.found += 1;
            }
            whole.mode = whole.mode.or(found.mode);
            whole.chunks.push(Chunk { file, hash, is_renamed });
        }
        let is_whole = lack.found == lack.total && lack.in_the_way.is_empty() && young.paths.is_empty();
        Ok(if is_whole { Ok(whole) } else { Err(young.verdict(memory, lack)) })
    }

    #[expect(clippy::type_complexity, reason = "a fault in the files is not a failure to read them")]
    fn read_papers(
        &mut self,
        side: Option<&RelativePath>,
    ) -> Result<Result<(Vec<RelativePath>, Option<Hashes>), Invalid>, Error> {
        let (list, hashes) = (self.read_whole(self.list)?, side.map(|side| self.read_whole(side)).transpose()?);
        let homes = self.files.homes();
        Ok(read_list(&list, self.stem(), homes).and_then(|chunks| {
            let Some((side, bytes)) = side.zip(hashes) else { return Ok((chunks, None)) };
            let hashes = read_hashes(&bytes, homes).map_err(|why| Invalid(format!("in {side}: {why}")))?;
            check_agreement(&chunks, &hashes, self.stem()).map(|()| (chunks, Some(hashes)))
        }))
    }

    fn read_whole(&mut self, path: &RelativePath) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        self.files.read(&self.files.at(path.clone()), &mut |piece| {
            bytes.extend(piece);
            let too_long = || Error::refused(format!("{path} is over the limit of {LARGEST_MIB} MiB"));
            (bytes.len() as u64 <= LARGEST_MIB << 20).then_some(()).ok_or_else(too_long)
        })?;
        Ok(bytes)
    }

    fn find_renamed(&mut self, chunk: &RelativePath) -> Result<Option<(RelativePath, Found)>, Error> {
        let Goal::Rename { ending } = &self.settings.goal else { return Ok(None) };
        let path = RelativePath::new([chunk.as_bytes(), ending.as_bytes()].concat())?;
        Ok(self.find(&path)?.map(|found| (path, found)))
    }

    pub fn find(&mut self, path: &RelativePath) -> Result<Option<Found>, Error> {
        self.files.find(&self.files.at(path.clone()))
    }
}

impl Memory {
    /// `None` if it has settled.
    fn settles_in(&mut self, path: &RelativePath, found: Found, settle: Duration) -> Option<Duration> {
        let first = self.seen.entry(path.clone()).or_insert((found.version, Instant::now()));
        if first.0 != found.version {
            *first = (found.version, Instant::now());
        }
        let quiet_for = match found.writers {
            Writers::Some => return Some(settle),
            Writers::NoneSince(changed) => system::now().since(changed).max(first.1.elapsed()),
            Writers::Unknown => first.1.elapsed(),
        };
        Some(settle.saturating_sub(quiet_for)).filter(|left| !left.is_zero())
    }
}

impl Young {
    fn add(&mut self, path: &RelativePath, needs: Option<Duration>) {
        self.paths.extend(needs.map(|_| path.clone()));
        self.needs = self.needs.max(needs.unwrap_or_default());
    }

    /// A job gets one wait to settle before it is reported, so that the report says what it really lacks.
    fn verdict(self, memory: &mut Memory, lack: Incomplete) -> Verdict {
        memory.has_waited = !self.paths.is_empty() && !memory.has_waited;
        match memory.has_waited {
            true => Verdict::Young(self.needs),
            false => Verdict::Incomplete(Incomplete { unsettled: self.paths, ..lack }),
        }
    }
}
