//! The service written by hand on SQLite, on one thread and with no clients to answer.
//!
//! A transaction takes as many commands as there are clients, which is the largest group that they
//! could form. A command decides from its order's row, so no history is ever loaded.

use std::path::Path;

use anyhow::{Result, ensure};
use evenfold::Clock;
use evenfold_benches::process::{Cost, Meter};
use evenfold_benches::requests::{Request, Size};
use evenfold_benches::service::CLIENTS;
use rusqlite::{Connection, OptionalExtension, Statement, params};

/// The cache and the log have 128 MiB each. With the default log of 1,000 pages, nearly every
/// transaction would be followed by a checkpoint, which writes its pages a second time.
const SETTINGS: &str = "
    pragma journal_mode = wal;
    pragma synchronous = full;
    pragma cache_size = -131072;
    pragma wal_autocheckpoint = 32768;
    pragma temp_store = memory;";

/// Events are appended in the order of their positions. One index both checks a key and finds an
/// order's events. Orders have row ids, which keep the entries of their two indexes short.
const TABLES: &str = "
    create table events (
        position integer primary key, order_id text not null, version integer not null,
        key text not null, time integer not null, payload blob not null,
        unique (order_id, key));
    create table orders (
        id text primary key, customer text not null, total integer not null,
        lines integer not null);
    create index orders_by_customer on orders (customer);
    create index orders_by_total on orders (total);
    create table customers (
        id text primary key, spent integer not null, lines integer not null) without rowid;";

const TOTALS: [(&str, &str); 3] = [
    ("the events", "select count(*) from events"),
    ("the table of orders", "select sum(lines) from orders"),
    ("the table of customers", "select sum(lines) from customers"),
];

pub fn run(size: Size) -> Result<Cost> {
    let folder = tempfile::tempdir()?;
    let database = create(&folder.path().join("service.db"))?;
    let mut service = Service::prepare(&database)?;

    service.serve((0..size.first_measured()).map(|number| size.request(number)))?;
    let meter = Meter::start()?;
    service.serve((size.first_measured()..size.commands).map(|number| size.request(number)))?;
    let cost = meter.stop(size.measured())?;

    for (holder, query) in TOTALS {
        let lines: i64 = database.query_row(query, [], |row| row.get(0))?;
        size.check(holder, lines.try_into()?)?;
    }
    Ok(cost)
}

fn create(path: &Path) -> Result<Connection> {
    let database = Connection::open(path)?;
    database.execute_batch(SETTINGS)?;
    let mode: String = database.pragma_query_value(None, "journal_mode", |row| row.get(0))?;
    ensure!(mode == "wal", "SQLite has the journal mode {mode}, and no write-ahead log");
    database.execute_batch(TABLES)?;
    Ok(database)
}

struct Service<'a> {
    database: &'a Connection,
    clock: Clock,
    find_key: Statement<'a>,
    find_order: Statement<'a>,
    append_event: Statement<'a>,
    insert_order: Statement<'a>,
    update_order: Statement<'a>,
    upsert_customer: Statement<'a>,
    read_order: Statement<'a>,
}

impl<'a> Service<'a> {
    fn prepare(database: &'a Connection) -> Result<Self> {
        let prepare = |sql| database.prepare(sql);
        Ok(Self {
            database,
            clock: Clock::default(),
            find_key: prepare("select version from events where order_id = ? and key = ?")?,
            find_order: prepare("select rowid, lines from orders where id = ?")?,
            append_event: prepare("insert into events values (null, ?, ?, ?, ?, ?)")?,
            insert_order: prepare("insert into orders values (?, ?, ?, 1)")?,
            update_order: prepare(
                "update orders set total = total + ?, lines = lines + 1 where rowid = ?",
            )?,
            upsert_customer: prepare(
                "insert into customers values (?, ?, 1)
                 on conflict do update set spent = spent + excluded.spent, lines = lines + 1",
            )?,
            read_order: prepare("select customer, total, lines from orders where id = ?")?,
        })
    }

    fn serve(&mut self, requests: impl Iterator<Item = Request>) -> Result<()> {
        let (mut requests, mut reads) = (requests.peekable(), Vec::new());
        while requests.peek().is_some() {
            let transaction = self.database.unchecked_transaction()?;
            for request in requests.by_ref().take(CLIENTS as usize) {
                let reply = self.add_line(&request)?;
                if request.is_read_back {
                    reads.push((request.order, reply));
                }
            }
            transaction.commit()?;
            for (order, reply) in reads.drain(..) {
                let (_, _, lines): (String, i64, i64) =
                    self.read_order.query_row([order], |row| row.try_into())?;
                ensure!(lines >= reply, "a read was stale");
            }
        }
        Ok(())
    }

    /// Gives the line's number in its order.
    fn add_line(&mut self, Request { order, key, line, .. }: &Request) -> Result<i64> {
        if let Some(first) = self.find_key.query_row([order, key], |row| row.get(0)).optional()? {
            return Ok(first);
        }
        let found: Option<(i64, i64)> =
            self.find_order.query_row([order], |row| row.try_into()).optional()?;
        let version = found.map_or(0, |(_, lines)| lines) + 1;
        let (time, payload) = (self.clock.now().as_micros(), rmp_serde::to_vec_named(line)?);
        self.append_event.execute(params![order, version, key, time, payload])?;

        let amount = i64::try_from(line.amount())?;
        match found {
            Some((rowid, _)) => self.update_order.execute([amount, rowid])?,
            None => self.insert_order.execute(params![order, line.customer, amount])?,
        };
        self.upsert_customer.execute(params![line.customer, amount])?;
        Ok(version)
    }
}
