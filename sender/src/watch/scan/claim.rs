//! Queues ready files and, if they are to be removed or moved, renames them aside so that nothing can replace them.
//!
//! The job is committed first, and the names aside follow from it. So a crash at any point leaves work
//! that the next start finishes, and never a hidden file that nothing knows of.

use std::path::Path;

use eoj_disk::Context;
use eoj_disk::source::{SourcePath, Use, if_reachable, sync_folders_of};
use eoj_ledger::{AuditKind, SeenFile, Stage};
use eoj_protocol::types::{JobId, Printable};

use crate::watch::queued_job::{Dropped, QueuedFile, QueuedJob, Row};
use crate::watch::rules::Rules;
use crate::watch::{After, Watched, claimed};
use crate::{Error, Event};

pub fn enqueue(watched: &Watched, rules: &Rules, queued_jobs: &[QueuedJob]) -> Result<(), Error> {
    if queued_jobs.is_empty() {
        return Ok(());
    }
    let stage = if rules.settings.after == After::Keep { Stage::Ready } else { Stage::Claiming };
    let jobs: Vec<_> = queued_jobs.iter().map(|queued_job| (JobId::generate(), queued_job)).collect();
    watched.commit(|tables| {
        for &(job, queued_job) in &jobs {
            tables.routes().enqueue(watched.id, job, stage, queued_job)?;
            watched.list(tables, job, queued_job)?;
            watched.note(tables, job, AuditKind::Queued, "")?;
            for QueuedFile { path, version, .. } in &queued_job.members {
                tables.routes().set_seen_file(watched.id, path, Some(SeenFile { version: *version, hash: None }))?;
            }
        }
        Ok(())
    })?;
    if stage == Stage::Ready {
        jobs.iter().for_each(|(job, queued_job)| {
            watched.report(Event::Queued { job: job.to_string(), sources: queued_job.sources() })
        });
        watched.jobs_queued.notify_one();
    }
    Ok(())
}

/// Claims the files of every job that is at that stage.
pub fn finish(watched: &Watched, rules: &Rules) -> Result<(), Error> {
    let rows: Vec<Row> = watched.read(|tables| tables.routes().claiming(watched.id))?;
    if rows.is_empty() {
        return Ok(());
    }
    let mut claimed = Vec::new();
    for mut row in rows {
        match claim(watched, rules, &mut row).map_err(Error::storage)? {
            Some(why) => watched.drop_job(&row, &why)?,
            None => claimed.push(Row { stage: Stage::Ready, ..row }),
        }
    }
    let moved = || claimed.iter().flat_map(|row| &row.record.members).filter(|member| member.is_claimed());
    let flushed = sync_folders_of(moved().flat_map(|member| [&*member.path, &*member.at]));
    flushed.context("flush", || &rules.settings.path).map_err(Error::storage)?;
    watched.commit(|tables| {
        moved().try_for_each(|member| member.replace_seen(tables, watched.id, None))?;
        claimed.iter().try_for_each(|row| tables.routes().update_queued(row))
    })?;
    moved().for_each(|member| watched.changes.forget(&member.path));
    claimed
        .iter()
        .for_each(|row| watched.report(Event::Queued { job: row.job.to_string(), sources: row.record.sources() }));
    watched.jobs_queued.notify_one();
    Ok(())
}

/// Returns why the job cannot go, if it cannot.
fn claim(watched: &Watched, rules: &Rules, row: &mut Row) -> Result<Option<Dropped>, eoj_disk::Error> {
    let mut fault = None;
    for (index, member) in row.record.members.iter_mut().enumerate() {
        let (found, [aside, v1_aside]) = (rules.source(&member.path), paths_aside(rules, row.job, index, &member.path));
        if let Some(earlier) = [&aside, &v1_aside].into_iter().find(|aside| aside.stat().is_ok()) {
            member.at = earlier.path().into();
        } else if fault.is_none() && Dropped::unless_same(rules, member)?.is_none() {
            let rename = || found.folder()?.rename_new(found.name(), &aside.folder()?, aside.name());
            match if_reachable(rename()) {
                Ok(Some(())) => member.at = aside.path().into(),
                Ok(None) => {}
                Err(why) => {
                    let (path, why) = (Printable::path(&member.path), eoj_disk::explain(&why));
                    watched.warn(format!("{path} cannot be renamed aside, and is sent from where it is: {why}"));
                }
            }
        }
        // A writer may have opened it, or put another file in its place, just before the rename.
        let is_open = rules.source(&member.at).writers() == Use::Open;
        fault = fault.or(Dropped::unless_same(rules, member)?).or(is_open.then_some(Dropped::NotReady));
    }
    Ok(fault)
}

/// As for [`claimed::names`].
fn paths_aside(rules: &Rules, job: JobId, index: usize, path: &Path) -> [SourcePath; 2] {
    let own_name = path.file_name().unwrap_or_default().as_ref();
    let (root, rest) = rules.locate(path).unwrap_or((&rules.settings.path, own_name));
    claimed::names(job, index, rest).map(|name| SourcePath::under(root, &root.join(name)))
}
