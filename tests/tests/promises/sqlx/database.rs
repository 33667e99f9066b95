//! An SQLite file or a PostgreSQL schema of a test's own, with the table `amounts`.

use std::sync::Arc;
use std::time::Duration;

use evenfold::Builder;
use sqlx::pool::PoolOptions;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, Connection, Executor, Pool, Sqlite, SqlitePool, Transaction};
use tempfile::TempDir;

use super::Ledger;

pub const AMOUNTS: &str = "create table amounts (amount bigint not null)";
/// As the manual gives it.
pub const CHECKPOINTS: &str =
    "create table evenfold_checkpoints (name text primary key, position bigint not null)";

const PATIENCE: Duration = Duration::from_secs(100);

pub enum Database {
    Sqlite(SqlitePool, Arc<TempDir>),
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgPool),
}

macro_rules! with_pool {
    ($database:expr, |$pool:ident| $work:expr) => {
        match $database {
            Database::Sqlite($pool, _) => $work,
            #[cfg(feature = "postgres")]
            Database::Postgres($pool) => $work,
        }
    };
}

pub fn pool<DB: sqlx::Database>(
    connections: u32,
    options: <DB::Connection as Connection>::Options,
) -> Pool<DB> {
    let pool = PoolOptions::new().max_connections(connections).acquire_timeout(PATIENCE);
    pool.connect_lazy_with(options)
}

impl Database {
    pub async fn sqlite() -> Self {
        let folder = TempDir::new().unwrap();
        let file = SqliteConnectOptions::new().filename(folder.path().join("models.sqlite"));
        let pool = pool(3, file.create_if_missing(true).busy_timeout(PATIENCE));
        let database = Self::Sqlite(pool, Arc::new(folder));
        database.run(AMOUNTS).await;
        database
    }

    pub fn feed(&self, builder: Builder, name: &str, ledger: &Ledger) -> Builder {
        with_pool!(self, |pool| builder.sql_read_model(name, pool.clone(), ledger.clone()))
    }

    pub async fn run(&self, statements: &str) {
        with_pool!(self, |pool| _ = pool.execute(AssertSqlSafe(statements)).await.unwrap());
    }

    pub async fn numbers(&self, query: &'static str) -> Vec<u64> {
        with_pool!(self, |pool| {
            let numbers: Vec<i64> = sqlx::query_scalar(query).fetch_all(pool).await.unwrap();
            numbers.into_iter().map(i64::cast_unsigned).collect()
        })
    }

    pub async fn amounts(&self) -> Vec<u64> {
        self.numbers("select amount from amounts order by amount").await
    }

    /// The same database through another pool.
    pub fn with_one_connection(&self) -> Self {
        match self {
            Self::Sqlite(old, folder) => {
                Self::Sqlite(pool(1, (*old.connect_options()).clone()), folder.clone())
            }
            #[cfg(feature = "postgres")]
            Self::Postgres(old) => Self::Postgres(pool(1, (*old.connect_options()).clone())),
        }
    }

    /// Keeps one of the pool's connections until the result is dropped.
    pub async fn occupy(&self) -> Box<dyn Send> {
        with_pool!(self, |pool| Box::new(pool.acquire().await.unwrap()))
    }

    fn as_sqlite(&self) -> (&SqlitePool, &Arc<TempDir>) {
        match self {
            Self::Sqlite(pool, folder) => (pool, folder),
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => panic!("this is for SQLite"),
        }
    }

    /// The same SQLite file through a pool that fails at once on a lock.
    pub fn without_busy_timeout(&self) -> Self {
        let (old, folder) = self.as_sqlite();
        let options = (*old.connect_options()).clone().busy_timeout(Duration::ZERO);
        Self::Sqlite(pool(1, options), folder.clone())
    }

    pub async fn begin_on_sqlite(&self, statements: &'static str) -> Transaction<'static, Sqlite> {
        self.as_sqlite().0.begin_with(statements).await.unwrap()
    }
}
