use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use eoj_disk::source::Version;
use eoj_protocol::types::{Hash, JobId, PartnerId, PartnerName, QueueId};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::params::{Params, params};
use crate::record::encode;
use crate::requests::OperatorRequest;
use crate::sealed::SealedJobs;
use crate::sql::{Query, Row, Sql, checked, parsed, path, record};

/// A job in a route's queue.
#[derive(Debug, Clone)]
pub struct Queued<T> {
    /// Its place. Numbers only rise, and are never used twice.
    pub number: u32,
    pub job: JobId,
    pub stage: Stage,
    /// Why it waits for a person.
    pub held: Option<String>,
    pub request: Option<OperatorRequest>,
    pub record: T,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Its files may not all have been renamed aside yet.
    Claiming = 0,
    Ready = 1,
    /// It is held, and later jobs go by. If it is tried again, that is at the end of the queue.
    Passed = 2,
}

/// What a route knows of a file that it has queued or sent, and that is still in its folder.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, serde::Deserialize)]
pub struct SeenFile {
    pub version: Version,
    /// Known once it has a receipt, if it is a file.
    pub hash: Option<Hash>,
    /// For a signal: whether all of its work has one.
    #[serde(default)]
    pub has_receipt: bool,
}

impl SeenFile {
    pub fn without_receipt(version: Version) -> Self {
        Self { version, hash: None, has_receipt: false }
    }
}

/// One job may have thousands of files, so where the records of a page would come to this, jobs are read singly.
const PAGE_BYTES: u64 = 256 << 10;
const SELECT: &str = "SELECT number, job, stage, held, request, record FROM queued";

/// Sender: the watched folders, their queues, and the versions of files that they have seen.
pub struct Routes<'a>(pub(crate) Sql<'a>);

impl Routes<'_> {
    /// `name` is for people. A route that is there already keeps its queue.
    pub fn add(&self, route: Hash, name: &str, partner: PartnerId) -> Query<()> {
        let values = params![route.0, name, partner.0, QueueId::generate().0];
        self.0
            .change("INSERT INTO routes VALUES (?1, ?2, ?3, ?4, 0) ON CONFLICT (id) DO UPDATE SET name = ?2", values)
            .map(drop)
    }

    pub fn queue_of(&self, route: Hash) -> Query<Option<QueueId>> {
        self.0.one("SELECT queue FROM routes WHERE id = ?", params![route.0], |row| row.get(0).map(QueueId))
    }

    pub fn partner_of(&self, route: Hash) -> Query<Option<PartnerName>> {
        let sql = "SELECT partners.name FROM routes JOIN partners ON partners.id = partner_id WHERE routes.id = ?";
        self.0.one(sql, params![route.0], |row| parsed(row, "name"))
    }

    /// Gives the route a new queue, unless it has left this one already.
    pub fn leave_queue(&self, route: Hash, queue: QueueId) -> Query<()> {
        let values = params![QueueId::generate().0, route.0, queue.0];
        self.0.change("UPDATE routes SET queue = ? WHERE id = ? AND queue = ?", values).map(drop)
    }

    /// Now or ever.
    pub fn watched_folders(&self) -> Query<Vec<PathBuf>> {
        self.0.all("SELECT folder FROM volumes WHERE owner IN (SELECT id FROM routes)", params![], |row| path(row, 0))
    }

    /// Those that watch this folder, or ever have.
    pub fn watching(&self, folder: &Path) -> Query<Vec<Hash>> {
        let sql = "SELECT owner FROM volumes WHERE folder = ? AND owner IN (SELECT id FROM routes)";
        self.0.all(sql, params![folder.as_os_str().as_encoded_bytes()], |row| row.get(0).map(Hash))
    }

    /// Each route that has jobs, with its name and their count.
    pub fn backlogs(&self) -> Query<Vec<(Hash, String, u64)>> {
        let sql = "SELECT id, name, count(*) FROM routes JOIN queued ON route = id GROUP BY id";
        self.0.all(sql, params![], |row| Ok((Hash(row.get(0)?), row.get(1)?, row.get(2)?)))
    }

    /// Puts a job at the end of the queue.
    pub fn enqueue(&self, route: Hash, job: JobId, stage: Stage, record: &impl Serialize) -> Query<()> {
        self.0.change("UPDATE routes SET last = last + 1 WHERE id = ?", params![route.0])?;
        // For INSERT ... SELECT, which may add many rows, SQLite would first copy each page that it touches.
        let sql = "INSERT INTO queued (route, number, job, stage, record)
                   VALUES (?1, (SELECT last FROM routes WHERE id = ?1), ?2, ?3, ?4)";
        self.0.change(sql, params![route.0, job.0, stage as u8, encode(record)]).map(drop)
    }

    /// Writes all but its number and request.
    pub fn update_queued(&self, queued: &Queued<impl Serialize>) -> Query<()> {
        let values = params![queued.stage as u8, queued.held, encode(&queued.record), queued.job.0];
        self.0.change("UPDATE queued SET stage = ?, held = ?, record = ? WHERE job = ?", values).map(drop)
    }

    /// The job keeps its place.
    pub fn give_new_id(&self, old: JobId, new: JobId) -> Query<()> {
        self.0.change("UPDATE queued SET job = ? WHERE job = ?", params![new.0, old.0]).map(drop)
    }

    pub fn get_queued<T: DeserializeOwned>(&self, job: JobId) -> Query<Option<Queued<T>>> {
        self.0.one(&format!("{SELECT} WHERE job = ?"), params![job.0], queued)
    }

    pub fn route_of(&self, job: JobId) -> Query<Option<Hash>> {
        self.0.one("SELECT route FROM queued WHERE job = ?", params![job.0], |row| row.get(0).map(Hash))
    }

    /// A job that is tried again may have gone to the end of the queue, so this need not be the first. Ids sort by time.
    pub fn oldest_job(&self, route: Hash) -> Query<Option<JobId>> {
        let sql = "SELECT job FROM queued WHERE route = ? ORDER BY job LIMIT 1";
        self.0.one(sql, params![route.0], |row| row.get(0).map(JobId))
    }

    pub fn is_queued(&self, job: JobId) -> Query<bool> {
        self.0.has_row("SELECT 1 FROM queued WHERE job = ?", params![job.0])
    }

    /// The record of each job, of any route.
    pub fn each_queued<T: DeserializeOwned>(&self, mut visit: impl FnMut(T)) -> Query<()> {
        self.0.each("SELECT record FROM queued", params![], |row| {
            record(row, 0).map(&mut visit).map(ControlFlow::Continue)
        })
    }

    pub fn clear_request(&self, job: JobId, seen: OperatorRequest) -> Query<()> {
        self.0
            .change("UPDATE queued SET request = NULL WHERE job = ? AND request = ?", params![job.0, seen.as_str()])
            .map(drop)
    }

    pub fn dequeue(&self, job: JobId) -> Query<()> {
        self.0.change("DELETE FROM queued WHERE job = ?", params![job.0])?;
        SealedJobs(self.0).unseal(job)
    }

    /// A page of the jobs after that number, in order.
    pub fn queued_after<T: DeserializeOwned>(&self, route: Hash, number: u32) -> Query<Vec<Queued<T>>> {
        self.page("WHERE route = ? AND number > ?", params![route.0, number])
    }

    pub fn claiming<T: DeserializeOwned>(&self, route: Hash) -> Query<Vec<Queued<T>>> {
        self.0.all(
            &format!("{SELECT} {} WHERE route = ? AND stage = 0 ORDER BY number", self.0.indexed_by("claiming")),
            params![route.0],
            queued,
        )
    }

    /// The first page of them.
    pub fn requested<T: DeserializeOwned>(&self, route: Hash) -> Query<Vec<Queued<T>>> {
        let index = self.0.indexed_by("requested");
        self.page(&format!("{index} WHERE route = ? AND request IS NOT NULL AND stage > 0"), params![route.0])
    }

    fn page<T: DeserializeOwned>(&self, condition: &str, values: Params) -> Query<Vec<Queued<T>>> {
        let sql = format!("SELECT length(record) FROM queued {condition} ORDER BY number LIMIT 64");
        let lengths: Vec<u64> = self.0.all(&sql, values, |row| row.get(0))?;
        let limit = match lengths.iter().sum() {
            0 => return Ok(Vec::new()),
            1..PAGE_BYTES => 64,
            _ => 1,
        };
        self.0.all(&format!("{SELECT} {condition} ORDER BY number LIMIT {limit}"), values, queued)
    }

    pub fn seen_file(&self, route: Hash, path: &Path) -> Query<Option<SeenFile>> {
        let sql = "SELECT record FROM taken WHERE route = ? AND path = ?";
        self.0.one(sql, params![route.0, path.as_os_str().as_encoded_bytes()], |row| record(row, 0))
    }

    pub fn count_seen_files(&self, route: Hash) -> Query<u64> {
        Ok(self.0.one("SELECT count(*) FROM taken WHERE route = ?", params![route.0], |row| row.get(0))?.unwrap_or(0))
    }

    /// A page of them, in the order of their bytes.
    pub fn seen_files_after(&self, route: Hash, after: &Path) -> Query<Vec<(PathBuf, SeenFile)>> {
        let sql = "SELECT path, record FROM taken WHERE route = ? AND path > ? ORDER BY path LIMIT 256";
        let values = params![route.0, after.as_os_str().as_encoded_bytes()];
        self.0.all(sql, values, |row| Ok((path(row, 0)?, record(row, 1)?)))
    }

    pub fn set_seen_file(&self, route: Hash, path: &Path, seen: Option<SeenFile>) -> Query<()> {
        let path = path.as_os_str().as_encoded_bytes();
        match seen {
            Some(seen) => {
                let sql = "INSERT INTO taken VALUES (?1, ?2, ?3) ON CONFLICT (route, path) DO UPDATE SET record = ?3";
                self.0.change(sql, params![route.0, path, encode(&seen)])
            }
            None => self.0.change("DELETE FROM taken WHERE route = ? AND path = ?", params![route.0, path]),
        }
        .map(drop)
    }
}

fn queued<T: DeserializeOwned>(row: &Row) -> Query<Queued<T>> {
    let stage: i64 = row.get(2)?;
    let known = [Stage::Claiming, Stage::Ready, Stage::Passed].into_iter().find(|&known| known as i64 == stage);
    Ok(Queued {
        number: row.get(0)?,
        job: JobId(row.get(1)?),
        stage: checked(known.ok_or("a queued job is at an unknown stage"))?,
        held: row.get(3)?,
        request: OperatorRequest::read(row, 4)?,
        record: record(row, 5)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Ledger;

    #[test]
    fn a_page_of_the_queue_has_many_small_jobs_or_one_large_one_and_need_not_have_the_oldest() {
        let temp = tempfile::tempdir().unwrap();
        let (ledger, route) = (Ledger::open(&temp.path().join("ledger.db")).unwrap(), Hash::default());
        let mut records = [10; 100].into_iter().chain([100_000; 10]).map(|length| "x".repeat(length));
        ledger
            .commit(|tables| {
                tables.routes().add(route, "a route", PartnerId::generate())?;
                records.try_for_each(|record| tables.routes().enqueue(route, JobId::generate(), Stage::Ready, &record))
            })
            .unwrap();
        let page = |after| {
            let page = ledger.read(|tables| tables.routes().queued_after::<String>(route, after)).unwrap();
            page.iter().map(|job| job.number).collect::<Vec<_>>()
        };
        assert_eq!(page(0), Vec::from_iter(1..=64));
        assert_eq!(page(100), [101]);
        assert_eq!(page(110), [0; 0]);

        let old = JobId([1; 16]);
        ledger.commit(|tables| tables.routes().enqueue(route, old, Stage::Ready, &"")).unwrap();
        assert_eq!(ledger.read(|tables| tables.routes().oldest_job(route)).unwrap(), Some(old));
    }
}
