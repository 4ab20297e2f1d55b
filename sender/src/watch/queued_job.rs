//! A queued job's files, and the ways in which it can leave the line without a receipt.

use std::path::PathBuf;

use eoj_agent::live::JobResult;
use eoj_agent::steps::notice::{NoticeFile, Status};
use eoj_disk::source::{Version, if_reachable};
use eoj_disk::{Context, path_bytes};
use eoj_ledger::{AuditKind, Query, Queued, SeenFile, Tables};
use eoj_protocol::types::{Hash, Printable};
use serde::{Deserialize, Serialize};

use super::rules::Rules;
use super::{Watched, claimed};
use crate::{Error, Event};

pub type Row = Queued<QueuedJob>;

/// It is kept in the ledger as a record.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct QueuedJob {
    /// The files to send, in order, and last any signal.
    pub members: Vec<QueuedFile>,
    /// The receiver has a receipt under this job's id, so what is left needs a new one.
    pub needs_new_id: bool,
    /// It was cancelled after it was sealed, so the receiver must say whether it has published it.
    pub cancel_pending: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct QueuedFile {
    /// Where it was found.
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    /// Where it is, which is elsewhere once it is claimed.
    #[serde(with = "path_bytes")]
    pub at: PathBuf,
    pub version: Version,
    pub is_signal: bool,
}

impl QueuedJob {
    pub fn work(&self) -> impl Iterator<Item = &QueuedFile> {
        self.members.iter().filter(|member| !member.is_signal)
    }

    pub fn sources(&self) -> Vec<PathBuf> {
        self.work().map(|member| member.path.clone()).collect()
    }

    pub fn files(&self) -> Vec<NoticeFile> {
        self.work()
            .map(|member| NoticeFile { path: member.path.clone(), size: member.version.size, hash: None })
            .collect()
    }
}

impl QueuedFile {
    pub fn is_claimed(&self) -> bool {
        self.at != self.path
    }

    /// Replaces the route's record of this version, and leaves that of any later one be.
    pub fn replace_seen(&self, tables: &Tables, route: Hash, new: Option<SeenFile>) -> Query<()> {
        let is_ours =
            tables.routes().seen_file(route, &self.path)?.is_some_and(|taken| taken.version.looks_like(self.version));
        if is_ours { tables.routes().set_seen_file(route, &self.path, new) } else { Ok(()) }
    }
}

/// Why a job leaves the queue with no receipt.
pub enum Dropped {
    /// A writer opened a file as it was being claimed. It is as if the job had never been queued.
    NotReady,
    /// With the reason. Its files may be taken again, though its signal has counted.
    Superseded(String),
    /// Its files stay, and are not sent unless they change.
    Cancelled,
    Skipped,
}

impl Dropped {
    /// `None` if the file is still the version that was queued.
    pub fn unless_same(rules: &Rules, member: &QueuedFile) -> Result<Option<Self>, eoj_disk::Error> {
        let now = if_reachable(rules.source(&member.at).stat()).context("examine", || &member.at)?;
        let outcome = match now {
            Some(stat) if member.version.looks_like(stat) => return Ok(None),
            Some(_) => "overwritten",
            None => "removed",
        };
        Ok(Some(Self::Superseded(format!("{} was {outcome} before it was sent", Printable::path(&member.path)))))
    }
}

impl Watched {
    pub(super) fn hold(&self, row: &mut Row, reason: String) -> Result<(), Error> {
        row.held = Some(reason);
        self.commit(|tables| self.write_hold(tables, row))?;
        self.count(JobResult::Held);
        self.report_held(row);
        Ok(())
    }

    pub(super) fn write_hold(&self, tables: &Tables, row: &Row) -> Query<()> {
        let reason = row.held.as_deref().unwrap_or_default();
        tables.routes().update_queued(row)?;
        tables.sealed().unseal(row.job)?;
        self.note(tables, row.job, AuditKind::Held, reason)?;
        self.announce(tables, &self.notice(row.job, Status::Held, reason, row.record.files()))
    }

    pub(super) fn report_held(&self, row: &Row) {
        if let Some(reason) = row.held.clone() {
            self.report(Event::Held { job: row.job.to_string(), sources: row.record.sources(), reason });
        }
    }

    pub(super) fn drop_job(&self, row: &Row, why: &Dropped) -> Result<(), Error> {
        self.check_present()?;
        let stays_taken = |member: &QueuedFile| match why {
            Dropped::NotReady => false,
            Dropped::Superseded(_) => member.is_signal,
            Dropped::Cancelled | Dropped::Skipped => true,
        };
        let (job, members) = (row.job, &row.record.members);
        for member in members.iter().filter(|member| member.is_claimed()) {
            self.put_back(member, stays_taken(member).then_some(SeenFile { version: member.version, hash: None }))?;
        }
        self.commit(|tables| {
            members
                .iter()
                .filter(|member| !stays_taken(member))
                .try_for_each(|member| member.replace_seen(tables, self.id, None))?;
            match why {
                Dropped::NotReady => self.note(tables, job, AuditKind::Cancelled, "a writer opened it again")?,
                Dropped::Superseded(reason) => {
                    self.note(tables, job, AuditKind::Superseded, reason)?;
                    self.announce(tables, &self.notice(job, Status::Superseded, reason, row.record.files()))?;
                }
                Dropped::Cancelled => self.note(tables, job, AuditKind::Cancelled, "on request")?,
                Dropped::Skipped => self.note(tables, job, AuditKind::Cancelled, "its name is taken")?,
            }
            tables.routes().dequeue(job)
        })?;
        members.iter().for_each(|member| self.changes.forget(&member.path));
        match why {
            Dropped::NotReady => {}
            Dropped::Superseded(_) => self.count(JobResult::Superseded),
            Dropped::Cancelled | Dropped::Skipped => self.count(JobResult::Cancelled),
        }
        let (job, sources) = (job.to_string(), row.record.sources());
        match why {
            Dropped::NotReady => {}
            Dropped::Superseded(reason) => self.report(Event::Superseded { job, sources, reason: reason.clone() }),
            Dropped::Cancelled => self.report(Event::Cancelled { job, sources }),
            Dropped::Skipped => sources.into_iter().for_each(|source| self.report(Event::Skipped { source })),
        }
        Ok(())
    }

    /// Gives a claimed file its name back, with a suffix if that is in use. With `taken`, it is not queued again.
    pub(super) fn put_back(&self, member: &QueuedFile, taken: Option<SeenFile>) -> Result<(), Error> {
        let (from, to) = (self.source(&member.at), self.source(&member.path));
        if from.stat().is_err() {
            return Ok(());
        }
        let record = |path: &std::path::Path| {
            taken
                .map_or(Ok(()), |taken| self.commit(|tables| tables.routes().set_seen_file(self.id, path, Some(taken))))
        };
        // First as well, or a crash in between would have it sent again.
        if to.stat().is_err() {
            record(&member.path)?;
        }
        let path = match claimed::put_back(&from, &to) {
            // A link or a file has taken its folder's place.
            Err(eoj_disk::Error::Io { source, .. }) if source.kind() == std::io::ErrorKind::NotADirectory => {
                claimed::put_back(&from, &self.source(&member.at.with_file_name(to.name())))
            }
            restored => restored,
        };
        let path = path.map_err(Error::storage)?;
        record(&path)?;
        self.changes.forget(&path);
        Ok(())
    }
}
