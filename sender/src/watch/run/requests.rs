//! `eoj retry` and `eoj cancel`. They are carried out between runs, when no job is on a connection.

use eoj_ledger::{AuditKind, OperatorRequest, Stage};
use eoj_protocol::types::JobId;

use crate::job::is_sealed;
use crate::watch::Watched;
use crate::watch::queued_job::{Dropped, QueuedJob, Row};
use crate::{Error, Event};

pub fn carry_out(watched: &Watched) -> Result<(), Error> {
    let _queue_lock = watched.queue_lock.lock();
    for mut row in watched.read(|tables| tables.routes().requested::<QueuedJob>(watched.id))? {
        if row.request == Some(OperatorRequest::Retry) {
            retry(watched, row)?;
        } else if watched.read(|tables| is_sealed(tables, row.job))? {
            row.record.cancel_pending = true;
            watched.commit(|tables| {
                tables.routes().update_queued(&row).and(tables.routes().clear_request(row.job, OperatorRequest::Cancel))
            })?;
        } else {
            watched.drop_job(&row, &Dropped::Cancelled)?;
        }
    }
    Ok(())
}

fn retry(watched: &Watched, mut row: Row) -> Result<(), Error> {
    let job = if std::mem::take(&mut row.record.needs_new_id) { JobId::generate() } else { row.job };
    (row.held, row.record.cancel_pending) = (None, false);
    watched.commit(|tables| {
        let detail = if job == row.job { "on request".into() } else { format!("on request, as job {job}") };
        watched.note(tables, row.job, AuditKind::Retried, detail)?;
        watched.list(tables, job, &row.record)?;
        if row.stage == Stage::Passed {
            tables.routes().dequeue(row.job)?;
            tables.routes().enqueue(watched.id, job, Stage::Ready, &row.record)
        } else {
            tables.routes().update_queued(&row)?;
            tables.routes().clear_request(row.job, OperatorRequest::Retry)?;
            tables.routes().give_new_id(row.job, job)
        }
    })?;
    watched.report(Event::Queued { job: job.to_string(), sources: row.record.sources() });
    Ok(())
}
