//! Read models in the application's own sqlx pool, whose checkpoints Evenfold keeps there.

use async_trait::async_trait;
use sqlx::{Database, Pool};

use super::sql_checkpoint::{CREATE, CheckpointTable};
use super::{Batch, HandlerError, ReadModel};
use crate::domain::Position;
use crate::journal::Commits;

/// A [`ReadModel`] in PostgreSQL or SQLite, for which you write only the statements. Each commit
/// takes effect exactly once, because Evenfold stores the checkpoint in the same transaction.
///
/// Implement it with [`#[async_trait]`](macro@crate::async_trait), and give it to
/// [`Builder::sql_read_model`](crate::Builder::sql_read_model) with your pool.
///
/// ```ignore
/// struct Activity;
///
/// #[async_trait]
/// impl SqlReadModel<Sqlite> for Activity {
///     fn select(&self, all: Commits) -> Commits {
///         all.of::<Account>()
///     }
///
///     async fn apply(&self, sql: &mut SqliteConnection, batch: &Batch) -> Result<(), HandlerError> {
///         for commit in &batch.commits {
///             let insert = sqlx::query("insert into activity (entity) values ($1)");
///             insert.bind(commit.entity().to_string()).execute(&mut *sql).await?;
///         }
///         Ok(())
///     }
/// }
///
/// let builder = App::builder().aggregate::<Account>().sql_read_model("activity", pool, Activity);
/// ```
#[async_trait]
pub trait SqlReadModel<DB: Database>: Send + Sync + 'static {
    /// Narrows the commits that it is given, with [`of`](Commits::of) and [`tagged`](Commits::tagged).
    fn select(&self, all: Commits) -> Commits;

    /// After a rename, the first name that it had, under which its checkpoint is stored. Keep it
    /// through later renames too.
    fn was(&self) -> Option<&str> {
        None
    }

    /// Whether it may start from before a purge, as for [`ReadModel::accepts_purged`].
    fn accepts_purged(&self) -> bool {
        false
    }

    /// Applies the batch's commits through `sql`, which is in a transaction that Evenfold ends.
    ///
    /// An error rolls the batch back, and it is tried again with back-off. A panic, or an error
    /// that is an [`Invalid`](crate::Invalid), halts the model at the commit that caused it.
    async fn apply(&self, sql: &mut DB::Connection, batch: &Batch) -> Result<(), HandlerError>;
}

/// A [`SqlReadModel`] with its pool and its checkpoint.
pub(crate) struct Checkpointed<DB: Database> {
    pub name: String,
    pub pool: Pool<DB>,
    pub model: Box<dyn SqlReadModel<DB>>,
}

impl<DB: Database> Checkpointed<DB> {
    fn stored_name(&self) -> &str {
        self.model.was().unwrap_or(&self.name)
    }
}

#[async_trait]
impl<DB: CheckpointTable> ReadModel for Checkpointed<DB> {
    fn select(&self, all: Commits) -> Commits {
        self.model.select(all)
    }

    fn was(&self) -> Option<&str> {
        self.model.was()
    }

    fn accepts_purged(&self) -> bool {
        self.model.accepts_purged()
    }

    async fn checkpoint(&self) -> Result<Position, HandlerError> {
        let name = self.stored_name();
        let stored = match self.read_checkpoint().await {
            Err(error) if DB::DIALECT.is_missing_table(&error) => {
                // Creating fails if another node does it at the same time, so the read decides.
                let created = DB::create(&self.pool).await;
                match (self.read_checkpoint().await, created) {
                    (Err(_), Err(cause)) => return Err(cannot_create(&cause)),
                    (stored, _) => stored?,
                }
            }
            stored => stored?,
        };
        let negative = |_| format!("the checkpoint of {name} in evenfold_checkpoints is negative");
        Ok(Position::new(stored.try_into().map_err(negative)?))
    }

    async fn apply(&self, batch: &Batch) -> Result<(), HandlerError> {
        let name = self.stored_name();
        let [after, through] = [batch.after, batch.through].map(|it| it.get().cast_signed());
        let mut sql = self.pool.begin_with(DB::DIALECT.begin_writing()).await?;
        // This comes first because it locks the row: any other owner waits here, and then fails.
        if !DB::advance(&mut sql, name, after, through).await? {
            return Err("another node has moved the checkpoint".into());
        }
        self.model.apply(&mut sql, batch).await?;
        // PostgreSQL answers the commit of a failed transaction by rolling back, without an error.
        let ignored = "`apply` must return the errors of its statements";
        match DB::read(&mut sql, name).await {
            Ok(stored) if stored == through => Ok(sql.commit().await?),
            Ok(_) => Err(format!("the transaction was rolled back; {ignored}").into()),
            Err(error) => Err(format!("the transaction has failed ({error}); {ignored}").into()),
        }
    }
}

impl<DB: CheckpointTable> Checkpointed<DB> {
    async fn read_checkpoint(&self) -> sqlx::Result<i64> {
        let mut sql = self.pool.begin().await?;
        let stored = DB::read(&mut sql, self.stored_name()).await?;
        sql.commit().await?;
        Ok(stored)
    }
}

fn cannot_create(cause: &sqlx::Error) -> HandlerError {
    format!(
        "the table evenfold_checkpoints is missing and could not be created ({cause}): \
        run `{CREATE}`, and let this role select, insert and update its rows"
    )
    .into()
}
