//! Turns the ledger's rows into jobs, a little ahead of the link.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use eoj_agent::blocking;
use eoj_disk::names::strip_ending;
use eoj_disk::source::Links;
use eoj_disk::text::xml;
use eoj_ledger::Stage;
use eoj_protocol::chunk::ChunkSize;
use eoj_protocol::types::{JobId, Metadata, Printable, RelativePath};
use eoj_protocol::wire::{Extensible, Offer, Sequence, SourceId};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::News;
use crate::Error;
use crate::job::Job;
use crate::queue::Work;
use crate::route::Route;
use crate::source::{Item, Source, unreadable};
use crate::watch::queued_job::{Dropped, QueuedFile, QueuedJob, Row};
use crate::watch::rules::Rules;
use crate::watch::{After, Watched};

/// Jobs that have been offered and not finished. Moving their files may be slower than sending them.
const MOST_UNFINISHED: usize = 256;
const LARGEST_XML_MIB: u64 = 32;

pub struct Feeder<'a> {
    pub watched: &'a Arc<Watched>,
    pub route: &'a Arc<Route>,
    pub work: mpsc::Sender<Work>,
    pub news: mpsc::UnboundedSender<News>,
    pub halt: &'a CancellationToken,
    pub reported_held: &'a mut HashSet<JobId>,
}

enum Prepared {
    Job(Box<Job>),
    /// Look at it again after this long.
    Later(Duration),
    Held,
    Gone,
}

impl Feeder<'_> {
    /// It ends only between steps, so that none of them can overlap the next run.
    pub async fn run(mut self) -> Result<(), Error> {
        let unfinished = Arc::new(Semaphore::new(MOST_UNFINISHED));
        let (mut last, mut is_blocked) = (0, false);
        while !self.halt.is_cancelled() {
            if is_blocked && self.watched.rules().settings.unordered {
                return Ok(());
            }
            let watched = self.watched.clone();
            let mut page =
                blocking(move || watched.read(|tables| tables.routes().queued_after::<QueuedJob>(watched.id, last)))
                    .await?;
            page.truncate(page.iter().take_while(|row| row.stage != Stage::Claiming).count());
            if page.is_empty() {
                self.halt.run_until_cancelled(self.watched.jobs_queued.notified()).await;
            }
            for mut row in page {
                last = row.number;
                if row.held.is_none() && (!is_blocked || row.record.cancel_pending) {
                    let Some(Ok(permit)) = self.halt.run_until_cancelled(unfinished.clone().acquire_owned()).await
                    else {
                        break;
                    };
                    if let Some(job) = self.prepare(&mut row).await? {
                        _ = self.news.send(News::Fed(row, permit));
                        self.halt.run_until_cancelled(self.work.send(Work::Job(job))).await;
                        continue;
                    }
                }
                is_blocked |= row.held.is_some() && !self.pass(row).await?;
            }
        }
        Ok(())
    }

    async fn prepare(&mut self, row: &mut Row) -> Result<Option<Box<Job>>, Error> {
        while !self.halt.is_cancelled() {
            let (watched, route, mut changed) = (self.watched.clone(), self.route.clone(), row.clone());
            let prepared;
            (prepared, *row) = blocking(move || (prepare(&watched, &route, &mut changed), changed)).await;
            match prepared? {
                Prepared::Job(job) => return Ok(Some(job)),
                Prepared::Later(wait) => _ = self.halt.run_until_cancelled(sleep(wait)).await,
                Prepared::Held => {
                    self.reported_held.insert(row.job);
                    break;
                }
                Prepared::Gone => break,
            }
        }
        Ok(None)
    }

    /// Whether later jobs may go by this held one.
    async fn pass(&mut self, mut row: Row) -> Result<bool, Error> {
        if self.reported_held.insert(row.job) {
            self.watched.report_held(&row);
        }
        if row.stage == Stage::Passed || !self.watched.rules().settings.unordered {
            return Ok(row.stage == Stage::Passed);
        }
        row.stage = Stage::Passed;
        let watched = self.watched.clone();
        blocking(move || watched.commit(|tables| tables.routes().update_queued(&row))).await.map(|()| true)
    }
}

fn prepare(watched: &Watched, route: &Route, row: &mut Row) -> Result<Prepared, Error> {
    if let Some(job) = Job::restore(route, row.job, row.record.cancel_pending)? {
        return Ok(Prepared::Job(job.into()));
    }
    if row.record.cancel_pending {
        let _queue_lock = watched.queue_lock.lock();
        return watched.drop_job(row, &Dropped::Cancelled).map(|()| Prepared::Gone);
    }
    let rules = watched.rules();
    let queue = watched
        .read(|tables| tables.routes().queue_of(watched.id))?
        .ok_or_else(|| Error::config("the ledger has lost the route"))?;
    let built = build(&rules, route, row, Sequence { queue, number: row.number });
    // A file that is missing or unreadable may only be on a volume that is away. The scanner says so.
    let changed = row.record.work().find_map(|member| Some((member, Dropped::unless_same(&rules, member).ok()??)));
    if (built.is_err() || changed.is_some()) && watched.check_present().is_err() {
        return Ok(Prepared::Later(Duration::from_secs(1)));
    }
    let _queue_lock = watched.queue_lock.lock();
    match (changed, built) {
        // Nothing can replace a claimed file, so this is a writer that we could not see, or a person's repair.
        (Some((member, _)), _) if member.is_claimed() && member.at.exists() => {
            for member in row.record.members.iter_mut().filter(|member| member.is_claimed()) {
                member.version = rules.source(&member.at).stat().map_or(member.version, Into::into);
            }
            watched.commit(|tables| tables.routes().update_queued(row)).map(|()| Prepared::Later(rules.settle()))
        }
        (Some((_, why)), _) => watched.drop_job(row, &why).map(|()| Prepared::Gone),
        (None, Ok(job)) => Ok(Prepared::Job(job.into())),
        (None, Err(reason)) => watched.hold(row, reason).map(|()| Prepared::Held),
    }
}

/// The error says why it cannot be sent.
fn build(rules: &Rules, route: &Route, row: &Row, sequence: Sequence) -> Result<Job, String> {
    let item = |member: &QueuedFile| {
        let at = rules.source(&member.at);
        let folder = at.folder().map_err(|why| unreadable(&why))?;
        let stat = folder.stat(at.name(), Links::Keep).map_err(|why| unreadable(&why))?;
        let name = member.path.strip_prefix(&rules.settings.path).unwrap_or(&member.path);
        let name = RelativePath::new(name.as_os_str().as_encoded_bytes()).map_err(|why| why.0)?;
        let mut item = Item::new(route, &folder, Source::new(at, Links::Keep, stat), name, stat)?;
        item.entry.source =
            (rules.settings.after != After::Keep).then_some(SourceId { inode: stat.inode, changed: stat.changed });
        Ok(item)
    };
    let items = row.record.work().map(|member| item(member).map_err(|why: String| blame(member, why)));
    let (entries, sources): (Vec<_>, Vec<_>) =
        items.map(|item| item.map(|item: Item| (item.entry, item.source))).collect::<Result<_, _>>()?;
    // A job has no more chunks than the largest file may.
    let bytes = entries.iter().map(|entry| entry.size()).sum();
    let offer = Offer {
        job: row.job,
        sequence: Some(sequence),
        is_head: false,
        folder: route.folder.clone(),
        chunk_size: ChunkSize::for_file(bytes, route.shared.chunk_size).map_err(|why| why.0)?,
        on_conflict: rules.settings.on_conflict.on_wire(),
        all_or_none: true,
        meta: metadata(rules, &row.record)?,
        entries,
    };
    if offer.to_latest().len() > Offer::MAX_BYTES {
        return Err("its names are too many and too long for one job; list fewer in each signal".into());
    }
    Job::from_offer(offer, sources).map_err(|why| why.0)
}

fn metadata(rules: &Rules, queued_job: &QueuedJob) -> Result<Metadata, String> {
    let mut pairs = rules.settings.meta.clone();
    let is_source = |member: &&QueuedFile| {
        member.is_signal || strip_ending(member.path.as_os_str().as_encoded_bytes(), ".xml").is_some()
    };
    let read = |member: &QueuedFile| {
        let bytes = rules.source(&member.at).open().and_then(|file| file.read_whole(LARGEST_XML_MIB));
        bytes.map_err(|why| blame(member, unreadable(&why)))
    };
    let source = queued_job.members.iter().find(is_source).filter(|_| !rules.selectors.is_empty());
    let document = source.map(|member| read(member).map(|bytes| (member, bytes))).transpose()?;
    let document = document.filter(|(member, bytes)| !member.is_signal || xml::is_xml(bytes));
    for (key, selector) in &rules.selectors {
        let select =
            |(member, bytes): &(&QueuedFile, Vec<u8>)| xml::select(bytes, selector).map_err(|why| blame(member, why));
        let values = document.as_ref().map(select).transpose()?;
        pairs.push((key.clone(), values.into_iter().flatten().next().unwrap_or_default()));
    }
    Metadata::new(pairs).map_err(|why| why.0)
}

/// Names the file where a person will find it.
fn blame(member: &QueuedFile, why: impl std::fmt::Display) -> String {
    format!("{}: {why}", Printable::path(&member.at))
}
