//! The vault: a row for each record, in a table that the first write makes.
//!
//! Two batches never deadlock. Those that only add rows do so in the order of their names, and
//! share a lock. Any other takes that lock alone. It is an advisory one that ends with the
//! transaction, because a statement can take no lock on a table.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use async_trait::async_trait;
use tokio_postgres::Row;

use super::batcher::numbered;
use super::error::{column, damaged, only};
use super::pool::Pool;
use crate::store::{StoreError, Swap, Vault, VaultChange, VaultName, VaultPage};

const PAGE_LENGTH: usize = 2048;
/// The most names in one statement that reads or adds.
const MOST_NAMES: usize = 16_384;
/// The same for any other, whose plan may compare each name with all.
const MOST_CHANGES: usize = 1024;

const EXISTS: &str = "
    select from pg_class where relnamespace = '{schema}'::regnamespace and relname = 'vault'";
const CREATE: &str = "
    create table if not exists {schema}.vault (name bytea primary key, value bytea not null)";

const GET: &str = "
    select array(
        select (select value from {schema}.vault where name = sought)
        from unnest($1::bytea[]) with ordinality names (sought, n) order by n
    )";
const LIST: &str = "select name, value from {schema}.vault where name > $1 order by name limit $2";

// Both take a transaction id with the lock, by which a frozen holder is found and ended.
const ADD: &str = "
    insert into {schema}.vault select * from unnest($1::bytea[], $2::bytea[])
    where (
        select pg_current_xact_id() is not null
        from pg_advisory_xact_lock_shared(1702258030, '{schema}'::regnamespace::oid::integer)
    ) and {settings}
    on conflict do nothing returning name";
const SWAP: &str = "
    with swap as materialized (
        select * from unnest($1::bytea[], $2::bytea[], $3::bytea[])
            with ordinality swap (name, seen, new, n)
        where (
            select pg_current_xact_id() is not null
            from pg_advisory_xact_lock(1702258030, '{schema}'::regnamespace::oid::integer)
        ) and {settings}
    ), added as (
        insert into {schema}.vault select name, new from swap where seen is null and new is not null
        on conflict do nothing returning name
    ), replaced as (
        update {schema}.vault set value = new from swap
        where vault.name = any ($1) and vault.name = swap.name and value = seen and new is not null
        returning n
    ), removed as (
        delete from {schema}.vault using swap
        where vault.name = any ($1) and vault.name = swap.name and value = seen and new is null
        returning n
    )
    select n from swap where name in (table added) or (seen is null and new is null
        and (select value from {schema}.vault where vault.name = swap.name) is null)
    union all table replaced union all table removed";

pub(super) struct PostgresVault {
    pool: Pool,
    /// Once the table has been seen, its absence is an error and not an empty vault.
    was_found: AtomicBool,
}

impl PostgresVault {
    pub fn new(pool: Pool) -> Self {
        Self { pool, was_found: AtomicBool::new(false) }
    }

    async fn exists(&self) -> Result<bool, StoreError> {
        self.pool.check_open()?;
        if !self.was_found.load(SeqCst) && !self.pool.query(EXISTS, &[]).await?.is_empty() {
            self.was_found.store(true, SeqCst);
        }
        Ok(self.was_found.load(SeqCst))
    }

    /// Of nodes that do this at once, one wins, and the others fail once it has committed.
    async fn create(&self) -> Result<(), StoreError> {
        let connection = self.pool.borrow().await?;
        let made = connection.script(CREATE).await;
        self.pool.give_back(connection);
        match (self.exists().await?, made) {
            (false, Err(failed)) => Err(failed.error.kind().because(format_args!(
                "the table `vault` for the keys of personal values cannot be made: {}. The \
                 schema's owner can run `create table vault (name bytea primary key, value bytea \
                 not null)` in it, and grant this role select, insert, update and delete on that",
                failed.error
            ))),
            _ => Ok(()),
        }
    }

    /// Says which of these changes, which are in the order of their names, were made.
    async fn add(&self, changes: &[&VaultChange]) -> Result<Vec<bool>, StoreError> {
        let names = Vec::from_iter(changes.iter().map(|change| &change.name[..]));
        let values = Vec::from_iter(changes.iter().map(|change| &change.new));
        let rows = self.pool.query(ADD, &[&names, &values]).await?;
        let added: foldhash::HashSet<_> = rows.iter().map(name).collect::<Result<_, _>>()?;
        Ok(changes.iter().map(|change| added.contains(&change.name)).collect())
    }

    async fn change(&self, changes: &[&VaultChange]) -> Result<Vec<bool>, StoreError> {
        let names = Vec::from_iter(changes.iter().map(|change| &change.name[..]));
        let seen = Vec::from_iter(changes.iter().map(|change| &change.seen));
        let new = Vec::from_iter(changes.iter().map(|change| &change.new));
        numbered(&self.pool.query(SWAP, &[&names, &seen, &new]).await?, changes.len())
    }
}

#[async_trait]
impl Vault for PostgresVault {
    async fn get(&self, names: &[VaultName]) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
        if !self.exists().await? {
            return Ok(vec![None; names.len()]);
        }
        let mut values = Vec::with_capacity(names.len());
        for part in names.chunks(MOST_NAMES) {
            let part = Vec::from_iter(part.iter().map(|name| &name[..]));
            let rows = self.pool.query(GET, &[&part]).await?;
            values.append(&mut column(only(&rows)?, 0)?);
        }
        Ok(values)
    }

    async fn swap(&self, changes: &[VaultChange]) -> Result<Vec<Swap>, StoreError> {
        VaultChange::check_all(changes)?;
        if !self.exists().await? {
            self.create().await?;
        }
        let mut order = Vec::from_iter(0..changes.len());
        order.sort_unstable_by_key(|&index| changes[index].name);
        let only_adds = changes.iter().all(|change| change.seen.is_none() && change.new.is_some());
        let mut swaps = vec![Swap::Stale; changes.len()];
        for indexes in order.chunks(if only_adds { MOST_NAMES } else { MOST_CHANGES }) {
            let part = Vec::from_iter(indexes.iter().map(|&index| &changes[index]));
            let made = if only_adds { self.add(&part).await? } else { self.change(&part).await? };
            for (&index, _) in indexes.iter().zip(made).filter(|(_, was_made)| *was_made) {
                swaps[index] = Swap::Done;
            }
        }
        Ok(swaps)
    }

    async fn list(&self, page: Option<&[u8]>) -> Result<VaultPage, StoreError> {
        if !self.exists().await? {
            return Ok(VaultPage::new(Vec::new(), None));
        }
        let rows =
            self.pool.query(LIST, &[&page.unwrap_or_default(), &(PAGE_LENGTH as i64)]).await?;
        let records = rows.iter().map(|row| Ok((name(row)?, column(row, 1)?)));
        let records: Vec<_> = records.collect::<Result<_, StoreError>>()?;
        let next = records.get(PAGE_LENGTH - 1).map(|(name, _)| name.to_vec());
        Ok(VaultPage::new(records, next))
    }
}

fn name(row: &Row) -> Result<VaultName, StoreError> {
    column::<&[u8]>(row, 0)?.try_into().map_err(|_| damaged("a name in the vault is not 16 bytes"))
}
