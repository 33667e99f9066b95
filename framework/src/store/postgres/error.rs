//! What the driver's errors mean: whether to try again, and whether a statement may have run.

use std::error::Error as _;
use std::io;
use std::time::Duration;

use tokio_postgres::error::{DbError, Severity, SqlState};
use tokio_postgres::types::FromSql;
use tokio_postgres::{Error, Row};

use crate::store::{StoreError, StoreErrorKind};

/// Why a statement gave no result.
pub(super) struct QueryError {
    pub error: StoreError,
    pub execution: Execution,
}

#[derive(PartialEq, Eq)]
pub(super) enum Execution {
    /// It never left this process.
    Unsent,
    /// The server undid it for this reason.
    RolledBack(SqlState),
    /// It may have been committed, or may be yet.
    Unknown,
}

impl QueryError {
    pub fn unsent(error: impl Into<StoreError>) -> Self {
        Self { error: error.into(), execution: Execution::Unsent }
    }

    pub fn timed_out(after: Duration) -> Self {
        let message = format_args!("PostgreSQL did not answer within {after:?}");
        Self { error: StoreErrorKind::Unavailable.because(message), execution: Execution::Unknown }
    }

    pub fn unreplicated() -> Self {
        let message = "PostgreSQL has committed, but its wait for a standby was cancelled";
        Self { error: StoreErrorKind::Unavailable.because(message), execution: Execution::Unknown }
    }

    /// Whether the witness's guard has failed.
    pub fn found_commits_missing(&self) -> bool {
        matches!(&self.execution, Execution::RolledBack(why) if why.code() == "EF002")
    }

    /// Whether the compare-and-swap of `advance_view` has failed.
    pub fn is_stale(&self) -> bool {
        matches!(&self.execution, Execution::RolledBack(why) if why.code() == "EF001")
    }

    /// Whether the connection is of no more use. One that turned read-only leads to a standby.
    pub fn breaks_connection(&self) -> bool {
        matches!(
            self.execution,
            Execution::Unknown | Execution::RolledBack(SqlState::READ_ONLY_SQL_TRANSACTION)
        )
    }
}

impl From<Error> for QueryError {
    fn from(error: Error) -> Self {
        let reported = error.as_db_error();
        let kind = reported.map_or(StoreErrorKind::Unavailable, kind_of);
        let execution = match reported {
            Some(reported) if was_rolled_back(reported) => {
                Execution::RolledBack(reported.code().clone())
            }
            _ => Execution::Unknown,
        };
        Self { error: kind.because(format_args!("PostgreSQL: {}", describe(&error))), execution }
    }
}

impl From<QueryError> for StoreError {
    fn from(failed: QueryError) -> Self {
        failed.error
    }
}

/// A fatal error, a cancellation or a pooler's report of a lost server may follow the commit.
fn was_rolled_back(reported: &DbError) -> bool {
    reported.parsed_severity() == Some(Severity::Error)
        && !matches!(class(reported), "08" | "57" | "XX")
}

fn kind_of(reported: &DbError) -> StoreErrorKind {
    match (class(reported), reported.code()) {
        (_, &SqlState::DATA_CORRUPTED | &SqlState::INDEX_CORRUPTED) => StoreErrorKind::Damaged,
        // Credentials, a missing database, schema or table, privileges, and the server's limits.
        ("28" | "3D" | "3F" | "42" | "54", _) => StoreErrorKind::Unusable,
        _ => StoreErrorKind::Unavailable,
    }
}

fn class(reported: &DbError) -> &str {
    reported.code().code().get(..2).unwrap_or_default()
}

pub(super) fn of_connecting(error: Error) -> StoreError {
    kind_of_connecting(&error).because(describe(&error))
}

/// What can be done about a failure to connect.
fn kind_of_connecting(error: &Error) -> StoreErrorKind {
    let network = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    let is_tls = |error: &io::Error| error.get_ref().is_some_and(|e| e.is::<rustls::Error>());
    match error.as_db_error() {
        Some(reported) => kind_of(reported),
        None if error.is_closed() || network.is_some_and(|error| !is_tls(error)) => {
            StoreErrorKind::Unavailable
        }
        None => StoreErrorKind::Unusable,
    }
}

/// The error with its cause. The server's details are left out, because they may quote rows.
pub(super) fn describe(error: &Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(reported), _) => {
            format!("{} (SQLSTATE {})", reported.message(), reported.code().code())
        }
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

/// One value of a result.
pub(super) fn column<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T, StoreError> {
    row.try_get(index).map_err(|error| damaged(describe(&error)))
}

/// A column that holds text as bytes, because `text` refuses NUL.
pub(super) fn text(row: &Row, index: usize) -> Result<&str, StoreError> {
    str::from_utf8(column(row, index)?).map_err(|_| damaged("a name is not UTF-8"))
}

/// A column that holds a position, a version or an id.
pub(super) fn number(row: &Row, index: usize) -> Result<u64, StoreError> {
    column::<i64>(row, index)?.try_into().map_err(|_| damaged("a number is negative"))
}

/// The row of a statement that always gives one.
pub(super) fn only(rows: &[Row]) -> Result<&Row, StoreError> {
    rows.first().ok_or_else(|| damaged("a row is missing"))
}

pub(super) fn damaged(reason: impl std::fmt::Display) -> StoreError {
    StoreErrorKind::Damaged
        .because(format_args!("PostgreSQL holds something that Evenfold did not write: {reason}"))
}
