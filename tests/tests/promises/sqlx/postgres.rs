//! What only PostgreSQL has: roles, races to create a table, sessions that hang, and poolers.

use evenfold::{Batch, Commits, HandlerError, SqlReadModel, async_trait};
use evenfold_tests::stores::server_setting;
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, Executor, PgConnection, PgPool, Postgres};
use tokio::sync::watch;

use super::database::{AMOUNTS, CHECKPOINTS, pool};
use super::*;

fn new_name() -> String {
    format!("test_{:016x}", fastrand::u64(..))
}

fn server() -> PgConnectOptions {
    server_setting("EVENFOLD_TEST_POSTGRES").parse().unwrap()
}

impl Database {
    pub async fn postgres() -> Self {
        Self::in_schema(&new_name()).await
    }

    async fn in_schema(schema: &str) -> Self {
        let options = server().options([("search_path", schema)]).application_name(schema);
        let database = Self::Postgres(pool(3, options));
        database.run(&format!("create schema {schema}; {AMOUNTS}")).await;
        database
    }

    fn pool(&self) -> &PgPool {
        let Self::Postgres(pool) = self else { panic!("this is for PostgreSQL") };
        pool
    }

    /// The same schema through a pool with other options.
    fn with(&self, change: impl FnOnce(PgConnectOptions) -> PgConnectOptions) -> Self {
        Self::Postgres(pool(1, change((*self.pool().connect_options()).clone())))
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn it_goes_on_after_losing_the_race_to_create_the_table() {
    let database = Database::postgres().await;
    let mut winner = database.pool().begin().await.unwrap();
    winner.execute(CHECKPOINTS).await.unwrap();
    let app = open(&Store::memory(), &database.with_one_connection(), &Ledger::default()).await;
    let waiting = "select count(*) from pg_stat_activity \
        where application_name = current_setting('application_name') and wait_event_type = 'Lock'";
    until("it waits for the winner", async || database.numbers(waiting).await == [1]).await;
    winner.commit().await.unwrap();

    deposit(&app, 1).await;
    catch_up(&app, "ledger").await;
    assert_eq!(database.amounts().await, [1]);
    app.shutdown().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_role_that_may_not_create_the_table_is_told_how_and_then_needs_only_its_rows() {
    let name = new_name();
    let database = Database::in_schema(&name).await;
    let role = format!(
        "create role {name} login password 'secret';
        grant usage on schema {name} to {name};
        grant insert on amounts to {name}"
    );
    database.run(&role).await;
    let limited = database.with(|options| options.username(&name).password("secret"));
    let app = open(&Store::memory(), &limited, &Ledger::default()).await;
    deposit(&app, 1).await;
    retries_because(&app, "permission denied for schema").await;
    retries_because(&app, "run `create table if not exists evenfold_checkpoints (").await;

    let grant = format!("grant select, insert, update on evenfold_checkpoints to {name}");
    database.run(&format!("{CHECKPOINTS}; {grant}")).await;
    catch_up(&app, "ledger").await;
    deposit(&app, 2).await;
    catch_up(&app, "ledger").await;
    assert_eq!(database.amounts().await, [1, 2]);
    app.shutdown().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_owner_that_freezes_in_a_batch_loses_its_lock_and_its_rows() {
    let (store, database, frozen) =
        (Store::memory(), Database::postgres().await, Ledger::default());
    let brief = database.with(|it| it.options([("idle_in_transaction_session_timeout", "1s")]));
    frozen.trouble.send_replace(Trouble::Stalls);
    let former = open(&without_leases(&store), &brief, &frozen).await;
    deposit(&former, 1).await;
    frozen.until_stalled().await;

    let successor = open(&without_leases(&store), &database, &Ledger::default()).await;
    catch_up(&successor, "ledger").await;
    frozen.trouble.send_replace(Trouble::None);
    catch_up(&former, "ledger").await;
    tokio::join!(former.shutdown(), successor.shutdown());
    assert_eq!(database.amounts().await, [1]);
}

const IDLE_LIMIT: &str = "select current_setting('idle_in_transaction_session_timeout')";

/// Notes for how long each batch's transaction may be idle.
struct IdleLimits(watch::Sender<Vec<String>>);

#[async_trait]
impl SqlReadModel<Postgres> for IdleLimits {
    fn select(&self, all: Commits) -> Commits {
        all.of::<Account>()
    }

    async fn apply(&self, sql: &mut PgConnection, _: &Batch) -> Result<(), HandlerError> {
        let limit = sqlx::query_scalar(IDLE_LIMIT).fetch_one(sql).await?;
        self.0.send_modify(|limits| limits.push(limit));
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_batch_may_be_idle_for_30_seconds_unless_the_session_has_a_limit() {
    let (store, database) = (Store::memory(), Database::postgres().await);
    let limits = watch::Sender::new(Vec::new());
    for own in ["0", "5min"] {
        let session =
            database.with(|it| it.options([("idle_in_transaction_session_timeout", own)]));
        let (pool, model) = (session.pool(), IdleLimits(limits.clone()));
        let builder = ledger::accounts().sql_read_model("limits", pool.clone(), model);
        let app = builder.open(store.clone()).await.unwrap();
        deposit(&app, 1).await;
        catch_up(&app, "limits").await;
        app.shutdown().await;
        let afterwards: String = sqlx::query_scalar(IDLE_LIMIT).fetch_one(pool).await.unwrap();
        assert_eq!(afterwards, own);
    }
    assert_eq!(*limits.borrow(), ["30s", "5min"]);
}

/// A pooler that does not track named statements would lose them.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn only_the_models_own_statements_stay_prepared() {
    let session = Database::postgres().await.with_one_connection();
    let app = open(&Store::memory(), &session, &Ledger::default()).await;
    deposit(&app, 1).await;
    catch_up(&app, "ledger").await;
    app.shutdown().await;
    let prepared = sqlx::query_scalar("select statement from pg_prepared_statements");
    let prepared: Vec<String> = prepared.persistent(false).fetch_all(session.pool()).await.unwrap();
    assert_eq!(prepared, ["insert into amounts values ($1)"]);
}

/// Names its table in full, since a pooler passes on no search path.
struct Pooled(String);

#[async_trait]
impl SqlReadModel<Postgres> for Pooled {
    fn select(&self, all: Commits) -> Commits {
        all.of::<Account>()
    }

    async fn apply(&self, sql: &mut PgConnection, batch: &Batch) -> Result<(), HandlerError> {
        for commit in &batch.commits {
            let insert = AssertSqlSafe(format!("insert into {}.amounts values ($1)", self.0));
            sqlx::query(insert).bind(commit.version().cast_signed()).execute(&mut *sql).await?;
        }
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn it_works_through_a_pooler_that_gives_each_transaction_another_session() {
    let name = new_name();
    let database = Database::in_schema(&name).await;
    let pooler: PgConnectOptions = server_setting("EVENFOLD_TEST_PGBOUNCER").parse().unwrap();
    let pooled = pool(3, pooler.extra_float_digits(None).statement_cache_capacity(0));
    // Transactions that are open together make the pooler open as many sessions.
    drop(join_all((0..3).map(|_| pooled.begin())).await);

    let builder = ledger::accounts().sql_read_model(&name, pooled, Pooled(name.clone()));
    let app = builder.open(Store::memory()).await.unwrap();
    for version in 1..=5 {
        deposit(&app, 1).await;
        catch_up(&app, &name).await;
        assert_eq!(database.amounts().await, Vec::from_iter(1..=version));
    }
    app.shutdown().await;
}
