//! Makes a job from a row of the queue.

use std::sync::Arc;

use eoj_agent::State;
use eoj_disk::Links;
use eoj_disk::names::strip_ending;
use eoj_disk::source::{FolderCache, read_whole};
use eoj_disk::text::xml;
use eoj_protocol::chunk::ChunkSize;
use eoj_protocol::types::{Metadata, Printable, QueueId, RelativePath};
use eoj_protocol::wire::{Extensible, Offer, Sequence};

use crate::job::{Job, Plan, prepare};
use crate::source::{Examiner, Source, unreadable};
use crate::watch::config::After;
use crate::watch::queued_job::{QueuedFile, QueuedJob, Row};
use crate::watch::rules::Rules;

const LARGEST_XML_MIB: u64 = 32;

pub struct JobBuilder {
    state: Arc<State>,
    chunk_size: Option<ChunkSize>,
}

impl JobBuilder {
    pub fn new(state: Arc<State>, chunk_size: Option<ChunkSize>) -> Self {
        Self { state, chunk_size }
    }

    /// The error says why it cannot be sent.
    pub fn build(&self, rules: &Rules, queue: QueueId, row: &Row, folders: &mut FolderCache) -> Result<Job, String> {
        let examiner =
            Examiner::new(self.state.clone(), rules.destination.clone(), rules.settings.after != After::Keep, None);
        let mut examine = |file: &QueuedFile| {
            let at = rules.source(&file.at);
            let folder = folders.folder_of(&at).map_err(|why| unreadable(&why))?;
            let stat = folder.stat(at.name(), Links::Keep).map_err(|why| unreadable(&why))?;
            let name = file.path.strip_prefix(&rules.settings.path).unwrap_or(&file.path);
            let name = RelativePath::from_native(name).map_err(|why| why.0)?;
            examiner.item(&folder, Source::new(at, Links::Keep, stat), name, stat).map_err(|unsendable| unsendable.why)
        };
        let (mut entries, mut sources) = (Vec::new(), Vec::new());
        for file in row.record.work() {
            let item = examine(file).map_err(|why| blame(file, why))?;
            entries.push(item.entry);
            sources.push(item.source);
        }
        // A job has no more chunks than the largest file may.
        let bytes = entries.iter().map(|entry| entry.size()).sum();
        let offer = Offer {
            job: row.job,
            sequence: Some(Sequence { queue, number: row.number }),
            is_head: false,
            folder: rules.destination.clone(),
            chunk_size: ChunkSize::for_file(bytes, self.chunk_size).map_err(|why| why.0)?,
            on_conflict: rules.settings.on_conflict.on_wire(),
            all_or_none: true,
            meta: metadata(rules, &row.record)?,
            entries,
            hints: Default::default(),
        };
        if offer.to_latest().len() > Offer::MAX_BYTES {
            return Err("its names are too many and too long for one job; list fewer in each signal".into());
        }
        Ok(prepare(Plan::new(offer, sources).map_err(|why| why.0)?, &self.state.hash_cache))
    }
}

fn metadata(rules: &Rules, queued_job: &QueuedJob) -> Result<Metadata, String> {
    let mut pairs = rules.settings.meta.clone();
    let is_source =
        |file: &&QueuedFile| file.is_signal || strip_ending(file.path.as_os_str().as_encoded_bytes(), ".xml").is_some();
    let read = |file: &QueuedFile| {
        let bytes = rules.source(&file.at).open(Links::Keep).and_then(|file| read_whole(file, LARGEST_XML_MIB));
        bytes.map_err(|why| blame(file, unreadable(&why)))
    };
    let source = queued_job.files.iter().find(is_source).filter(|_| !rules.selectors.is_empty());
    let document = source.map(|file| read(file).map(|bytes| (file, bytes))).transpose()?;
    let document = document.filter(|(file, bytes)| !file.is_signal || xml::is_xml(bytes));
    for (key, selector) in &rules.selectors {
        let select =
            |(file, bytes): &(&QueuedFile, Vec<u8>)| xml::select(bytes, selector).map_err(|why| blame(file, why));
        let values = document.as_ref().map(select).transpose()?;
        pairs.push((key.clone(), values.into_iter().flatten().next().unwrap_or_default()));
    }
    Metadata::new(pairs).map_err(|why| why.0)
}

/// Names the file where a person will find it.
fn blame(file: &QueuedFile, why: impl std::fmt::Display) -> String {
    format!("{}: {why}", Printable::path(&file.at))
}
