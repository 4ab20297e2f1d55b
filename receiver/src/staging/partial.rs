use std::io::{self, ErrorKind};
use std::sync::Arc;

use eoj_protocol::chunk::is_all_zeros;
use eoj_protocol::types::Hash;
use eoj_protocol::wire::{Entry, EntryKind, Offer};
use eoj_store::fs::{Access, Attributes, File, Folder, Kind, Stat, if_present};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::shared::Sender;

/// The same for every job that brings one path from one partner, so a rerun finds what was left.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartialName(pub Hash);

impl PartialName {
    pub const RECORD_SUFFIX: &str = ".record";

    pub fn new(sender: &Sender, offer: &Offer, entry: &Entry) -> Self {
        // A stream's sender cannot go back for a chunk, so another job's bytes are of no use to it.
        let job = if entry.kind == EntryKind::Stream { &offer.job.0[..] } else { &[] };
        let place = [sender.name.as_str().as_bytes(), &sender.key.0, job];
        Self(Hash::of_parts("eoj partial", place.into_iter().chain(offer.folder.names()).chain(entry.path.names())))
    }

    pub fn file(self) -> Vec<u8> {
        self.0.to_string().into()
    }

    pub fn record(self) -> Vec<u8> {
        format!("{}{}", self.0, Self::RECORD_SUFFIX).into()
    }

    /// Removes the partial and its record, if they are there.
    pub fn remove(self, staging: &dyn Folder) -> io::Result<()> {
        if_present(staging.remove(&self.record()))?;
        if_present(staging.remove(&self.file())).map(drop)
    }
}

/// One file being assembled. Several threads write to it at once.
pub struct Partial {
    pub name: PartialName,
    /// A job of many files cannot keep them all open.
    keep_open: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Once it exists it is never created again: if someone removes it, what we wrote is gone with it.
    exists: bool,
    open: Option<Arc<dyn File>>,
}

const BLOCK: usize = 4096;

impl Partial {
    pub fn new(name: PartialName, keep_open: bool) -> Self {
        Self { name, keep_open, state: Mutex::default() }
    }

    /// Takes over what an earlier job left, if that is a file.
    pub fn adopt(&self, staging: &dyn Folder) -> io::Result<Option<Stat>> {
        match if_present(staging.stat(&self.name.file()))? {
            Some(stat) if stat.kind == Kind::File => {
                self.state.lock().exists = true;
                Ok(Some(stat))
            }
            Some(_) => self.name.remove(staging).map(|()| None),
            None => Ok(None),
        }
    }

    pub fn exists(&self) -> bool {
        self.state.lock().exists
    }

    /// Creates it on first use.
    pub fn open(&self, staging: &dyn Folder) -> io::Result<Arc<dyn File>> {
        let mut state = self.state.lock();
        if let Some(file) = &state.open {
            return Ok(file.clone());
        }
        let name = self.name.file();
        let file = match staging.open_file(&name, if state.exists { Access::Write } else { Access::Create }) {
            // It was finished once, and has its source's mode.
            Err(error) if state.exists && error.kind() == ErrorKind::PermissionDenied => {
                staging.set_attributes(&name, Attributes { mode: Some(0o600), ..Attributes::default() })?;
                staging.open_file(&name, Access::Write)?
            }
            opened => opened?,
        };
        *state = State { exists: true, open: self.keep_open.then(|| file.clone()) };
        Ok(file)
    }

    pub fn close(&self) {
        self.state.lock().open = None;
    }

    /// Writes `bytes`, or leaves a hole if they are all zeros. With `sparse`, each block of zeros is a hole.
    pub fn write(file: &dyn File, mut offset: u64, mut bytes: &[u8], sparse: bool) -> io::Result<()> {
        let block = if sparse { BLOCK } else { bytes.len() };
        while let Some(first) = bytes.chunks(block.max(1)).next() {
            let zeros = is_all_zeros(first);
            let alike = bytes.chunks(block).skip(1).take_while(|next| is_all_zeros(next) == zeros).count();
            let (run, rest) = bytes.split_at(bytes.len().min((1 + alike) * block));
            if zeros {
                file.clear(offset, run.len())?
            } else {
                file.write(offset, run)?
            }
            (offset, bytes) = (offset + run.len() as u64, rest);
        }
        Ok(())
    }
}
