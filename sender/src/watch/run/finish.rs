//! Acts on jobs' ends. Receipts are taken in the queue's order, and those that wait together share a commit.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use eoj_agent::steps::notice::{Notice, NoticeFile, Status};
use eoj_agent::{blocking, describe_receipt, live};
use eoj_disk::source::{self, FolderCache, Links, SourceFolder, SourcePath};
use eoj_disk::{Context, Disk, FileId, RealDisk};
use eoj_ledger::{AuditKind, Query, Role, SeenFile, Stage, Tables};
use eoj_protocol::signed::{Content, Outcome};
use eoj_protocol::types::{JobId, Printable};
use eoj_protocol::wire::RefusalCode;
use tokio::sync::mpsc;

use super::News;
use crate::job::{Delivered, Doubt, Ending};
use crate::route::Route;
use crate::source::{Source, dispose};
use crate::watch::queued_job::{Dropped, QueuedFile, Row};
use crate::watch::{After, Watched};
use crate::{Error, Event};

/// Returns the jobs that it has held. A receipt that waits behind a gap is let go: the next run asks for it again.
pub async fn run(
    watched: &Arc<Watched>,
    route: &Arc<Route>,
    mut hearing: mpsc::UnboundedReceiver<News>,
) -> Result<Vec<JobId>, Error> {
    let (mut line, mut heard, mut held) = (VecDeque::new(), Vec::new(), Vec::new());
    while hearing.recv_many(&mut heard, usize::MAX).await > 0 {
        let mut others = Vec::new();
        for news in heard.drain(..) {
            match news {
                News::Fed(row, permit) => line.push_back((row, None, permit)),
                News::Ended(job, ending) => match (line.iter().position(|(row, ..)| row.job == job), ending) {
                    (Some(index), Ending::Receipt(delivered)) => line[index].1 = Some(delivered),
                    (index, ending) => {
                        others.extend(index.and_then(|index| line.remove(index)).map(|(row, ..)| (row, ending)))
                    }
                },
            }
        }
        let due = line.iter().take_while(|(_, delivered, _)| delivered.is_some()).count();
        let receipts: Vec<_> = line.drain(..due).filter_map(|(row, delivered, _)| Some((row, *delivered?))).collect();
        if !receipts.is_empty() || !others.is_empty() {
            let (watched, route) = (watched.clone(), route.clone());
            let finish = move || {
                let _queue_lock = watched.queue_lock.lock();
                let mut held = with_receipts(&watched, &route, receipts)?;
                for (mut row, ending) in others {
                    without_receipt(&watched, &mut row, ending)?;
                    held.extend(row.held.map(|_| row.job));
                }
                Ok::<_, Error>(held)
            };
            held.extend(blocking(finish).await?);
        }
    }
    Ok(held)
}

fn without_receipt(watched: &Watched, row: &mut Row, ending: Ending) -> Result<(), Error> {
    let partner = &watched.rules().partner;
    let reason = match ending {
        Ending::InDoubt(Doubt { why, needs_new_id }) => {
            // Later jobs have no need to wait for the answer.
            (row.stage, row.record.needs_new_id) = (Stage::Passed, needs_new_id);
            format!("it is in doubt: {why}, so look there for whether it was delivered")
        }
        Ending::Forgotten => {
            (row.stage, row.record.needs_new_id) = (Stage::Passed, true);
            format!(
                "{partner} has a receipt for it from after this ledger was backed up, so a retry would send it twice"
            )
        }
        _ if row.record.cancel_pending => return watched.drop_job(row, &Dropped::Cancelled),
        Ending::Skipped => return watched.drop_job(row, &Dropped::Skipped),
        // This ledger is an old copy, whose numbers the receiver has seen. The job itself has not been published.
        Ending::Refused(refusal, Some(sequence)) if refusal.code == RefusalCode::OUT_OF_ORDER => {
            return watched.commit(|tables| {
                tables.routes().leave_queue(watched.id, sequence.queue).and(tables.sealed().unseal(row.job))
            });
        }
        Ending::Refused(refusal, _) => format!("on {partner}: {refusal}"),
        Ending::Unreadable(path, why) => {
            watched.check_present().map(|()| format!("{}: {why}", Printable::path(&path)))?
        }
        // The next run looks at its files again.
        Ending::Changed | Ending::Receipt(_) => return watched.commit(|tables| tables.sealed().unseal(row.job)),
    };
    watched.hold(row, reason)
}

/// A job with a receipt, and what has been done with its files.
struct Finished {
    /// With only the files that were not delivered, if there are any.
    row: Row,
    delivered: Delivered,
    /// Files that are not claimed, and what the route is to remember of each.
    records: Vec<(QueuedFile, Option<SeenFile>)>,
    moved: Vec<(PathBuf, FileId)>,
    notices: Vec<Notice>,
    events: Vec<Event>,
}

/// The commit comes last, so that after a crash the jobs are still sealed, and this is done again.
fn with_receipts(watched: &Watched, route: &Route, jobs: Vec<(Row, Delivered)>) -> Result<Vec<JobId>, Error> {
    let after = watched.rules().settings.after.clone();
    let touches_files =
        |(row, _): &(Row, _)| after != After::Keep || row.record.members.iter().any(QueuedFile::is_claimed);
    let touched: Vec<_> = jobs
        .iter()
        .filter(|job| touches_files(job))
        .flat_map(|(row, _)| &row.record.members)
        .map(|member| member.at.clone())
        .collect();
    if !touched.is_empty() {
        watched.check_present()?;
    }
    let jobs = jobs
        .into_iter()
        .map(|(row, delivered)| Finished::new(watched, &after, row, delivered))
        .collect::<Result<Vec<_>, _>>()?;
    let mut targets: Vec<_> = jobs.iter().flat_map(|job| &job.moved).map(|(path, _)| path).collect();
    targets.dedup_by_key(|path| path.parent());
    let flush = || {
        targets.iter().try_for_each(|path| RealDisk.sync_way_to(path))?;
        source::sync_folders_of(touched.iter().map(PathBuf::as_path))
    };
    flush().context("flush the folders of", || watched.rules().settings.path.clone()).map_err(Error::storage)?;
    if !jobs.is_empty() {
        watched.commit(|tables| jobs.iter().try_for_each(|job| job.write(watched, route, tables)))?;
    }
    let mut held = Vec::new();
    for job in jobs {
        job.records.iter().for_each(|(member, _)| watched.changes.forget(&member.path));
        watched.count(if job.row.held.is_some() { live::JobResult::Held } else { live::JobResult::Delivered });
        watched.show(|folder| folder.trouble = None);
        job.events.into_iter().for_each(|event| watched.report(event));
        watched.report_held(&job.row);
        held.extend(job.row.held.map(|_| job.row.job));
    }
    Ok(held)
}

impl Finished {
    fn new(watched: &Watched, after: &After, mut row: Row, delivered: Delivered) -> Result<Self, Error> {
        let (partner, members) = (&watched.rules().partner, std::mem::take(&mut row.record.members));
        let Delivered { manifest, receipt, .. } = &delivered;
        let described =
            describe_receipt(partner, manifest, receipt, |index| members.get(index).map(|member| member.path.clone()));
        if let Some(outcome) = receipt.outcomes.iter().find(|outcome| !outcome.is_delivered()) {
            let why =
                if let Outcome::Refused(refusal) = outcome { refusal.to_string() } else { "it was left out".into() };
            (row.held, row.record.needs_new_id) = (Some(format!("on {partner}: {why}")), true);
        }
        let events = vec![Event::Receipt(described)];
        let mut job = Self { row, delivered, records: Vec::new(), moved: Vec::new(), notices: Vec::new(), events };
        let mut files = Vec::new();
        for (index, member) in members.into_iter().enumerate() {
            let Delivered { manifest, receipt, sources, .. } = &job.delivered;
            let content = manifest.entries.get(index).map(|entry| entry.content.clone());
            if !receipt.outcomes.get(index).map_or(job.row.held.is_none(), Outcome::is_delivered) {
                job.row.record.members.push(member);
                continue;
            }
            let hash = if let Some(Content::File { hash, .. }) = content { Some(hash) } else { None };
            let as_queued = || Source::new(watched.source(&member.at), Links::Keep, member.version);
            let sent = sources.get(index).cloned().unwrap_or_else(as_queued);
            let taken = SeenFile { version: sent.version, hash };
            files.extend(hash.map(|_| NoticeFile { path: member.path.clone(), size: sent.version.size, hash }));
            let is_gone = job.dispose(watched, after, &member, &sent, index);
            match (member.is_claimed(), is_gone) {
                (true, true) => {}
                (true, false) => watched.put_back(&member, Some(taken))?,
                (false, _) => job.records.push((member, (!is_gone).then_some(taken))),
            }
        }
        if !files.is_empty() {
            let meta = job.delivered.manifest.meta.clone();
            job.notices.insert(0, Notice { meta, ..watched.notice(job.row.job, Status::Delivered, "", files) });
        }
        Ok(job)
    }

    /// Removes or moves the version that was sent, and says whether it has gone.
    fn dispose(&mut self, watched: &Watched, after: &After, member: &QueuedFile, sent: &Source, index: usize) -> bool {
        let (job, source) = (self.row.job, member.path.clone());
        let content = self.delivered.manifest.entries.get(index).map(|entry| &entry.content);
        let folders = &mut FolderCache::default();
        let done = match after {
            After::Keep => return false,
            After::Delete => dispose(folders, sent, content, (job, index), SourceFolder::remove)
                .map(|removed| removed.map(|()| Event::Removed { source })),
            After::Move(folder) => {
                let target = folder.join(place_in_archive(watched, member));
                let archive = |folder: &SourceFolder, name: &OsStr| {
                    let to = SourcePath::named(&target);
                    target.parent().map(std::fs::create_dir_all).transpose()?;
                    folder.move_to_free_name(name, &to.folder()?, to.name()).map(|name| target.with_file_name(name))
                };
                let name_target = |why: io::Error| {
                    io::Error::new(why.kind(), format!("moving it to {} failed: {why}", Printable::path(&target)))
                };
                let moved = dispose(folders, sent, content, (job, index), |folder, name| {
                    archive(folder, name).map_err(name_target)
                });
                let marked = |path: &PathBuf| Some((path.clone(), source::stat(path, Links::Keep).ok()?.into()));
                self.moved.extend(moved.iter().flatten().filter_map(marked));
                moved.map(|moved| moved.map(|path| Event::Moved { source, path }))
            }
        };
        match done {
            Ok(event) => self.events.extend(event),
            Err(why) => {
                let (source, reason) = (member.path.clone(), format!("it was delivered, but {why}"));
                let file = NoticeFile { path: source.clone(), size: sent.version.size, hash: None };
                self.notices.push(watched.notice(job, Status::NotRemoved, &reason, vec![file]));
                self.events.push(Event::Failed { source, reason });
                return false;
            }
        }
        true
    }

    fn write(&self, watched: &Watched, route: &Route, tables: &Tables) -> Query<()> {
        let job = self.row.job;
        tables.receipts().add(Role::Sender, &route.partner, route.peer(), job, &self.delivered.proof)?;
        watched.note(tables, job, AuditKind::Published, self.delivered.receipt.summary())?;
        for event in &self.events {
            let (kind, detail) = match event {
                Event::Removed { source } => (AuditKind::Removed, Printable::path(source).to_string()),
                Event::Moved { source, path } => {
                    (AuditKind::Removed, format!("{}, to {}", Printable::path(source), Printable::path(path)))
                }
                Event::Failed { source, reason } => {
                    (AuditKind::Failed, format!("{}: {reason}", Printable::path(source)))
                }
                _ => continue,
            };
            watched.note(tables, job, kind, detail)?;
        }
        self.records.iter().try_for_each(|(member, taken)| member.replace_seen(tables, watched.id, *taken))?;
        if watched.rules().settings.delete_after.is_some() {
            let scope = watched.scope();
            self.moved.iter().try_for_each(|(path, mark)| tables.expiring().add(&scope, job, path, *mark))?;
        }
        self.notices.iter().try_for_each(|notice| watched.announce(tables, notice))?;
        if self.row.held.is_some() { watched.write_hold(tables, &self.row) } else { tables.routes().dequeue(job) }
    }
}

/// A signal from a folder of its own may have the very name of its work file.
fn place_in_archive(watched: &Watched, member: &QueuedFile) -> PathBuf {
    let rules = watched.rules();
    match rules.locate(&member.path) {
        Some((root, rest)) if root == rules.settings.path => rest.into(),
        found => Path::new("signals")
            .join(found.map_or(member.path.file_name().unwrap_or_default().as_ref(), |(_, rest)| rest)),
    }
}
