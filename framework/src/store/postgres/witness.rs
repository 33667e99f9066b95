//! Notices when the server has lost commits, as after a failover to a standby that was behind.
//!
//! A node remembers the newest commit that it has seen. A server that has that one has all before
//! it. Other nodes may fill its position again, so it is known by its time too.
//!
//! A purge may have deleted it. Then its position stays empty, and its entity ends in a tombstone.

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_postgres::Row;

use super::error::{column, text};
use super::journal::position;
use crate::domain::{EntityKey, Position};
use crate::store::{EventRecord, StoreError, StoreErrorKind};

#[derive(Clone)]
pub(super) struct SeenCommit {
    pub position: Position,
    pub micros: i64,
    entity: EntityKey,
}

impl SeenCommit {
    /// A condition that holds if the server has this commit, or has purged it.
    fn is_kept(&self) -> String {
        let Self { position, micros, entity } = self;
        let bytea = |text: &str| {
            let digits: String = text.bytes().map(|byte| format!("{byte:02x}")).collect();
            format!("decode('{digits}', 'hex')")
        };
        let (position, aggregate, id) =
            (position.get(), bytea(entity.aggregate()), bytea(entity.id()));
        // SQL cannot decode a commit, so a tombstone is known by the name of its marker.
        let marker = bytea(&EventRecord::marker(EventRecord::PURGED).name);
        format!(
            "coalesce(
                (select time = {micros} from {{schema}}.commits where position = {position}),
                (select position > {position} and position({marker} in body) > 0
                    from {{schema}}.commits where aggregate = {aggregate} and id = {id}
                    order by position + 0 desc limit 1),
                false
            )"
        )
    }
}

#[derive(Default)]
pub(super) struct PostgresWitness {
    newest: Mutex<Option<SeenCommit>>,
    failure: watch::Sender<Option<StoreError>>,
}

impl PostgresWitness {
    pub fn saw(&self, position: Position, micros: i64, entity: impl FnOnce() -> EntityKey) {
        let mut newest = self.newest.lock();
        if newest.as_ref().is_none_or(|newest| newest.position < position) {
            *newest = Some(SeenCommit { position, micros, entity: entity() });
        }
    }

    /// Takes note of the commit whose position, time, aggregate and id are in these columns, and
    /// gives the first.
    pub fn saw_in(&self, row: &Row, columns: [usize; 4]) -> Result<Position, StoreError> {
        let (position, micros) = (position(row, columns[0])?, column(row, columns[1])?);
        let (aggregate, id) = (text(row, columns[2])?, text(row, columns[3])?);
        self.saw(position, micros, || EntityKey::new(aggregate, id));
        Ok(position)
    }

    pub fn newest(&self) -> Option<SeenCommit> {
        self.newest.lock().clone()
    }

    /// A statement that fails on a standby, and with `EF002` on a server that has lost commits.
    pub fn guard(&self) -> String {
        let has_newest = self.newest().map_or("true".to_owned(), |seen| seen.is_kept());
        format!(
            "do $$ begin
                if pg_is_in_recovery() then
                    raise 'the server is a standby' using errcode = 'read_only_sql_transaction';
                elsif not {has_newest} then
                    raise 'commits are missing' using errcode = 'EF002';
                end if;
            end $$"
        )
    }

    /// Stops the store for good, because what its node holds in memory is ahead of the journal.
    pub fn report_loss(&self) -> StoreError {
        let position = self.newest().map_or(Position::START, |seen| seen.position);
        let error = StoreErrorKind::Closed.because(format_args!(
            "PostgreSQL no longer has the commit at position {position}, which this node has \
             seen: a failover or a restore has lost commits. Open the store again to go on \
             without them"
        ));
        self.failure.send_replace(Some(error.clone()));
        error
    }

    pub fn check(&self) -> Result<(), StoreError> {
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }

    pub fn failure(&self) -> watch::Receiver<Option<StoreError>> {
        self.failure.subscribe()
    }
}
