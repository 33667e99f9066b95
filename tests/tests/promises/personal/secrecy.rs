//! A marker that is planted in every kind of record is found in no file, dump, export or log.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use evenfold::{
    Delivery, Fact, Handle, Handler, HandlerError, OnFailure, Start, Timestamp, async_trait,
};
use evenfold_tests::members::*;
use evenfold_tests::stores::{Engine, Site};
use evenfold_tests::wait::until;
use tracing::{Dispatch, Level};
use tracing_subscriber::fmt::format::FmtSpan;

use super::open;

const MARKER: &str = "Quetzalcoatl-Zwingli";
/// It is stored in clear, to show that the search would find what is.
const CONTROL: &str = "Xanthippe-Yggdrasil";

/// Opens each event, and fails with all that `Debug` shows.
struct Chatty;

#[async_trait]
impl Handle<Member> for Chatty {
    async fn handle(&self, fact: &Fact<'_, Member>, to: &Delivery) -> Result<(), HandlerError> {
        let opened = to.personal().open(fact.event).await?;
        tracing::info!(?fact, ?opened, "handling");
        Err(format!("{fact:?} {opened:?}").into())
    }
}

/// Runs on the test's own thread, so that `folder` gets the whole log.
async fn plant(location: &str, folder: &Path, backs_up: bool) {
    let log = Arc::new(fs::File::create(folder.join("log")).unwrap());
    let logger = tracing_subscriber::fmt().with_writer(log).with_max_level(Level::TRACE);
    // With a single subscriber, tracing mutes whatever another test's thread reaches first.
    let _second = Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let _logging =
        tracing::subscriber::set_default(logger.with_span_events(FmtSpan::FULL).finish());

    let chatty = Handler::new("chatty", Start::Beginning, Chatty).of::<Member>().attempts(1);
    let app = open(club().handler(chatty.on_failure(OnFailure::Park)), location).await;
    let member = app.entity::<Member>(CONTROL);
    member.send(rename(MARKER)).once("key").await.unwrap();
    member.send(Meet(1, vec![("bo".into(), MARKER.into())])).await.unwrap();
    member.send(RemindAt(Timestamp::from_micros(i64::MAX), MARKER.into())).await.unwrap();
    app.personal().alias(CONTROL, MARKER).await.unwrap();
    app.view::<Card>().caught_up().await.unwrap();
    let is_parked = async || !app.handler("chatty").dead_letters().await.unwrap().is_empty();
    until("the handler has a dead letter", is_parked).await;
    assert_eq!(name_of(&app, CONTROL).await.unwrap().unwrap(), MARKER);
    if backs_up {
        app.backup(folder.join("backup")).await.unwrap();
    }
    app.shutdown().await;

    let export =
        Command::new(env!("CARGO_BIN_EXE_tool")).args(["export", location]).output().unwrap();
    assert!(export.status.success(), "{}", String::from_utf8_lossy(&export.stderr));
    fs::write(folder.join("export"), export.stdout).unwrap();
}

fn has(path: &Path, text: &[u8]) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| has(&entry.path(), text)),
        Err(_) => fs::read(path).unwrap().windows(text.len()).any(|window| window == text),
    }
}

#[track_caller]
fn assert_hidden(path: &Path) {
    let [is_marked, is_searchable] = [MARKER, CONTROL]
        .map(|text| has(path, text.as_bytes()) || has(path, hex::encode(text).as_bytes()));
    assert_eq!((is_marked, is_searchable), (false, true), "{}", path.display());
}

fn assert_all_hidden(folder: &Path) {
    fs::read_dir(folder).unwrap().for_each(|entry| assert_hidden(&entry.unwrap().path()));
}

async fn in_a_folder(engine: Engine) {
    let (site, others) = (Site::new(engine), tempfile::tempdir().unwrap());
    plant(&site.text(), others.path(), true).await;
    assert_hidden(site.folder().unwrap());
    assert_all_hidden(others.path());
}

#[tokio::test]
async fn sled() {
    in_a_folder(Engine::Sled).await;
}

#[cfg(feature = "fjall")]
#[tokio::test]
async fn fjall() {
    in_a_folder(Engine::Fjall).await;
}

/// The dump is every row of every table as text, which is what `pg_dump` writes.
#[cfg(feature = "postgres")]
#[tokio::test]
async fn postgres() {
    let (site, others) = (Site::new(Engine::Postgres), tempfile::tempdir().unwrap());
    plant(&site.text(), others.path(), false).await;
    let url = evenfold_tests::stores::server_setting("EVENFOLD_TEST_POSTGRES");
    let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    let text = site.text();
    let schema = text.split("namespace=").nth(1).unwrap().split('&').next().unwrap();
    let tables = "SELECT tablename::text FROM pg_tables WHERE schemaname = $1";
    let mut dump = String::new();
    for table in client.query(tables, &[&schema]).await.unwrap() {
        let rows = format!("SELECT t::text FROM {schema}.{} t", table.get::<_, &str>(0));
        dump.extend(
            client.query(&rows, &[]).await.unwrap().iter().map(|row| row.get::<_, &str>(0)),
        );
    }
    fs::write(others.path().join("dump"), dump).unwrap();
    assert_all_hidden(others.path());
}

#[cfg(feature = "nats")]
#[tokio::test]
async fn nats() {
    let mut server = evenfold_tests::nats::Servers::one("").await;
    let others = tempfile::tempdir().unwrap();
    plant(&server.url("club"), others.path(), false).await;
    server.stop(0).await;
    assert_hidden(server.files(0, "any").ancestors().find(|it| it.ends_with("streams")).unwrap());
    assert_all_hidden(others.path());
}
