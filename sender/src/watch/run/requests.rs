//! `eoj retry` and `eoj cancel`. They are carried out between runs, when no job is on a connection.

use eoj_ledger::{NoteKind, Request, Stage};
use eoj_protocol::types::JobId;

use crate::job::is_sealed;
use crate::watch::Watched;
use crate::watch::parcel::{Dropped, Parcel, Row};
use crate::{Error, Event};

pub fn carry_out(watched: &Watched) -> Result<(), Error> {
    let _books = watched.books.lock();
    for mut row in watched.read(|tables| tables.routes().requested::<Parcel>(watched.id))? {
        if row.request == Some(Request::Retry) {
            retry(watched, row)?;
        } else if watched.read(|tables| is_sealed(tables, row.job))? {
            row.record.is_called_off = true;
            watched.commit(|tables| {
                tables.routes().update_queued(&row).and(tables.routes().clear_request(row.job, Request::Cancel))
            })?;
        } else {
            watched.drop_job(&row, &Dropped::Cancelled)?;
        }
    }
    Ok(())
}

fn retry(watched: &Watched, mut row: Row) -> Result<(), Error> {
    let job = if std::mem::take(&mut row.record.is_spent) { JobId::generate() } else { row.job };
    (row.held, row.record.is_called_off) = (None, false);
    watched.commit(|tables| {
        let detail = if job == row.job { "on request".into() } else { format!("on request, as job {job}") };
        watched.note(tables, row.job, NoteKind::Retried, detail)?;
        watched.list(tables, job, &row.record)?;
        if row.stage == Stage::Passed {
            tables.routes().dequeue(row.job)?;
            tables.routes().enqueue(watched.id, job, Stage::InLine, &row.record)
        } else {
            tables.routes().update_queued(&row)?;
            tables.routes().clear_request(row.job, Request::Retry)?;
            tables.routes().give_new_id(row.job, job)
        }
    })?;
    watched.report(Event::Queued { job: job.to_string(), sources: row.record.sources() });
    Ok(())
}
