//! Finds the store in its schema or makes it, and keeps its format.

use super::connection::Connection;
use super::error::{column, only};
use super::pool::Pool;
use super::settings::PostgresSettings;
use crate::store::{StoreError, StoreErrorKind, format};

/// Makes sure that the namespace holds a store that this release can read.
pub(super) async fn ensure(
    connection: &Connection,
    settings: &PostgresSettings,
    create: bool,
) -> Result<(), StoreError> {
    let namespace = &settings.namespace;
    let place = format!("the namespace {namespace} of {}", settings.server());
    let unusable = |what| StoreErrorKind::Unusable.because(format_args!("{place} {what}"));

    let mut found = look(connection, namespace).await?;
    if create && !matches!(found, SchemaState::Store { .. }) {
        // It is one transaction. Of nodes that start at once, one wins; the catalog's unique
        // indexes hold the others up until it has committed, and then fail them.
        let made = connection.script(&creation(namespace, &found)).await;
        found = look(connection, namespace).await?;
        if let (Err(failed), SchemaState::Nothing | SchemaState::Schema) = (made, &found) {
            let error = failed.error;
            return Err(error.kind().because(format_args!("{place} cannot be set up: {error}")));
        }
    }
    match found {
        SchemaState::Store { format } => {
            format::readable(format).map_err(|reason| unusable(reason.to_string()))?;
            warn_if_unsafe(connection).await
        }
        SchemaState::Nothing | SchemaState::Schema => Err(unusable("holds no store".to_owned())),
    }
}

pub(super) async fn raise_format(pool: &Pool, to: u32) -> Result<(), StoreError> {
    // The lock waits for a rival's update, so the format that comes back is the latest.
    const RAISE: &str = "
        with raised as (
            update {schema}.evenfold set format = $1 where format < $1 and {settings}
            returning format
        )
        select coalesce((table raised), (select format from {schema}.evenfold for share))";
    let rows = pool.query(RAISE, &[&i64::from(format::check_target(to)?)]).await?;
    format::readable(column(only(&rows)?, 0)?).map(drop).map_err(|reason| {
        StoreErrorKind::Unusable.because(format_args!("the PostgreSQL store {reason}"))
    })
}

enum SchemaState {
    Nothing,
    /// A schema without a store, as an administrator may have made it for us.
    Schema,
    Store {
        format: i64,
    },
}

async fn look(connection: &Connection, namespace: &str) -> Result<SchemaState, StoreError> {
    const LOOK: &str = "
        select exists (select from pg_class where relnamespace = n.oid and relname = 'evenfold')
        from pg_namespace n where nspname = $1";
    let schemas = connection.query(LOOK, &[&namespace]).await?;
    let Some(schema) = schemas.first() else { return Ok(SchemaState::Nothing) };
    if !column::<bool>(schema, 0)? {
        return Ok(SchemaState::Schema);
    }
    let formats = connection.query("select format from {schema}.evenfold", &[]).await?;
    Ok(SchemaState::Store { format: column(only(&formats)?, 0)? })
}

fn creation(namespace: &str, found: &SchemaState) -> String {
    // Even `if not exists` needs the right to create schemas.
    let schema = match found {
        SchemaState::Nothing => format!(r#"create schema if not exists "{namespace}";"#),
        _ => String::new(),
    };
    let tables = include_str!("schema.sql");
    format!(
        r#"{schema} set local search_path = "{namespace}";
        {tables}
        insert into evenfold values ({})"#,
        format::FIRST
    )
}

/// No session can override `fsync`, and a throwaway server may have it off on purpose.
async fn warn_if_unsafe(connection: &Connection) -> Result<(), StoreError> {
    let fsync = connection.query("select current_setting('fsync')::bool", &[]).await?;
    if !column::<bool>(only(&fsync)?, 0)? {
        tracing::warn!("PostgreSQL has fsync off, so a power cut can lose acknowledged commands");
    }
    Ok(())
}
