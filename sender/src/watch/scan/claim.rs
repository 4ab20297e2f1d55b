//! Queues ready files and, if they are to be removed or moved, renames them aside so that nothing can replace them.
//!
//! The job is committed first, and the names aside follow from it. So a crash at any point leaves work
//! that the next start finishes, and never a hidden file that nothing knows of.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use eoj_protocol::limits::MAX_NAME;
use eoj_protocol::types::{JobId, Printable};
use eoj_store::Context;
use eoj_store::lease::{self, Use};
use eoj_store::ledger::{NoteKind, Stage, Taken};
use eoj_store::source::{flush_folders_of, rename_new};

use crate::watch::parcel::{Dropped, Member, Parcel, Row};
use crate::watch::rules::Rules;
use crate::watch::{After, Watched};
use crate::{Error, Event};

pub fn enqueue(watched: &Watched, rules: &Rules, parcels: &[Parcel]) -> Result<(), Error> {
    if parcels.is_empty() {
        return Ok(());
    }
    let stage = if rules.settings.after == After::Keep { Stage::InLine } else { Stage::Claiming };
    let jobs: Vec<_> = parcels.iter().map(|parcel| (JobId::generate(), parcel)).collect();
    watched.commit(|tables| {
        for &(job, parcel) in &jobs {
            tables.enqueue(watched.id, job, stage, parcel)?;
            watched.list(tables, job, parcel)?;
            watched.note(tables, job, NoteKind::Queued, "")?;
            for Member { path, version, .. } in &parcel.members {
                tables.set_taken(watched.id, path, Some(Taken { version: *version, hash: None }))?;
            }
        }
        Ok(())
    })?;
    if stage == Stage::InLine {
        jobs.iter().for_each(|(job, parcel)| {
            watched.report(Event::Queued { job: job.to_string(), sources: parcel.sources() })
        });
        watched.queue_news.notify_one();
    }
    Ok(())
}

/// Claims the files of every job that is at that stage.
pub fn finish(watched: &Watched, rules: &Rules) -> Result<(), Error> {
    let rows: Vec<Row> = watched.read(|tables| tables.claiming(watched.id))?;
    if rows.is_empty() {
        return Ok(());
    }
    let mut claimed = Vec::new();
    for mut row in rows {
        match claim(watched, rules, &mut row).map_err(Error::storage)? {
            Some(why) => watched.drop_job(&row, &why)?,
            None => claimed.push(Row { stage: Stage::InLine, ..row }),
        }
    }
    let moved = || claimed.iter().flat_map(|row| &row.record.members).filter(|member| member.is_claimed());
    let flushed = flush_folders_of(moved().flat_map(|member| [&*member.path, &*member.at]));
    flushed.doing("flush", || &rules.settings.path).map_err(Error::storage)?;
    watched.commit(|tables| {
        moved().try_for_each(|member| member.replace_taken(tables, watched.id, None))?;
        claimed.iter().try_for_each(|row| tables.update_queued(row))
    })?;
    moved().for_each(|member| watched.changes.forget(&member.path));
    claimed
        .iter()
        .for_each(|row| watched.report(Event::Queued { job: row.job.to_string(), sources: row.record.sources() }));
    watched.queue_news.notify_one();
    Ok(())
}

/// Returns why the job cannot go, if it cannot.
fn claim(watched: &Watched, rules: &Rules, row: &mut Row) -> Result<Option<Dropped>, eoj_store::Error> {
    let mut fault = None;
    for (index, member) in row.record.members.iter_mut().enumerate() {
        let aside = name_aside(rules, row.job, index, &member.path);
        if aside.symlink_metadata().is_ok() {
            member.at = aside;
        } else if fault.is_none() && Dropped::unless_same(member)?.is_none() {
            match rename_new(&member.path, &aside) {
                Ok(()) => member.at = aside,
                Err(why) if why.kind() == std::io::ErrorKind::NotFound => {}
                Err(why) => {
                    let (path, why) = (Printable::path(&member.path), eoj_store::explain(&why));
                    watched.warn(format!("{path} cannot be renamed aside, and is sent from where it is: {why}"));
                }
            }
        }
        // A writer may have opened it, or put another file in its place, just before the rename.
        let is_open = lease::open_for_writing(&member.at) == Use::Open;
        fault = fault.or(Dropped::unless_same(member)?).or(is_open.then_some(Dropped::NotReady));
    }
    Ok(fault)
}

/// At the top, since a producer may remove its subfolders. It ends with the old name, for a person who must look at it.
fn name_aside(rules: &Rules, job: JobId, index: usize, path: &Path) -> PathBuf {
    let mut name =
        [format!(".eoj-claimed.{job}.{index}.").as_bytes(), path.file_name().unwrap_or_default().as_bytes()].concat();
    name.truncate(str::from_utf8(&name).map_or(MAX_NAME, |name| name.floor_char_boundary(MAX_NAME)));
    rules.locate(path).map_or(&*rules.settings.path, |(root, _)| root).join(OsStr::from_bytes(&name))
}
