//! The table in which SQL read models keep their checkpoints, one row each.
//!
//! Statements with parameters are unnamed, and must run inside a transaction. Only then does a
//! pooler such as PgBouncer prepare and execute them in one session, whatever its settings.

use async_trait::async_trait;
use sqlx::database::HasStatementCache;
use sqlx::{ColumnIndex, Database, Decode, Encode, Executor, IntoArguments, Pool, Type};

pub(super) const CREATE: &str = "create table if not exists evenfold_checkpoints \
    (name text primary key, position bigint not null)";

const READ: &str = "select position from evenfold_checkpoints where name = $1";

const ADVANCE: &str = "update evenfold_checkpoints set position = $3 \
    where name = $1 and position = $2 returning position";

/// A model without a row is at the start.
const ADVANCE_FROM_START: &str = "insert into evenfold_checkpoints (name, position) \
    values ($1, $3) on conflict (name) do update set position = $3 \
    where evenfold_checkpoints.position = $2 returning position";

/// A node that freezes in a batch would keep the row locked against its successor for ever, so the
/// server is told to end its session. A limit that the application has set is left as it is.
const BEGIN_ON_POSTGRES: &str = "begin; \
    select set_config('idle_in_transaction_session_timeout', '30s', true) \
    where current_setting('idle_in_transaction_session_timeout') = '0'";

#[derive(Clone, Copy)]
pub(crate) enum Dialect {
    Postgres,
    Sqlite,
}

impl Dialect {
    /// The name is all that tells drivers apart, since this crate depends on none of them.
    const fn of<DB: Database>() -> Self {
        match DB::NAME.as_bytes() {
            b"PostgreSQL" => Self::Postgres,
            b"SQLite" => Self::Sqlite,
            _ => panic!(
                "`sql_read_model` needs a `PgPool` or a `SqlitePool`; \
                for another database, implement `ReadModel`"
            ),
        }
    }

    pub fn begin_writing(self) -> &'static str {
        match self {
            Self::Postgres => BEGIN_ON_POSTGRES,
            Self::Sqlite => "begin immediate",
        }
    }

    pub fn is_missing_table(self, error: &sqlx::Error) -> bool {
        error.as_database_error().is_some_and(|error| match self {
            Self::Postgres => error.code().as_deref() == Some("42P01"),
            // Its code stands for any error in a statement.
            Self::Sqlite => error.message().starts_with("no such table"),
        })
    }
}

/// The statements on the table, for any driver that has the types of its columns.
#[async_trait]
pub(crate) trait CheckpointTable: Database {
    /// As a constant, it refuses other databases when the application is compiled.
    const DIALECT: Dialect = Dialect::of::<Self>();

    async fn create(pool: &Pool<Self>) -> sqlx::Result<()>;

    async fn read(sql: &mut Self::Connection, name: &str) -> sqlx::Result<i64>;

    /// Stores `to` if the checkpoint is `from`, and says whether it was.
    async fn advance(
        sql: &mut Self::Connection,
        name: &str,
        from: i64,
        to: i64,
    ) -> sqlx::Result<bool>;
}

#[async_trait]
impl<DB: Database + HasStatementCache> CheckpointTable for DB
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
    DB::Arguments: IntoArguments<DB>,
    for<'v> i64: Type<DB> + Encode<'v, DB> + Decode<'v, DB>,
    for<'v> &'v str: Type<DB> + Encode<'v, DB>,
    usize: ColumnIndex<DB::Row>,
{
    async fn create(pool: &Pool<DB>) -> sqlx::Result<()> {
        pool.execute(CREATE).await.map(drop)
    }

    async fn read(sql: &mut DB::Connection, name: &str) -> sqlx::Result<i64> {
        let read = sqlx::query_scalar::<DB, i64>(READ).bind(name).persistent(false);
        Ok(read.fetch_optional(sql).await?.unwrap_or(0))
    }

    async fn advance(
        sql: &mut DB::Connection,
        name: &str,
        from: i64,
        to: i64,
    ) -> sqlx::Result<bool> {
        let statement = if from == 0 { ADVANCE_FROM_START } else { ADVANCE };
        let advance = sqlx::query_scalar::<DB, i64>(statement).bind(name).bind(from).bind(to);
        Ok(!advance.persistent(false).fetch_all(sql).await?.is_empty())
    }
}
