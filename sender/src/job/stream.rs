//! What is different about a job whose one entry is a stream: it grows, and cannot be read again.

use std::ops::Range;
use std::sync::Arc;

use eoj_disk::source::{Links, SourcePath};
use eoj_disk::system;
use eoj_protocol::chunk::{ChunkSize, Layout};
use eoj_protocol::types::{JobId, RelativePath};
use eoj_protocol::wire::{Entry, EntryKind, Offer};
use tokio::sync::watch;

use super::{Job, Problem};
use crate::bottleneck::Wait;
use crate::route::Route;
use crate::source::{Source, Spool, StreamProgress, Version};
use crate::{Error, Stream};

impl Job {
    pub fn of_stream(route: &Route, stream: Stream) -> Result<Self, Error> {
        let bad_name = |why| Error::config(format!("a stream cannot be named {:?}: {why}", stream.name));
        let path = RelativePath::from_typed(stream.name.as_os_str().as_encoded_bytes()).map_err(bad_name)?;
        let chunk_size = route.shared.chunk_size.unwrap_or(ChunkSize::DEFAULT_FOR_STREAMS);
        let offer = Offer {
            job: JobId::generate(),
            sequence: None,
            is_head: false,
            folder: route.folder.clone(),
            chunk_size,
            on_conflict: route.on_conflict,
            all_or_none: true,
            meta: route.meta.clone(),
            entries: vec![Entry {
                path,
                kind: EntryKind::Stream,
                mode: 0o644,
                modified: system::now(),
                source: None,
                is_in_tree: false,
            }],
        };
        // Only for messages. A command may hold a password, so it goes by the stream's name.
        let source = Source::new(SourcePath::named(&stream.name), Links::Follow, Version::default());
        let mut job = Self::from_offer(offer, vec![source]).map_err(bad_name)?;
        // Batches are copies of what is in the spool, so the two come to twice this.
        let spool = Spool::new(stream, chunk_size, route.shared.config.memory / 8 * 3);
        let spool =
            spool.ok_or_else(|| Error::config("a stream needs a --memory of at least six times its --chunk-size"))?;
        Arc::make_mut(&mut job.plan).spool = Some(spool.into());
        Ok(job)
    }

    /// Takes in what has been read since the last call, and returns the new chunks.
    pub(super) fn extend(&mut self, reach: StreamProgress) -> Result<Range<u32>, Problem> {
        if let Some(end) = reach.end {
            let layout = Layout::new(self.plan.offer.chunk_size, vec![end.map_err(Problem::Unreadable)?]);
            Arc::make_mut(&mut self.plan).layout = layout.map_err(|why| Problem::Unreadable(why.0))?;
        }
        let new = self.hashes.len() as u32..reach.chunks;
        self.hashes.resize(reach.chunks as usize, Default::default());
        Ok(new)
    }

    /// Lets the spool drop chunks that the receiver has made durable, once we have their hashes.
    pub(super) fn release(&self) {
        if let Some(spool) = &self.plan.spool {
            spool.release(|number| self.durable.contains(number) && self.hashed.contains(number));
        }
    }

    pub(super) fn stream_length(&self) -> Option<u64> {
        let layout = &self.plan.layout;
        (self.plan.spool.is_some() && !layout.is_open_ended()).then(|| layout.size_of(0))
    }
}

pub fn lost() -> Problem {
    Problem::Unreadable(
        "the receiver has lost a part that it had, and a stream cannot be read again; run the command again".into(),
    )
}

/// Tells a pump when a stream has more.
pub struct Feed {
    spool: Arc<Spool>,
    reach: watch::Receiver<StreamProgress>,
}

impl Feed {
    /// `None` for files, and for a stream that has ended.
    pub fn new(job: &Job) -> Option<Self> {
        let spool = job.plan.spool.clone().filter(|_| job.plan.layout.is_open_ended())?;
        Some(Self { reach: spool.watch(), spool })
    }

    /// Safe to cancel. `is_starved` is whether the pump has nothing else to send.
    pub async fn next(&mut self, route: &Route, is_starved: bool) -> StreamProgress {
        let _waiting =
            is_starved.then(|| route.gauges.wait(if self.spool.is_full() { Wait::Durable } else { Wait::Reading }));
        // The spool holds the sending half, so this cannot fail.
        _ = self.reach.changed().await;
        self.reach.borrow_and_update().clone()
    }
}
