//! Looks at the destination and the staging folder before any data is sent: what is in the way, and what is here already.

use std::sync::Arc;

use eoj_protocol::chunk::Layout;
use eoj_protocol::limits::MIB;
use eoj_protocol::signed::Outcome;
use eoj_protocol::types::{Printable, RelativePath};
use eoj_protocol::wire::{EntryKind, Offer, Refusal, RefusalCode, SourceId};
use eoj_store::fs::{Kind, Stat};
use eoj_store::{Context, Error};

use super::assembly::{Assembly, Progress, Target};
use super::budget::Grant;
use super::chunks::{Chunks, State};
use crate::error::Failure;
use crate::publish::conflict;
use crate::shared::{Sender, Shared};
use crate::staging::{Claim, Partial, PartialName, Record};
use crate::tree::Tree;

/// A smaller file is hashed again after an interruption sooner than a record for it is kept.
const RECORDED_FROM: u64 = 16 * MIB;
/// Up to this many files stay open, and each gets its own flush.
const FEW_FILES: usize = 8;

/// What admission found and reserved.
pub struct Admitted {
    pub offer: Offer,
    pub layout: Layout,
    pub names: Vec<PartialName>,
    pub largest_message: usize,
    pub most_arriving: usize,
    pub claim: Claim,
    pub grant: Grant,
}

/// What the file with an entry's final name means for it.
enum Prospect {
    /// Nothing is in the way, or the sender has said what to do about it.
    Send,
    /// The file there may have some of the chunks, or be the same.
    Compare(Stat),
    /// The link there is the same.
    SameLink(Stat),
    Settled(Outcome),
}

pub fn survey(shared: Arc<Shared>, sender: Sender, admitted: Admitted) -> Result<Assembly, Failure> {
    let Admitted { offer, layout, names, largest_message, most_arriving, claim, grant } = admitted;
    let terms = shared.rulebook().terms(&shared.root.path, &sender.name, &offer.folder)?;
    let paths = terms.final_paths(&sender.name, &offer).map_err(Failure)?;
    let staging = shared.root.enter(&shared.state.ledger, &terms.landing)?;
    check_writable(&staging.tree)?;

    let is_few = offer.entries.iter().filter(|entry| entry.has_data()).count() <= FEW_FILES;
    let count = offer.entries.len();
    let progress = Progress {
        chunks: Chunks::new(if layout.is_open_ended() { 0 } else { layout.chunk_count() }, most_arriving),
        layout,
        verdicts: vec![None; count],
        finished: vec![false; count],
        batches: 0,
        bytes: 0,
        corrupt: Default::default(),
        corrupt_in_a_row: 0,
        failure: None,
        flush_failed: false,
        grants: vec![grant],
    };
    let mut assembly = Assembly {
        targets: names
            .into_iter()
            .zip(paths)
            .map(|(name, path)| Target { path, partial: Partial::new(name, is_few), old: Default::default() })
            .collect(),
        flush_whole_volume: !is_few && staging.info.flushes_whole,
        progress: progress.into(),
        records: Default::default(),
        writable: true.into(),
        changed: Default::default(),
        reservation: shared.quotas.reservation(&terms.quotas),
        terms,
        _claim: claim,
        largest_message,
        shared,
        sender,
        offer,
        staging,
    };

    let mut tree = assembly.staging.tree.clone();
    let mut needed = 0u64;
    for index in 0..count {
        let prospect = match assembly.prospect(&mut tree, index) {
            Err(error) if error.is_lasting() => Prospect::Settled(Outcome::Refused(Failure::from(error).0)),
            prospect => prospect?,
        };
        match prospect {
            Prospect::Settled(outcome) => {
                assembly.check_all_or_none(index, &outcome)?;
                assembly.progress.get_mut().decide(index, outcome);
                continue;
            }
            Prospect::SameLink(old) => {
                *assembly.targets[index].old.get_mut() = Some(old);
                assembly.progress.get_mut().decide(index, Outcome::Unchanged);
            }
            Prospect::Compare(old) => *assembly.targets[index].old.get_mut() = Some(old),
            Prospect::Send => {}
        }
        needed = needed.saturating_add(assembly.take_stock(index)?);
    }
    assembly.reserve_quota(false)?;
    match assembly.staging.info.free {
        Some(free) if free < needed => {
            let place = assembly.staging.tree.full_path(&RelativePath::default());
            let why = format!(
                "{} has {free} bytes free, and the job needs {needed}; make room there",
                Printable::path(&place)
            );
            Err(Failure(Refusal::for_now(RefusalCode::NO_SPACE, why)))
        }
        _ => Ok(assembly),
    }
}

/// The destination, or the folder in which it would be made.
fn check_writable(tree: &Tree) -> Result<(), Error> {
    let mut deepest = Ok(());
    tree.visit(&RelativePath::default(), |folder, path| {
        deepest = folder.check_writable().doing("write in", || path);
        Ok(())
    })?;
    deepest
}

impl Assembly {
    fn prospect(&self, tree: &mut Tree, index: usize) -> Result<Prospect, Error> {
        let (entry, target) = (&self.offer.entries[index], &self.targets[index].path);
        if let Err(refusal) = self.terms.check(&self.offer, entry, target) {
            return Ok(Prospect::Settled(Outcome::Refused(refusal)));
        }
        let Some((folder, old)) = tree.find(target)? else { return Ok(Prospect::Send) };
        let path = tree.full_path(target);
        let is_source = entry.source == Some(SourceId { inode: old.inode, changed: old.changed });
        let mode = self.offer.on_conflict;
        Ok(match (&entry.kind, old.kind) {
            (EntryKind::Folder, Kind::Folder) => Prospect::Send,
            _ if is_source => {
                let why = format!("{} is the source itself, which would then be removed", Printable::path(&path));
                Prospect::Settled(Outcome::Refused(Refusal::for_good(RefusalCode::SAME_FILE, why)))
            }
            (EntryKind::Link(target), Kind::Link)
                if folder.read_link(entry.path.name()).doing("read", || &path)? == target.as_bytes() =>
            {
                Prospect::SameLink(old)
            }
            (&EntryKind::File { size, .. }, Kind::File) if old.size == size => Prospect::Compare(old),
            _ if let Some(outcome) = conflict(&self.terms.rule, mode, &entry.kind, old.kind, &path) => {
                Prospect::Settled(outcome)
            }
            (EntryKind::File { .. }, Kind::File) => Prospect::Compare(old),
            _ => Prospect::Send,
        })
    }

    /// Until the old files have been compared, one of the same size is taken to be the same.
    pub fn reserve_quota(&self, is_compared: bool) -> Result<(), Failure> {
        let replaces = crate::publish::may_overwrite(&self.terms.rule, self.offer.on_conflict);
        let growth = |index: usize| {
            let size = self.offer.entries[index].size();
            size.saturating_sub(
                self.targets[index].old_size().filter(|&old| replaces || (!is_compared && old == size)).unwrap_or(0),
            )
        };
        let wanted: Vec<_> = self.progress.lock().verdicts.iter().map(Option::is_none).collect();
        self.reservation.grow_to((0..wanted.len()).filter(|&index| wanted[index]).map(growth).sum())
    }

    pub fn may_have_record(&self, entry: usize) -> bool {
        self.is_stream() || self.offer.entries[entry].size() >= RECORDED_FROM
    }

    pub fn check_all_or_none(&self, entry: usize, outcome: &Outcome) -> Result<(), Failure> {
        crate::publish::check_all_or_none(&self.offer, &self.path_of(entry), outcome)
    }

    /// Notes which of an entry's chunks may be here already, and returns the room that the rest need.
    fn take_stock(&mut self, index: usize) -> Result<u64, Failure> {
        let (size, stored) = match self.offer.entries[index].kind {
            EntryKind::File { size, stored } => (size, stored.min(size)),
            EntryKind::Stream => (u64::MAX, 0),
            EntryKind::Folder | EntryKind::Link(_) => return Ok(0),
        };
        let mut record =
            Record::new(self.targets[index].partial.name, self.offer.chunk_size, size, self.shared.root.run);
        let left = self.adopt(index, size, &mut record)?;
        if self.may_have_record(index) {
            self.records.get_mut().push((index, record));
        }

        let old_size = self.targets[index].old_size();
        // A stream cannot be asked again for a chunk that was claimed wrongly.
        let in_partial = left.filter(|_| !self.is_stream()).map_or(0, |left| left.size);
        let progress = &mut *self.progress.lock();
        for chunk in progress.layout.chunks(progress.chunks_of(index)) {
            match progress.chunks.state(chunk.number) {
                State::Missing if chunk.piece.end() <= in_partial => {
                    progress.chunks.set(chunk.number, State::InPartial { flushed: false })
                }
                State::Missing if chunk.piece.end() <= old_size.unwrap_or(0) => {
                    progress.chunks.set(chunk.number, State::InOldFile)
                }
                _ => {}
            }
        }
        // If the old file proves to be the same, nothing is written.
        Ok(if old_size == Some(size) { 0 } else { stored.saturating_sub(left.map_or(0, |left| left.stored)) })
    }

    /// Takes over the partial that an earlier attempt left, with what its record says.
    fn adopt(&self, index: usize, size: u64, record: &mut Record) -> Result<Option<Stat>, Failure> {
        let (staging, path) = (&*self.staging.folder, || self.path_of(index));
        let left = self.targets[index].partial.adopt(staging).doing("resume", path)?;
        if left.is_none() && !self.may_have_record(index) {
            return Ok(None);
        }
        let length = left.map_or(0, |left| left.size);
        if length > size {
            self.open(index)?.set_length(size).doing("resume", path)?;
        }
        // A short partial may be a small file's, made beside a record that had lost its own.
        if length == 0 || (length.min(size) < RECORDED_FROM && !self.is_stream()) {
            return Ok(record.remove(staging).doing("resume", path).map(|()| left)?);
        }

        let progress = &mut *self.progress.lock();
        let (numbers, whole_chunks) = (progress.layout.chunks_of(index), length / self.offer.chunk_size.bytes());
        if self.is_stream() {
            self.make_room(progress, whole_chunks.min(numbers.end.into()) as u32)?;
        }
        let mut is_sound = true;
        let loaded = record.load(staging, |within, hash, is_ours| {
            let chunk = progress.layout.chunk(numbers.start.saturating_add(within));
            match chunk.filter(|chunk| chunk.entry == index && chunk.piece.end() <= length) {
                Some(chunk) if is_ours => _ = progress.chunks.found(chunk.number, State::Held { flushed: true }, hash),
                Some(chunk) => progress.chunks.set(chunk.number, State::InPartial { flushed: true }),
                None => is_sound = false,
            }
        });
        loaded.doing("resume", path)?;
        if !is_sound {
            // Someone has cut the partial short, so the record describes another file.
            record.remove(staging).doing("resume", path)?;
            progress.chunks_of(index).for_each(|number| progress.chunks.set(number, State::Missing));
        }
        Ok(left)
    }
}
