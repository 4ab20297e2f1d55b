//! What every table's queries share.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use eoj_disk::{DatabaseFault, Error};
use eoj_protocol::types::{Invalid, native_name};
use rusqlite::types::Type;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, Row};
use serde::de::DeserializeOwned;

pub type Query<T> = rusqlite::Result<T>;

/// A connection that is in a transaction.
#[derive(Clone, Copy)]
pub struct Sql<'a>(pub &'a Connection);

impl Sql<'_> {
    pub fn change(&self, sql: &str, params: impl Params) -> Query<usize> {
        self.0.prepare_cached(sql)?.execute(params)
    }

    pub fn one<T>(&self, sql: &str, params: impl Params, read: impl FnOnce(&Row) -> Query<T>) -> Query<Option<T>> {
        self.0.prepare_cached(sql)?.query_row(params, read).optional()
    }

    pub fn all<T>(&self, sql: &str, params: impl Params, read: impl FnMut(&Row) -> Query<T>) -> Query<Vec<T>> {
        self.0.prepare_cached(sql)?.query_map(params, read)?.collect()
    }

    pub fn each(
        &self,
        sql: &str,
        params: impl Params,
        mut visit: impl FnMut(&Row) -> Query<ControlFlow<()>>,
    ) -> Query<()> {
        let mut statement = self.0.prepare_cached(sql)?;
        let mut rows = statement.query(params)?;
        while rows.next()?.map(&mut visit).transpose()?.is_some_and(|flow| flow.is_continue()) {}
        Ok(())
    }
}

pub fn record<T: DeserializeOwned>(row: &Row, column: usize) -> Query<T> {
    checked(crate::record::decode(checked(row.get_ref(column)?.as_blob())?))
}

pub fn parsed<T: FromStr<Err = Invalid>>(row: &Row, column: &str) -> Query<T> {
    checked(row.get::<_, String>(column)?.parse())
}

pub fn path(row: &Row, column: usize) -> Query<PathBuf> {
    row.get(column).map(|bytes: Vec<u8>| native_name(&bytes).into())
}

/// A stored value that no longer parses is a damaged ledger.
pub fn checked<T, E: std::error::Error + Send + Sync + 'static>(parsed: Result<T, E>) -> Query<T> {
    parsed.map_err(|why| rusqlite::Error::FromSqlConversionFailure(0, Type::Blob, Box::new(why)))
}

pub fn failure(path: &Path, error: &rusqlite::Error) -> Error {
    let fault = match error.sqlite_error_code() {
        // `Unknown` is what a missing table gives, and no code at all a value that does not parse.
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) | None => {
            DatabaseFault::Damaged
        }
        Some(ErrorCode::PermissionDenied | ErrorCode::ReadOnly) => DatabaseFault::ReadOnly,
        Some(ErrorCode::DiskFull) => DatabaseFault::Full,
        Some(_) => DatabaseFault::Other,
    };
    Error::Database { path: path.into(), fault, detail: error.to_string() }
}
