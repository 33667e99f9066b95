//! Reads of single rows. Those that wait for a connection go to the server as one statement, so
//! that a crowd of readers makes the statements larger and not the queue longer.
//!
//! A group is closed before its statement is sent, so no answer is older than its question.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::bigint;
use super::pool::Pool;
use super::rows::{GET, fetched};
use super::sql::Params;
use crate::store::{Fetched, StoreError, StoreErrorKind, TableId};

/// So many rows of the largest size still fit the server's limit of 1 GB for an answer.
const MOST_IN_GROUP: usize = 128;

type RowResult = Result<Option<Fetched>, StoreError>;
type RowLookup = (Vec<u8>, oneshot::Sender<RowResult>);

pub(super) struct Lookups {
    pool: Pool,
    /// Each table's latest group.
    groups: Mutex<HashMap<TableId, mpsc::Sender<RowLookup>>>,
}

impl Lookups {
    pub fn new(pool: Pool) -> Self {
        Self { pool, groups: Mutex::default() }
    }

    pub async fn get(&self, table: TableId, key: Vec<u8>) -> RowResult {
        let (reply, answer) = oneshot::channel();
        self.join(table, (key, reply));
        let abandoned = "the runtime that was reading a row from PostgreSQL has ended";
        answer.await.map_err(|_| StoreErrorKind::Unavailable.because(abandoned))?
    }

    fn join(&self, table: TableId, mut lookup: RowLookup) {
        let mut groups = self.groups.lock();
        groups.retain(|_, group| !group.is_closed());
        if let Some(group) = groups.get(&table) {
            let Err(refused) = group.try_send(lookup) else { return };
            lookup = refused.into_inner();
        }
        let (group, others) = mpsc::channel(MOST_IN_GROUP - 1);
        groups.insert(table, group);
        tokio::spawn(serve(self.pool.clone(), table, lookup, others));
    }
}

async fn serve(
    pool: Pool,
    table: TableId,
    first: RowLookup,
    mut others: mpsc::Receiver<RowLookup>,
) {
    let connection = pool.borrow().await;
    others.close();
    let mut lookups = vec![first];
    while others.recv_many(&mut lookups, MOST_IN_GROUP).await > 0 {}

    let (keys, replies): (Vec<_>, Vec<_>) = lookups.into_iter().unzip();
    let params: Params = &[&bigint(table.0), &keys];
    let answer = async { fetched(&pool.query_on(connection?, GET, params).await?) };
    match answer.await {
        Ok(Some(Fetched { checkpoints, rows })) => {
            for (reply, row) in replies.into_iter().zip(rows) {
                let _ = reply.send(Ok(Some(Fetched::new(checkpoints.clone(), vec![row]))));
            }
        }
        gone_or_failed => {
            for reply in replies {
                let _ = reply.send(gone_or_failed.clone());
            }
        }
    }
}
