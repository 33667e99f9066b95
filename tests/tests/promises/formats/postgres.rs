//! A store on PostgreSQL, kept as `pg_dump` gives it.

use std::process::Command;

use evenfold_tests::stores::{Engine, Site, server_setting};
use tokio_postgres::NoTls;

use super::club::checks::Kept;
use super::{NAMESPACE, club, keep, namespace_of, read, story};

const SERVER: &str = "EVENFOLD_TEST_POSTGRES";

#[tokio::test]
async fn format_1_opens_whole() {
    story::check(restore(1).await).await;
}

#[tokio::test]
async fn format_2_opens_whole() {
    club::checks::check(restore(2).await, Kept::Whole).await;
}

async fn restore(format: u32) -> String {
    let url = Site::new(Engine::Postgres).text();
    let (admin, wire) = tokio_postgres::connect(&server_setting(SERVER), NoTls).await.unwrap();
    tokio::spawn(wire);
    let dump = read(format, "postgres.sql").replace(NAMESPACE, namespace_of(&url));
    admin.batch_execute(&dump).await.unwrap();
    url
}

pub async fn write() {
    let url = Site::new(Engine::Postgres).text();
    club::story::write(&url, async || ()).await;
    let options = ["--inserts", "--no-owner", "--schema", namespace_of(&url)];
    let dump = Command::new("pg_dump").args(options).arg(server_setting(SERVER)).output().unwrap();
    assert!(dump.status.success(), "{dump:?}");
    let dump = String::from_utf8(dump.stdout).unwrap().replace(namespace_of(&url), NAMESPACE);
    // Commands for psql would not run through a driver.
    let is_sql = |line: &&str| !(line.starts_with(['\\', '\n']) || line.starts_with("--"));
    keep("postgres.sql", &dump.split_inclusive('\n').filter(is_sql).collect::<String>());
}
