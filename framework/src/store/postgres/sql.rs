//! Makes statements independent of their session, which behind a pooler is anybody's.
//!
//! A statement names its tables as `{schema}.table`. One that calls a function of the store, or
//! whose write must last, also has the condition `{settings}`. The server evaluates that first,
//! and what it sets ends with the transaction.

use std::time::Duration;

use tokio_postgres::types::{ToSql, Type};

use super::settings::PostgresSettings;

/// How long a query may keep its frozen table without reading it.
const FROZEN_IDLE: Duration = Duration::from_secs(60);

// Each statement has one right plan, along an index. A plan that was made while a table was small
// is kept while it grows, so statistics must have no say.
const PLANS: [(&str, &str); 6] = [
    ("plan_cache_mode", "force_generic_plan"),
    ("enable_seqscan", "off"),
    ("enable_bitmapscan", "off"),
    ("enable_sort", "off"),
    ("max_parallel_workers_per_gather", "0"),
    ("jit", "off"),
];

pub(super) const BEGIN_FROZEN: &str = "begin isolation level repeatable read read only";

/// The texts that depend on a store's settings.
pub(super) struct Sql {
    schema: String,
    settings: String,
    /// Sets up a session that is this connection's alone.
    pub own_session: String,
    /// Begins the transaction of one statement, in a session that is shared.
    pub begin_shared: String,
    /// Begins the transaction of a frozen table there.
    pub begin_shared_frozen: String,
}

impl Sql {
    pub fn new(settings: &PostgresSettings) -> Self {
        let (schema, timeout) = (format!(r#""{}""#, settings.namespace), settings.call_timeout);
        // The stored functions name their tables without a schema. The isolation level cannot be
        // changed so late, so any other than this one is an error.
        let local = format!(
            "(select set_config('search_path', '{schema}', true)
                || set_config('transaction_isolation', 'read committed', true)
                || set_config('client_min_messages', 'warning', true)
                || set_config('synchronous_commit',
                    coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on'), true)
                is not null)"
        );
        let own_session = format!(
            "{} set default_transaction_isolation = 'read committed';
            set tcp_keepalives_idle = 10;
            set tcp_keepalives_interval = 5;
            set tcp_keepalives_count = 3;",
            tuning("session", timeout, FROZEN_IDLE)
        );
        // Its `commit` is on its way already, so it is idle only if its node has frozen.
        let single = tuning("local", timeout, timeout / 2);
        Self {
            begin_shared: format!("begin isolation level read committed; {single}"),
            begin_shared_frozen: format!(
                "{BEGIN_FROZEN}; {}",
                tuning("local", timeout, FROZEN_IDLE)
            ),
            own_session,
            settings: local,
            schema,
        }
    }

    pub fn expand(&self, statement: &str) -> String {
        statement.replace("{schema}", &self.schema).replace("{settings}", &self.settings)
    }
}

/// The settings that a statement cannot make for itself, because they apply before it runs.
fn tuning(scope: &str, call_timeout: Duration, idle: Duration) -> String {
    // The server gives up first, so that a slow statement is known to be undone.
    let limits = [
        ("lock_timeout", call_timeout / 2),
        ("statement_timeout", call_timeout * 9 / 10),
        ("idle_in_transaction_session_timeout", idle),
    ];
    let limits = limits.map(|(name, limit)| format!("set {scope} {name} = {};", limit.as_millis()));
    let plans = PLANS.map(|(name, value)| format!("set {scope} {name} = {value};"));
    limits.concat() + &plans.concat()
}

pub(super) type Params<'a> = &'a [&'a dyn Param];

/// A parameter that knows its type, so that its statement need not be prepared first.
pub(super) trait Param: ToSql + Sync {
    fn sql_type(&self) -> Type;
}

impl<T: SqlType + ToSql + Sync> Param for T {
    fn sql_type(&self) -> Type {
        T::get()
    }
}

trait SqlType {
    fn get() -> Type;
}

macro_rules! types {
    ($(impl$(<$item:ident>)? for $rust:ty => $sql:expr;)*) => {$(
        impl$(<$item: SqlType>)? SqlType for $rust {
            fn get() -> Type {
                $sql
            }
        }
    )*};
}
types! {
    impl for u8 => Type::CHAR;
    impl for i32 => Type::INT4;
    impl for i64 => Type::INT8;
    impl for &str => Type::TEXT;
    impl for String => Type::TEXT;
    impl<T> for &T => T::get();
    impl<T> for Option<T> => T::get();
    impl<T> for &[T] => sequence_of(T::get());
    impl<T> for Vec<T> => sequence_of(T::get());
}

fn sequence_of(item: Type) -> Type {
    match item {
        Type::CHAR => Type::BYTEA,
        Type::BYTEA => Type::BYTEA_ARRAY,
        Type::INT4 => Type::INT4_ARRAY,
        Type::INT8 => Type::INT8_ARRAY,
        _ => Type::TEXT_ARRAY,
    }
}
