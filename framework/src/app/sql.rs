//! Adding a read model that lives in the application's own sqlx pool.

use sqlx::database::HasStatementCache;
use sqlx::{ColumnIndex, Database, Decode, Encode, Executor, IntoArguments, Pool, Type};

use super::Builder;
use crate::handler::{Checkpointed, SqlReadModel};

impl Builder {
    /// Feeds a read model through your `PgPool` or `SqlitePool`. It is operated as a handler of
    /// this name is. With a pool of another database, the program does not compile.
    ///
    /// Its checkpoint is the row with this name in the table `evenfold_checkpoints`, which is
    /// created if it is missing. Your own tables are yours to create.
    pub fn sql_read_model<DB: Database + HasStatementCache>(
        self,
        name: impl Into<String>,
        pool: Pool<DB>,
        model: impl SqlReadModel<DB>,
    ) -> Self
    where
        for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
        DB::Arguments: IntoArguments<DB>,
        for<'v> i64: Type<DB> + Encode<'v, DB> + Decode<'v, DB>,
        for<'v> &'v str: Type<DB> + Encode<'v, DB>,
        usize: ColumnIndex<DB::Row>,
    {
        let name = name.into();
        self.read_model(name.clone(), Checkpointed { name, pool, model: Box::new(model) })
    }
}
