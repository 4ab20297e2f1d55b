//! Which files each job has, by their paths on this host.

use std::ffi::OsStr;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use eoj_protocol::types::{JobId, PartnerName, Timestamp};
use rusqlite::{Row, params};

use super::{Query, Role, Tables, parsed};
use crate::system;

/// A job as one host knows it. Its id is the sender's choice, so that alone is not enough.
#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct JobKey {
    pub role: Role,
    pub partner: PartnerName,
    pub job: JobId,
}

/// What to call a job.
#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Label {
    /// Its first path, or the folder of a tree that it holds whole.
    #[serde(with = "crate::path_bytes")]
    pub name: PathBuf,
    pub entries: u64,
    pub bytes: u64,
}

#[derive(Debug, Clone)]
pub struct Listing {
    pub key: JobKey,
    pub time: Timestamp,
    pub label: Label,
    paths: Vec<u8>,
}

impl Listing {
    /// `files` gives each entry's full path and its size.
    pub fn new(key: JobKey, files: impl IntoIterator<Item = (impl AsRef<Path>, u64)>) -> Self {
        let mut listing = Self { key, time: system::now(), label: Label::default(), paths: vec![0] };
        for (path, size) in files {
            listing.paths.extend(path.as_ref().as_os_str().as_bytes().iter().chain(&[0]));
            listing.label.entries += 1;
            listing.label.bytes = listing.label.bytes.saturating_add(size).min(i64::MAX as u64);
        }
        // A tree's folder comes after all that is in it.
        let (first, last) = (listing.paths().next().unwrap_or("".as_ref()), listing.paths().last());
        let name = last.filter(|last| first.starts_with(last)).unwrap_or(first).into();
        Self { label: Label { name, ..listing.label }, ..listing }
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.paths.split(|&byte| byte == 0).filter(|path| !path.is_empty()).map(|path| OsStr::from_bytes(path).as_ref())
    }

    pub(super) fn weight(&self) -> usize {
        self.paths.len() + 256
    }

    fn read(row: &Row) -> Query<Self> {
        let key = JobKey { role: Role::read(row)?, partner: parsed(row, "partner")?, job: JobId(row.get("job")?) };
        Ok(Self { key, time: Timestamp::new(row.get("time")?, 0), label: label(row)?, paths: row.get("paths")? })
    }
}

fn label(row: &Row) -> Query<Label> {
    let name = OsStr::from_bytes(&row.get::<_, Vec<u8>>("name")?).into();
    Ok(Label { name, entries: row.get("entries")?, bytes: row.get("bytes")? })
}

const BY_KEY: &str = "FROM listings WHERE job = ? AND role = ? AND partner = ?";

impl Tables<'_> {
    /// One that the job has already stays.
    pub fn add_listing(&self, listing: &Listing) -> Query<()> {
        self.write_listing(listing, "NOTHING")
    }

    /// For when the final names and sizes are known.
    pub fn correct_listing(&self, listing: &Listing) -> Query<()> {
        let columns = "(entries, bytes, name, paths)";
        self.write_listing(
            listing,
            &format!("UPDATE SET {columns} = (?5, ?6, ?7, ?8) WHERE {columns} != (?5, ?6, ?7, ?8)"),
        )
    }

    fn write_listing(&self, Listing { key, time, label, paths }: &Listing, if_there: &str) -> Query<()> {
        let (name, role, partner) = (label.name.as_os_str().as_bytes(), key.role.as_str(), key.partner.as_str());
        let values = params![key.job.0, role, partner, time.seconds(), label.entries, label.bytes, name, paths];
        let sql =
            format!("INSERT INTO listings VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO {if_there}");
        self.change(&sql, values).map(drop)
    }

    pub fn listing(&self, key: &JobKey) -> Query<Option<Listing>> {
        self.one(&format!("SELECT * {BY_KEY}"), key.params(), Listing::read)
    }

    pub fn label(&self, key: &JobKey) -> Query<Option<Label>> {
        self.one(&format!("SELECT name, entries, bytes {BY_KEY}"), key.params(), label)
    }

    /// Newest first, from below that row, each with its own row's number. `part` must be somewhere in its paths.
    pub fn each_listing(
        &self,
        below: i64,
        part: &[u8],
        mut visit: impl FnMut(i64, Listing) -> Query<ControlFlow<()>>,
    ) -> Query<()> {
        let sql = "SELECT * FROM listings WHERE id < ? AND instr(paths, ?) ORDER BY id DESC";
        self.each(sql, params![below, part], |row| visit(row.get("id")?, Listing::read(row)?))
    }
}

impl JobKey {
    pub(super) fn params(&self) -> ([u8; 16], &str, &str) {
        (self.job.0, self.role.as_str(), self.partner.as_str())
    }
}
